"""Runs the manual's examples as they are written.

They run in a folder where the default model's name leads to a tiny random one, and every setting
of size is cut down. A page's Python blocks share their names, and may use `await`, the `data`
folder and the run that `make demo` leaves in `runs/demo`.
"""

import ast
import asyncio
import contextlib
import inspect
import re
import shutil

import pytest

from skillgate_jax.cli.main import main
from skillgate_jax.settings import DEFAULT_MODEL
from skillgate_jax.settings.fields import Settings
from tests.docs import pages
from tests.task_folders import needs_bubblewrap

_AT_MOST = {
    **dict.fromkeys(["steps", "groups_per_step", "practice_lessons", "warm_start_steps"], 1),
    **dict.fromkeys(["supervised_epochs", "eval_repeats", "attempts", "tasks_per_skill"], 1),
    **dict.fromkeys(["group_size", "eval_tasks"], 2),
    **dict.fromkeys(["max_turn_tokens", "writer_tokens"], 8),
    "max_turns": 1,
    "description_chars": 20,
}
# Another sandbox would want to pull an image.
_IN_PLACE_OF_AUTO = {"dtype": "float32", "sandbox": "bubblewrap"}
_NEEDS_A_SANDBOX = re.compile(r"shell_tasks|Environment\(|open_workspace")


@pytest.fixture(scope="module", autouse=True)
def small_settings():
    complete = Settings.__post_init__

    def cut_down(self):
        complete(self)
        settings = vars(self)
        assert not settings.get("endpoint"), "An example that is run must not need a server."
        for name, value in settings.items():
            if name in _AT_MOST and value is not None:
                settings[name] = min(value, _AT_MOST[name])
            elif value == "auto":
                settings[name] = _IN_PLACE_OF_AUTO.get(name, value)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Settings, "__post_init__", cut_down)
        patch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
        yield


@pytest.fixture(scope="module")
def after_the_demo(small_settings, tiny_folder, tmp_path_factory):
    folder = tmp_path_factory.mktemp("clone")
    (folder / "data").symlink_to(pages.ROOT / "data")
    (folder / DEFAULT_MODEL).parent.mkdir()
    (folder / DEFAULT_MODEL).symlink_to(tiny_folder)
    [demo] = pages.commands_in((pages.ROOT / "Makefile").read_text().replace("\t$(BIN)/", ""))
    with contextlib.chdir(folder):
        assert main(demo[1:]) == 0
    return folder


@pytest.fixture
def clone(after_the_demo, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(after_the_demo, tmp_path / "clone", symlinks=True))
    return tmp_path / "clone"


def with_python():
    for page in pages.PAGES:
        if code := "".join(block.code for block in pages.blocks(page, "python")):
            marks = [needs_bubblewrap] if _NEEDS_A_SANDBOX.search(code) else []
            yield pytest.param(page, marks=marks, id=str(page))


def test_the_readmes_commands_run(clone):
    for words in pages.commands("README.md"):
        if not any(word.isupper() for word in words):  # Such a word stands for the user's own.
            assert main(words[1:]) == 0, words
    assert (clone / "runs/demo/report.html").exists()
    assert (clone / "runs/mine/report.html").exists()
    assert (clone / "models/mine/config.json").exists()


@pytest.mark.parametrize("page", list(with_python()))
def test_its_python_runs(page, clone):
    names = {"__name__": "__main__"}
    for line, code in pages.blocks(page, "python"):
        # The blank lines make a traceback point into the page.
        source, file = "\n" * line + code, str(pages.ROOT / page)
        result = eval(compile(source, file, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), names)
        if inspect.iscoroutine(result):
            asyncio.run(result)
