import json
import statistics

import numpy as np
import pytest

import skillgate_jax as sg
from skillgate_jax.agent.trajectory import Stop
from skillgate_jax.analysis.audit import share_and_sign
from skillgate_jax.analysis.estimators import clustered, mean, signal_to_noise
from skillgate_jax.cli.main import main
from tests.analysis.logs import trial, write

TRIALS = [
    # Advantages +0.866, -0.866, +0.866, -0.866.
    trial("a", 1, ["right"], length=100, text="I pick right. x"),
    trial("a", 0, ["right"], length=200),
    trial("a", 1, ["wrong"], length=400, text="wrongly x"),
    trial("a", 0, ["right", "wrong"], length=80),
    # Advantages +0.707 and -0.707; partial credit counts as a success.
    trial("a", 0.5, ["right"], group=1, length=1000),
    trial("a", 0, [], group=1, length=3000),
    # A tie: zero is not negative.
    trial("b", 1, ["right"], length=50),
    trial("b", 1, ["wrong"], length=40),
    trial("b", None, ["right"], stop=Stop.BROKEN),
]


def values(block):
    return {
        name: found and found["value"]
        for name, found in block.items()
        if isinstance(found, dict | None) and name != "up_to"
    }


def test_each_statistic_matches_a_case_worked_by_hand():
    shares = [4 / 100, 4 / 200, 4 / 400, 8 / 80, 4 / 1000, 4 / 50, 4 / 40]
    leads = [-(3**0.5) / 2 / 3 - 3**0.5 / 2, 2**0.5, 0]
    assert values(sg.audit(TRIALS)["all"]) == pytest.approx(
        {
            "share": statistics.median(shares),
            "call_share": 5 * statistics.median(shares),
            "sign": 2 / 5,
            "token_sign": 8 / 20,
            "snr": statistics.mean(leads) / statistics.stdev(leads),
            "value": ((1 / 3 - 1 + 1) / 2 + 0) / 2,
            "named_earlier": 1 / 8,
        },
        abs=1e-5,
    )
    assert share_and_sign(TRIALS) == pytest.approx({"audit/share": 0.04, "audit/sign": 0.4})


def test_an_episode_is_binned_by_its_length_and_a_group_by_its_median():
    short, long = sg.audit(TRIALS, bins=[150])["bins"]
    assert (short["up_to"], short["trajectories"], long["above"], long["trajectories"]) == (
        150,
        4,
        150,
        4,
    )
    assert (short["sign"]["value"], long["sign"]["value"]) == (1 / 3, 1 / 2)
    assert (short["value"]["n"], long["value"]["value"], long["snr"]) == (2, 1.0, None)
    assert [block["trajectories"] for block in sg.audit(TRIALS, bins=4)["bins"]] == [2] * 4


def test_what_a_log_lacks_is_named_and_the_rest_is_computed():
    bare = [trial("a", None, ["right"], tokens=None, slate=sg.Slate((), ()), text="right x")]
    result = sg.audit(bare)
    assert result["unit"] == "characters"
    assert {name for name, value in values(result["all"]).items() if value is not None} == {
        "named_earlier"
    }
    assert [
        word in " ".join(result["missing"]) for word in ("--tokenizer", "rewards", "--tasks")
    ] == [True] * 3
    alone = sg.audit([trial("a", 1, ["right"], group=None), trial("a", 0, ["right"], group=None)])
    assert alone["all"]["sign"] is None
    assert "group of two" in alone["missing"][0]


def test_intervals_cover_the_truth_although_trials_of_a_task_agree():
    rng, clusters = np.random.default_rng(0), np.arange(60).repeat(4)
    covered = 0
    for _ in range(150):
        sample = (rng.random(240) < rng.beta(0.5, 0.5, 60).repeat(4)).astype(float)
        low, high = clustered(mean, sample, np.ones(240), clusters, 300)["interval"]
        covered += low <= 0.5 <= high
    assert 0.9 <= covered / 150 <= 0.99


def test_the_command_takes_the_papers_edges(tmp_path, capsys):
    path = write(tmp_path / "log.jsonl", [*TRIALS, trial("c", 1, ["right"], length=20_000)])
    assert main(["audit", str(path), "--bins=paper", "--json"]) == 0
    bins = json.loads(capsys.readouterr().out)["bins"]
    assert [(each["up_to"], each["trajectories"]) for each in bins] == [(3000, 8), (None, 1)]
    assert main(["audit", str(path)]) == 0
    assert "Sign (%)" in capsys.readouterr().out
    assert main(["audit", str(path), "--bins=0"]) == 2


def test_two_tasks_give_snr_no_interval():
    found = clustered(signal_to_noise, np.array([1.0, 2.0]), np.ones(2), np.arange(2), 200)
    assert (found["value"], found["interval"]) == (pytest.approx(1.5 * 2**0.5), None)
