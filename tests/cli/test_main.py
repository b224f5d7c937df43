import dataclasses
import json
import logging
import os
import signal
import subprocess
import sys
import time
from unittest import mock

import pytest

import skillgate_jax as sg
from skillgate_jax.cli.main import main
from skillgate_jax.cli.output import Output
from skillgate_jax.cli.parsing import COMMANDS
from skillgate_jax.errors import InfrastructureError, Terminated


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--stepz=3"], "Did you mean '--steps'?"),
        (["--steps=many"], "--steps: invalid int value"),
        (["--group_size=1"], "group_size=1; it must be at least 2"),
        (["--temperature=nan"], "temperature=nan; give a number"),
        (["--slate_size=most"], "give a number or 'all'"),
        (["--split=skills"], "Did you mean 'skill'?"),
        (["--method=skillgat"], "Did you mean 'skillgate'?"),
        (["--skills=somewhere"], "both --skills and --tasks"),
        (["--skills=nowhere", "--tasks=none.csv"], "nowhere"),
    ],
)
def test_a_mistake_gives_one_line_and_writes_nothing(flags, message, tmp_path, capsys):
    assert main(["train", f"--out={tmp_path / 'run'}", *flags]) == 2
    output = capsys.readouterr()
    assert message in output.err
    assert (output.out, output.err.count("\n")) == ("", 1)
    assert not (tmp_path / "run").exists()


def test_help_does_not_wait_for_jax():
    command = [sys.executable, "-X", "importtime", "-m", "skillgate_jax", "train", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--slate_size" in result.stdout
    assert " jax\n" not in result.stderr


def test_every_export_exists():
    assert all(getattr(sg, name) is not None for name in sg.__all__)


@pytest.mark.parametrize("method", ["skillgate", "outcome_only"])
def test_the_smoke_preset_runs_on_the_benchmark(tiny_folder, tmp_path, capsys, method):
    flags = [f"--model={tiny_folder}", f"--out={tmp_path}", "--warm_start_steps=2", "--json"]
    assert main(["train", "--preset=smoke", f"--method={method}", *flags]) == 0
    summary = json.loads(capsys.readouterr().out)
    smoke = sg.PRESETS["smoke"]()
    assert summary["rollouts"] == smoke.steps * smoke.groups_per_step * smoke.group_size
    assert summary["after"]["success"] == 0.0
    assert summary["bm25_top1"] > 0.5


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("trian", "'trian' is not a command. Did you mean 'train'?"),
        ("--steps=3", "Begin with one of train, eval,"),
        ("train --preset=smok", "Did you mean 'smoke'?"),
        ("train --slate-size 4", "Did you mean '--slate_size'?"),
        ("train runs/demo", "'runs/demo' has no flag before it"),
        ("export run --format=adaptor", "Did you mean 'adapter'?"),
        ("eval runs/absent", "There is no run at runs/absent"),
        ("compare run", "Give OTHER"),
    ],
)
def test_a_mistyped_line_is_told_what_was_meant(line, message, capsys):
    assert main(line.split()) == 2
    [said] = capsys.readouterr().err.splitlines()
    assert message in said


@pytest.mark.parametrize("line", ["", "help", "help eval", *(f"{x} --help" for x in COMMANDS)])
def test_help_is_short_and_shows_an_example(line, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "100")
    with pytest.raises(SystemExit, match="0"):
        main(line.split())
    lines = capsys.readouterr().out.splitlines()
    assert lines[2].startswith("skillgate ")
    assert len(lines) <= 40


def test_the_full_help_lists_every_setting_with_its_choices(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["train", "--helpfull"])
    shown = capsys.readouterr().out
    assert all(shown.count(f"\n  --{x.name} ") == 1 for x in dataclasses.fields(sg.TrainConfig))
    assert "--split task|skill" in shown


@pytest.mark.parametrize(
    ("line", "error", "status", "message"),
    [
        ("train", KeyboardInterrupt(), 130, "interrupted. The same command resumes."),
        ("eval", KeyboardInterrupt(), 130, "interrupted."),
        ("eval --out=x", Terminated(), 143, "terminated, and saved. The same command resumes."),
        ("train", OSError(13, "Permission denied", "runs"), 2, "runs: Permission denied."),
        ("train", InfrastructureError("No \x1b[2J sandbox."), 2, "No ␛[2J sandbox."),
    ],
)
def test_a_command_that_is_stopped_says_so_once(line, error, status, message, monkeypatch, capsys):
    monkeypatch.setattr(COMMANDS[line.split()[0]], "run", mock.Mock(side_effect=error))
    assert main(line.split()) == status
    assert capsys.readouterr() == ("", f"skillgate: {message}\n")


def test_json_is_alone_on_standard_output_whatever_the_users_code_prints(tmp_path, capsys):
    code = 'print("Mine.")\nfrom skillgate_jax import Task\ntasks = [Task(**{})]'
    (tmp_path / "mine.py").write_text(
        code.format({"task_id": "a", "instruction": "A", "skills": ()})
    )
    main(["check", f"--tasks={tmp_path / 'mine.py'}", "--json"])
    said = capsys.readouterr()
    assert json.loads(said.out)["tasks"] == 1
    assert said.err.startswith("Mine.\n")


def test_a_closed_pipe_gives_one_line():
    reading, writing = os.pipe()
    os.close(reading)
    with os.fdopen(writing, "w") as closed:
        command = [sys.executable, "-m", "skillgate_jax", "train", "--help"]
        result = subprocess.run(command, stdout=closed, stderr=subprocess.PIPE, text=True)
    assert (result.returncode, result.stderr) == (141, "skillgate: standard output: Broken pipe.\n")


def test_a_warning_shows_control_characters_as_symbols(monkeypatch, capsys):
    def run(arguments):
        logging.getLogger("skillgate_jax").warning("In %s.", "\x1b[2J[/b]:smile:")
        return Output(None, ["\x1b[2J[/b]:smile:"])

    monkeypatch.setattr(logging.root, "handlers", [])  # As in a new process.
    monkeypatch.setattr(COMMANDS["check"], "run", run)
    assert main(["check"]) == 0
    assert capsys.readouterr() == ("␛[2J[/b]:smile:\n", "In ␛[2J[/b]:smile:.\n")


def test_a_hook_that_a_command_sets_for_late_failures_outlasts_it(monkeypatch):
    def run(arguments):
        sys.unraisablehook = print
        return Output(None, [])

    monkeypatch.setattr(sys, "unraisablehook", sys.unraisablehook)
    monkeypatch.setattr(COMMANDS["check"], "run", run)
    assert main(["check"]) == 0
    assert sys.unraisablehook is print


def test_a_ctrl_c_that_python_would_drop_still_stops_the_command(monkeypatch, capsys):
    class Collected:
        def __del__(self):
            raise KeyboardInterrupt

    def run(arguments):
        Collected()
        for _ in range(1000):
            time.sleep(0.01)

    monkeypatch.setattr(COMMANDS["check"], "run", run)
    # A shell's background job ignores the signal.
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        assert main(["check"]) == 130
    finally:
        signal.signal(signal.SIGINT, usual)
    assert capsys.readouterr().err == "skillgate: interrupted.\n"
