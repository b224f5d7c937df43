"""The sweep's plan and page, with made-up runs in place of training."""

import collections
import json

import pytest

import skillgate_jax as sg
from experiments.reproduce import sweep
from experiments.reproduce.cells import SYSTEMS, plan
from experiments.reproduce.page import write_page
from skillgate_jax.analysis.metrics import MEASURES
from skillgate_jax.training.methods import METHODS
from tests.episodes import problem
from tests.training.test_methods import episode

PAST_THE_PAPER = {"exact", "abstain", "practice", "label_free"}


def test_the_plan_has_every_method_with_its_seeds_and_the_main_pair_first():
    cells = [cell for cell in plan("demo") if cell.grid is None]
    seeds = collections.Counter((cell.preset, cell.system) for cell in cells)
    repeated = {"skillgate", "outcome_only", "action_credit", "trajectory_bonus", "selection_bc"}
    assert all(count == (3 if name in repeated else 1) for (_, name), count in seeds.items())
    assert {SYSTEMS[cell.system].method for cell in cells} == {None, *METHODS} - PAST_THE_PAPER
    assert [cell.name for cell in cells[:2]] == ["long-skillgate-seed0", "long-outcome_only-seed0"]


def test_rates_come_from_validation_tasks_and_the_page_from_what_exists(tmp_path, monkeypatch):
    configs, suite = [], sg.Suite((problem(),), (problem("Other."),))

    def train(config, suite):
        configs.append(config)
        return sg.Run(None, {"rollouts": 800}, [], config)

    def held_out(run):
        config = run.folder
        good = config.method == "skillgate" and config.learning_rate == 2e-4
        values = [0.75, 1.0] * 5 if good else [0.0, 0.25] * 5
        return {
            "means": dict.fromkeys(MEASURES, sum(values) / 10),
            "selector": None,
            "task_ids": list("abcdefghij"),
            "tasks": dict.fromkeys(MEASURES, values),
            "curves": {"success": values},
        }

    said = [{"role": "assistant", "content": "Text."}]
    audit = sg.audit(
        [
            sg.Trajectory(**vars(episode(*each)) | {"messages": said})
            for each in [("o", 1), ("m", 0)]
        ]
    )
    monkeypatch.setattr(sg, "train", train)
    monkeypatch.setattr(sg, "audit", lambda _: audit)
    monkeypatch.setattr(sg, "load_suite", lambda _: suite)
    monkeypatch.setattr(sweep, "held_out", held_out)
    demo = sweep.Sweep("demo", {}, tmp_path / "results", tmp_path / "runs")
    assert not list(demo.run(["*"], seconds=0))
    assert len(list(demo.run(["long-skillgate-seed0", "long-outcome_only-*"]))) == 6 + 4

    assert [(c.eval_split, c.horizon, c.learning_rate) for c in configs[:4]] == [
        *(("validation", 1, rate) for rate in (6.7e-5, 2e-4, 6e-4)),
        ("test", 8, 2e-4),
    ]
    assert configs[-1].learning_rate == 6.7e-5
    write_page(demo.results(), "demo", page := tmp_path / "page.md")
    text = page.read_text()
    assert "Task success | long | +7.9 | +75.0 [+75.0, +75.0] | held |" in text
    assert "Task success | demo | +7.9 | - | not run |" in text
    assert "| Outcome-only | 3 | 800 | 12.5 [" in text
    assert (tmp_path / "page/long-main.svg").exists()
    assert json.loads((tmp_path / "results/long-skillgate-seed0.json").read_text())["rate"] == 2e-4
    with pytest.raises(sg.UserError, match="another sweep"):
        sweep.Sweep("demo", {"steps": 3}, demo.folder, demo.runs).results()


def test_a_users_validation_tasks_come_from_the_training_side():
    train = tuple(problem(f"Job {number}") for number in range(10))
    config = sg.TrainConfig(skills="skills", tasks="tasks.csv")
    _, suite = sweep._for_validation(config, sg.Suite(train, (problem("Test."),)))
    assert len(suite.eval) == 2
    assert sorted(suite.train + suite.eval, key=train.index) == list(train)
