import itertools
import json

import numpy as np
import pytest
import rich.console

import skillgate_jax as sg
from skillgate_jax.analysis.compare import paired_bootstrap
from skillgate_jax.analysis.tables import Table
from skillgate_jax.cli.main import main
from tests.analysis.logs import trial, write


def store(folder, passes, descriptions=None, instruction="i", **settings):
    """A finished evaluation in which task n passed `passes[n]` of two trials."""
    trials = [
        trial(f"t{n}", float(repeat < count), benchmark="ab"[n % 2], instruction_hash=instruction)
        for n, count in enumerate(passes)
        for repeat in range(2)
    ]
    write(folder / "trajectories/after.jsonl", trials)
    header = {"format_version": 1, "settings": {"seed": 0, "model": "m"} | settings, "versions": {}}
    for name, value in {
        "config": header,
        "summary": {},
        "skills": descriptions or {"right": "Old."},
    }.items():
        (folder / f"{name}.json").write_text(json.dumps(value))
    return folder


def test_differences_match_a_case_worked_by_hand(tmp_path):
    [result] = sg.compare(store(tmp_path / "a", [0, 1, 2, 0]), store(tmp_path / "b", [2, 1, 2, 1]))
    differences = [1, 0, 0, 0.5]
    every_sample = [np.mean(drawn) for drawn in itertools.product(differences, repeat=4)]
    assert result["measures"]["success"] == {
        "tasks": 4,
        "baseline": 3 / 8,
        "other": 6 / 8,
        "difference": 3 / 8,
        "interval": np.quantile(every_sample, [0.025, 0.975]).tolist(),
    }
    assert result["measures"]["pass_at_k"]["difference"] == 2 / 4
    assert [part["success"]["difference"] for part in result["by_benchmark"].values()] == [
        0.5,
        0.25,
    ]
    assert (result["differs"], "oracle_given_read" in result["measures"]) == ([], False)


def test_what_else_differs_is_stated_and_only_other_tasks_are_refused(tmp_path):
    baseline = store(tmp_path / "a", [0, 1])
    [result] = sg.compare(
        baseline, store(tmp_path / "b", [1, 1], {"right": "New."}, model="n", seed=3)
    )
    assert result["differs"] == ["the descriptions of 1 skills (right)", "model: 'm' → 'n'"]
    for other in (store(tmp_path / "c", [0, 1, 2]), store(tmp_path / "d", [0, 1], instruction="j")):
        with pytest.raises(sg.UserError, match="cannot be paired"):
            sg.compare(baseline, other)


def test_seeds_that_disagree_widen_the_interval(tmp_path, capsys):
    for seed, count in enumerate([0, 2]):
        store(tmp_path / f"new-{seed}", [count] * 6, seed=seed)
    assert (
        main(["compare", str(store(tmp_path / "old", [1] * 6)), f"{tmp_path}/new-*", "--json"]) == 0
    )
    [result] = json.loads(capsys.readouterr().out)
    success = result["measures"]["success"]
    assert (result["seeds"], success["difference"], success["interval"]) == ([1, 2], 0, [-0.5, 0.5])


@pytest.mark.parametrize(("seeds", "seed_spread"), [(1, 0.0), (6, 0.03)])
def test_coverage_is_near_95_percent(seeds, seed_spread):
    rng, tasks, worlds = np.random.default_rng(0), 70, 400
    ease = rng.uniform(0.2, 0.6, (1, tasks, worlds))  # Shared by both arms, so pairing matters.
    gain = rng.uniform(0, 0.2, (1, tasks, worlds))

    def arm(chance):
        return rng.binomial(4, chance + rng.normal(0, seed_spread, (seeds, 1, worlds))) / 4

    low, high = np.quantile(
        paired_bootstrap(arm(ease), arm(ease + gain), rng, 1000), [0.025, 0.975], axis=0
    )
    assert 0.92 <= np.mean((low <= 0.1) & (high >= 0.1)) <= 0.98


def test_a_cell_stays_text_in_every_form():
    table = Table("t", ["", "x"], [["[red]a|b_%\x1b[2J", "[l](u) <b>\\input{x}"]])
    console = rich.console.Console(record=True, width=100)
    console.print(table)
    assert "[red]a|b_%␛[2J" in console.export_text()
    assert r"| [red]a\|b\_%␛[2J | [l\](u) \<b\>\\input{x} |" in table.markdown()
    assert r"a\textbar{}b\_\%" in table.latex()
    assert r"\textbackslash{}input\{x\} \\" in table.latex()
