"""The sweep's plan and page, with made-up runs in place of training."""

import collections
import json

import pytest

import skillgate_jax as sg
from experiments.estimates import estimate, ratio, shown
from experiments.reproduce import sweep
from experiments.reproduce.cells import SYSTEMS, plan
from experiments.reproduce.horizons import at_equal_steps
from experiments.reproduce.page import write_page
from skillgate_jax.analysis.metrics import MEASURES
from skillgate_jax.training import imitation
from skillgate_jax.training.methods import METHODS, find_method
from skillgate_jax.training.task_order import draw_problems
from tests.episodes import RIGHT, WRONG, YES, act, problem
from tests.training.test_methods import episode

PAST_THE_PAPER = {"exact", "abstain", "practice", "label_free"}


def test_the_plan_has_every_method_with_its_seeds_and_the_main_pair_first():
    cells = [cell for cell in plan("demo") if cell.grid is None]
    seeds = collections.Counter((cell.preset, cell.system) for cell in cells)
    repeated = {"skillgate", "outcome_only", "action_credit", "trajectory_bonus", "selection_bc"}
    assert all(count == (3 if name in repeated else 1) for (_, name), count in seeds.items())
    trained = {SYSTEMS[cell.system].method for cell in cells if cell.system != "selector_alone"}
    assert trained == {None, *METHODS} - PAST_THE_PAPER
    assert [cell.name for cell in cells[:2]] == ["long-skillgate-seed0", "long-outcome_only-seed0"]


def test_rates_come_from_validation_tasks_and_the_page_from_what_exists(tmp_path, monkeypatch):
    configs, suite = [], sg.Suite((problem(),), (problem("Other."),))

    def train(config, suite):
        configs.append(config)
        step = dict.fromkeys([*MEASURES, "seconds/rollout", "seconds/update"], 0.5)
        return sg.Run(None, {"rollouts": 800, "config": config}, [step] * 10, config.out)

    def evaluate(config, suite):
        assert config.eval_split == "test"
        trained = next(each for each in configs if each.out == config.model)
        return sg.Run(None, {"config": trained}, [], config.out)

    def held_out(run):
        config = run.summary["config"]
        good = config.method == "skillgate" and config.learning_rate == 2e-4
        values = [0.75, 1.0] * 5 if good else [0.0, 0.25] * 5
        return {
            "means": dict.fromkeys(MEASURES, sum(values) / 10),
            "selector": None,
            "task_ids": list("abcdefghij"),
            "tasks": dict.fromkeys(MEASURES, values),
        }

    said = [{"role": "assistant", "content": "Text."}]
    audit = sg.audit(
        [
            sg.Trajectory(**vars(episode(*each)) | {"messages": said})
            for each in [("o", 1), ("m", 0)]
        ]
    )
    monkeypatch.setattr(sg, "train", train)
    monkeypatch.setattr(sg, "evaluate", evaluate)
    monkeypatch.setattr(sg, "audit", lambda _: audit)
    monkeypatch.setattr(sg, "load_suite", lambda _: suite)
    monkeypatch.setattr(sweep, "held_out", held_out)
    demo = sweep.Sweep("demo", {}, tmp_path / "results", tmp_path / "runs")
    assert not list(demo.run(["*"], seconds=0))
    assert len(list(demo.run(["long-skillgate-seed0", "long-outcome_only-*"]))) == 4 + 4

    assert [(c.eval_split, c.horizon, c.learning_rate) for c in configs[:3]] == [
        *(("validation", 1, rate) for rate in (6.7e-5, 2e-4)),
        ("test", 8, 2e-4),
    ]
    assert configs[-1].learning_rate == 6.7e-5
    write_page(demo.results(), "demo", page := tmp_path / "page.md")
    text = page.read_text()
    assert "Task success | long | +7.9 | +75.0 [+75.0, +75.0] | held |" in text
    assert "Task success | demo | +7.9 | - | not run |" in text
    assert "| Outcome-only | 3 | 800 | 12.5 [" in text
    assert (tmp_path / "page/long-main.svg").exists()
    assert [f"| long | {seed} | 2 |" in text for seed in range(4)] == [True] * 3 + [False]
    assert "The choice and the work at long" in text
    assert json.loads((tmp_path / "results/long-skillgate-seed0.json").read_text())["rate"] == 2e-4

    # The first seed is the run that won on validation tasks, evaluated on the test tasks.
    assert len(list(demo.run(["demo-skillgate-seed0", "demo-skillgate-seed1"]))) == 2
    assert configs[-2] == configs[1]
    assert (configs[-1].seed, configs[-1].eval_split) == (1, "test")
    assert demo.results()["demo-skillgate-seed0"]["curves"]["success"] == [0.5] * 10
    assert "Training episodes of steps" not in text
    with pytest.raises(sg.UserError, match="another sweep"):
        sweep.Sweep("demo", {"steps": 3}, demo.folder, demo.runs).results()


@pytest.mark.parametrize("method", ["selection_bc", "selskill_dpo"])
def test_a_supervised_arm_gets_the_prompts_of_rl_in_its_order_and_steps(method):
    config = sg.TrainConfig(method=method, steps=7, seed=3)
    suite = sg.load_suite(config)
    fair = sweep.on_rls_prompts(config, suite)
    assert imitation._epochs(suite.train, fair.supervised_epochs, fair) == draw_problems(
        suite.train, 0, 14, seed=3
    )
    assert fair.supervised_batch == {"selection_bc": 2, "selskill_dpo": 2 * 5}[method]


def test_horizons_are_compared_on_the_last_steps_that_they_share():
    def runs(*curve):
        return [{"curves": dict.fromkeys(["success", "clean_oracle"], curve)}]

    demo = runs(*[0] * 2, *[0.5] * 10, *[1] * 9), runs(*[0.25] * 21)
    [table] = at_equal_steps({"demo": demo, "long": (runs(*[0.75] * 12), runs(*[0] * 12))})
    assert "steps 3 to 12" in table.title
    assert [row[-1].split()[0] for row in table.rows] == ["+25.0", "+75.0", "+50.0"] * 2


def test_a_rate_on_which_all_tasks_agree_still_has_an_interval():
    perfect = {"task_ids": list(range(50)), "tasks": {"success": [1.0] * 50}}
    assert shown(estimate([perfect], "success"), "success") == "100.0 [92.9, 100.0]"


def test_a_ratio_resamples_both_of_its_measures_together():
    reads = [0.0, 0.5, 1.0] * 5
    run = {"task_ids": list(range(15)), "tasks": {"read": reads, "won": [x / 2 for x in reads]}}
    assert shown(ratio([run], "won", "read"), "success") == "50.0 [50.0, 50.0]"
    assert ratio([run | {"tasks": {"read": [0] * 15, "won": [0] * 15}}], "won", "read") is None


def test_the_selector_alone_plays_up_to_the_read_and_trains_only_the_name(policy):
    _, method = find_method(SYSTEMS["selector_alone"].method)
    [cut_short] = method.variants
    played = act(policy, [[RIGHT, YES, "Done."], [WRONG, "Done."]], [cut_short(problem(), None)])
    credit = method.credit(sg.make_batch(played))
    assert [len(each.turns) for each in played] == [1, 1]
    assert not credit.task_advantage.any()
    assert (credit.selector_advantage.max(), credit.selector_advantage.min()) == (0.5, -0.5)


def test_a_users_validation_tasks_come_from_the_training_side():
    train = tuple(problem(f"Job {number}") for number in range(10))
    config = sg.TrainConfig(skills="skills", tasks="tasks.csv")
    _, suite = sweep._for_validation(config, sg.Suite(train, (problem("Test."),)))
    assert len(suite.eval) == 2
    assert sorted(suite.train + suite.eval, key=train.index) == list(train)
