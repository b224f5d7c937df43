"""An endpoint that goes away in the middle of a command, or answers nonsense."""

import json
import socket

import pytest

from skillgate_jax.cli.main import main
from tests.endpoints import mock
from tests.endpoints.mock import reply
from tests.faults import refusal

server = mock.server


@pytest.fixture
def command(server, tmp_path):
    server.handle_error = lambda *_: None  # It would print that a client has left.
    (tmp_path / "skills/a").mkdir(parents=True)
    (tmp_path / "skills/a/SKILL.md").write_text("---\ndescription: Does a.\n---\nGo.")
    rows = ["instruction,skills", *(f"Job {number},a" for number in range(40))]
    (tmp_path / "tasks.csv").write_text("\n".join(rows))
    paths = {"skills": "skills", "tasks": "tasks.csv", "out": "run"}
    flags = ["--model=m", "--eval_repeats=1", "--greedy=off", "--retries=0", "--json"]
    flags += [f"--{name}={tmp_path / path}" for name, path in paths.items()]
    return ["eval", f"--endpoint={server.url}", *flags]


def die_after(server, count, monkeypatch):
    """It then drops each connection unanswered."""

    def verify_request(connection, _):
        if len(server.requests) >= count:
            connection.shutdown(socket.SHUT_RDWR)
        return len(server.requests) < count

    monkeypatch.setattr(server, "verify_request", verify_request)
    server.answer = lambda request: reply("No.")


def test_a_death_early_on_stops_the_command_and_no_trial_is_lost(server, command, capsys, caplog):
    with pytest.MonkeyPatch.context() as patch:
        die_after(server, 3, patch)
        message = refusal([*command, "--concurrency=2"], capsys, caplog)
    assert f"{server.url} gave no answer" in message and "resumes" in message
    assert main(command) == 0
    assert json.loads(capsys.readouterr().out)["after"]["trials"] == len(server.requests) == 40


def test_a_death_near_the_end_is_told_and_its_trials_are_played_again(server, command, capsys):
    with pytest.MonkeyPatch.context() as patch:
        die_after(server, 35, patch)
        assert main([*command, "--concurrency=1"]) == 0
    assert "5 of 40 trials broke. The same command plays" in capsys.readouterr().err
    assert main(command) == 0
    assert json.loads(capsys.readouterr().out)["after"]["trials"] == len(server.requests) == 40


@pytest.mark.parametrize(
    "choice", ["text", {"message": {"content": [1]}}, {"message": {"tool_calls": [{"id": "c"}]}}]
)
def test_a_reply_of_another_shape_breaks_its_trial(server, command, capsys, caplog, choice):
    server.answer = lambda request: (200, {"choices": [choice]})
    assert "replies were empty" in refusal(command, capsys, caplog)
