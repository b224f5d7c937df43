import json
import subprocess
import sys

import pytest

import skillgate_jax as sg
from skillgate_jax.cli.main import main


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
