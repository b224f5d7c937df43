import os
import signal

import pytest

from skillgate_jax import storage, termination
from skillgate_jax.errors import Terminated, UserError
from tests.faults import TOO_LARGE, disk_that_fills


@pytest.mark.parametrize("write", [storage.write_whole, storage.append_lines])
def test_a_write_that_fails_halfway_leaves_the_file_as_it_was(tmp_path, write):
    write(file := tmp_path / "lines", "one\n")
    with disk_that_fills() as fill, pytest.raises(UserError, match=f"lines could .*{TOO_LARGE}"):
        fill(9)
        write(file, "two\nthree\nfour\n")
    assert (list(tmp_path.iterdir()), file.read_text()) == ([file], "one\n")


def test_a_link_and_a_pipe_are_written_through_and_not_replaced(tmp_path):
    (tmp_path / "link").symlink_to("file")
    os.mkfifo(tmp_path / "pipe")
    with os.fdopen(os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK)) as pipe:
        for name in ("link", "pipe"):
            storage.write_whole(tmp_path / name, "text")
        assert (tmp_path / "file").read_text() == pipe.read() == "text"


def test_a_bug_is_not_passed_off_as_a_full_disk():
    with pytest.raises(KeyError), storage.writing("file"):
        raise KeyError("name")


def test_a_postponed_termination_comes_at_the_next_check():
    reached = []
    with pytest.raises(Terminated), termination.deferred():
        with termination.postponed():
            signal.raise_signal(signal.SIGTERM)
            termination.check()
            reached.append("the end of the update")
        termination.check()
        reached.append("the next step")
    assert reached == ["the end of the update"]
