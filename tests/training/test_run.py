"""Whole runs, on a tiny model that a warm start teaches to read one of three skills."""

import dataclasses
import json
import shutil
from pathlib import Path

import filelock
import jax
import numpy as np
import pytest
from scipy.special import softmax

import skillgate_jax as sg
import skillgate_kernels as sk
from experiments.reproduce.page import write_page
from experiments.reproduce.sweep import Sweep
from skillgate_jax.agent.preferences import name_log_probs
from skillgate_jax.cli.main import main
from skillgate_jax.training import checkpoints, health, loop, warm_start
from skillgate_jax.training.methods import METHODS
from skillgate_jax.training.task_order import draw_problems
from skillgate_jax.training.update import update as update_with
from tests.episodes import RIGHT, WRONG, YES, act, problem
from tests.training.runs import contents, untimed

STEPS = 24
OWN_RULE = """
import skillgate_kernels as sk
from skillgate_jax.training.method import Method

def rule(batch):
    worth = batch.reads.is_oracle * (1.0 + batch.state["steps"])
    return sk.utility_credit(
        batch.rewards, batch.group_ids, batch.assistant_mask, batch.reads, worth
    )

def count(batch):
    batch.state["steps"] += 1
    return batch.state

counting = Method(rule, state={"steps": 0}, next_state=count)
"""


@pytest.fixture(scope="module")
def config(tiny_folder, tmp_path_factory):
    data = tmp_path_factory.mktemp("data")
    for name in "abc":
        (data / "skills" / name).mkdir(parents=True)
        (data / "skills" / name / "SKILL.md").write_text(
            f"---\ndescription: Does {name}.\n---\nGo."
        )
    rows = [f"Job {number},b" for number in range(10)]
    (data / "tasks.csv").write_text("\n".join(["instruction,skills", *rows]))
    return sg.TrainConfig(
        out=data / "run",
        model=tiny_folder,
        skills=data / "skills",
        tasks=data / "tasks.csv",
        dtype="float32",
        method="skillgate",
        system_prompt="Skills:",
        max_turns=1,
        max_turn_tokens=32,
        lora_rank=0,
        warm_start_steps=120,
        warm_start_temperature=100.0,  # A random model's preferences are sharp and mean nothing.
        warm_start_rate=1e-2,
        learning_rate=3e-4,
        group_size=8,
        steps=STEPS,
        groups_per_step=1,
        eval_repeats=8,
        checkpoint_every=5,
    )


@pytest.fixture(scope="module")
def run(config):
    return sg.train(config, quiet=True)


@pytest.fixture
def copy(run, config, tmp_path):
    return config.replace(out=shutil.copytree(run.folder, tmp_path / "copy"))


def test_the_warm_start_teaches_reading_and_rl_teaches_the_choice(run):
    before, after = run.summary["before"], run.summary["after"]
    assert before["reads_per_trial"] > 0.8
    assert after["clean_oracle"] >= 0.9
    assert after["clean_oracle"] - before["clean_oracle"] >= 0.3
    assert after["success"] is None


def test_the_folder_holds_the_whole_run(run):
    assert json.loads((run.folder / "summary.json").read_text()) == run.summary
    assert (run.summary["prompts"], run.summary["rollouts"]) == (STEPS, 8 * STEPS)
    assert (run.summary["after"]["tasks"], run.summary["after"]["trials"]) == (2, 16)
    assert [metrics["step"] for metrics in run.metrics] == list(range(1, STEPS + 1))
    assert 0 < max(metrics.get("max/sampler_gap", 0) for metrics in run.metrics) < 1e-3
    assert len(sg.load_trajectories(run.folder)) == 8 * STEPS + 2 * 16
    assert checkpoints.saved_steps(run.folder / "checkpoints") == [0, 20, STEPS]


def test_baselines_can_be_left_out_and_added_later(run, copy):
    files = [Path(copy.out, name) for name in ("yardsticks.json", "trajectories/before.jsonl")]
    for file in files:
        file.unlink()
    summary = sg.train(copy.replace(baselines=False), quiet=True).summary
    assert summary["after"] == run.summary["after"]
    assert not {"before", "untuned_top1", "bm25_top1"} & summary.keys()
    assert not any(file.exists() for file in files)
    assert sg.train(copy, quiet=True).summary == run.summary


def test_an_interrupted_run_resumes_to_the_same_result(run, config, tmp_path, monkeypatch):
    config, step = config.replace(out=tmp_path), loop._step

    def interrupted(*arguments):
        if len(arguments[-1]) == 7:  # Past a checkpoint, and in the first epoch of three.
            raise KeyboardInterrupt
        return step(*arguments)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(loop, "_step", interrupted)
        patch.setattr(warm_start, "_imitate", None)  # The start must come from the cache.
        sg.train(config, quiet=True)
    with (tmp_path / "metrics.jsonl").open("a") as file:
        file.write('{"step": 8, "succ')
    resumed = sg.train(config, quiet=True)
    assert resumed.summary == run.summary
    assert untimed(resumed.metrics) == untimed(run.metrics)
    assert contents(tmp_path / "trajectories") == contents(run.folder / "trajectories")
    jax.tree.map(np.testing.assert_array_equal, resumed.policy.weights, run.policy.weights)


def test_a_finished_run_is_left_as_it_is(run, copy, monkeypatch):
    monkeypatch.setattr(loop, "_step", None)
    assert sg.train(copy, quiet=True).summary == run.summary


@pytest.mark.parametrize(
    ("changes", "message"), [({"seed": 1}, "--seed was 0, not 1"), ({"steps": 3}, "is past")]
)
def test_a_different_run_is_never_overwritten(run, copy, tmp_path, changes, message):
    with pytest.raises(sg.UserError, match=message):
        sg.train(copy.replace(**changes))
    assert contents(tmp_path / "copy") == contents(run.folder)


def test_changed_tasks_other_files_and_a_second_process_are_refused(copy, tmp_path):
    tasks = tmp_path / "tasks.csv"
    tasks.write_text("instruction,skills\nOne,a\nTwo,a")
    with pytest.raises(sg.UserError, match="tasks have changed"):
        sg.train(copy.replace(tasks=tasks))
    with pytest.raises(sg.UserError, match="not empty"):
        sg.train(copy.replace(out=tmp_path))
    with pytest.raises(sg.UserError, match="one trains and the other evaluates"):
        sg.evaluate(copy.for_evaluation())
    with (
        filelock.FileLock(f"{copy.out}/.lock"),
        pytest.raises(sg.UserError, match="Another process"),
    ):
        sg.train(copy)


def test_a_damaged_checkpoint_is_named(copy, tmp_path):
    for file in (tmp_path / f"copy/checkpoints/{STEPS}").rglob("d/*"):
        file.write_bytes(b"")
    with pytest.raises(sg.UserError, match=f"checkpoints/{STEPS} is damaged"):
        sg.train(copy, quiet=True)


def test_eval_of_a_run_repeats_its_after_block(run, tmp_path, capsys):
    assert main(["eval", str(run.folder), "--json", f"--out={tmp_path}"]) == 0
    summary = json.loads(capsys.readouterr().out)
    assert summary == json.loads((tmp_path / "summary.json").read_text())
    assert "before" not in summary
    assert (summary["greedy"]["trials"], summary["greedy"]["clean_oracle"]) == (2, 1.0)
    assert all(
        summary[name] == run.summary[name] for name in ("after", "untuned_top1", "bm25_top1")
    )


def test_a_model_that_was_not_trained_here_is_evaluated_on_every_task(config):
    evaluated = sg.evaluate(config.for_evaluation().replace(out=None), quiet=True)
    assert evaluated.summary["after"]["tasks"] == 10


@pytest.mark.parametrize("changes", [{"method": "outcome_only"}, {"selector_coef": 0.0}])
def test_a_method_with_no_possible_signal_is_refused(config, tmp_path, changes):
    with pytest.raises(sg.UserError, match="nothing to learn"):
        sg.train(config.replace(out=tmp_path / "run", **changes))
    assert not (tmp_path / "run").exists()


def test_a_run_that_earns_no_credit_stops_and_says_why(config, tmp_path, monkeypatch):
    monkeypatch.setattr(health, "GROUPS_TO_EARN_CREDIT", 3)
    with pytest.raises(sg.UserError, match=r"first 3 groups .* No episode read a skill"):
        sg.train(config.replace(out=tmp_path, warm_start="off"), quiet=True)
    assert len((tmp_path / "metrics.jsonl").read_text().splitlines()) == 3


def test_a_non_finite_step_stops_the_run():
    with pytest.raises(sg.UserError, match="step 7 is not finite"):
        health.require_sound_step({"step": 7, "loss": 0.0, "grad_norm": float("nan")})


def test_a_model_that_already_reads_gets_no_warm_start(run, config, monkeypatch):
    monkeypatch.setattr(warm_start, "_imitate", None)
    problems, quiet = sg.load_suite(config).train, loop.Progress(quiet=True)
    started = warm_start.warm_start(run.policy, problems, config.replace(data_seed=5), quiet)
    assert started is run.policy


def test_demonstrations_follow_the_models_preferences_and_no_label(policy, monkeypatch):
    monkeypatch.setattr(warm_start, "name_log_probs", lambda *_: np.array([-50.0, 0.0, -50.0]))
    followed = problem(follow=lambda s: [("write", {"path": "out.txt", "content": s.body[6:8]})])
    shown = warm_start.demonstrations(policy, followed, sg.TrainConfig(), np.random.default_rng(0))
    assert {read.skill for trajectory in shown for read in trajectory.reads} == {"csv-split"}
    assert all('"content": "no"' in trajectory.messages[4]["content"] for trajectory in shown)


def test_each_epoch_draws_every_task_once_with_a_fresh_slate_order():
    problems = [problem(str(number)) for number in range(6)]
    drawn = [each for step in range(6) for each in draw_problems(problems, 2 * step, 2, seed=0)]
    first, second = ([p.task.task_id for p in epoch] for epoch in (drawn[:6], drawn[6:]))
    assert sorted(first) == sorted(second) == list("012345")
    assert first != second
    assert len({each.slate.names for each in drawn}) > 3
    assert {each.slate.oracles for each in drawn} == {("csv-merge",)}


def test_a_format_from_the_future_is_refused(copy, tmp_path):
    header = {"format_version": 99, "settings": dataclasses.asdict(copy)}
    (tmp_path / "copy/config.json").write_text(json.dumps(header))
    with pytest.raises(sg.UserError, match="newer"):
        sg.train(copy)


def test_only_groups_with_credit_are_trained_on_and_they_alone_make_n(policy):
    scripts = [[RIGHT, YES, "Done."]] * 2 + [[RIGHT, YES, "Done."], [WRONG, YES, "Done."]]
    played, seen = act(policy, scripts, [problem("Tied."), problem("Live.")]), []

    def train_step(state, batch, credit):
        seen.append((batch.assistant_mask.any(axis=1).tolist(), int(credit.token_count)))
        return state + 1, dict(sk.two_channel_loss(*[batch.sampled_log_probs] * 3, credit)[1])

    def update(trajectories, method="skillgate"):
        return update_with(0, train_step, sg.make_batch(trajectories), METHODS[method], 0.2)

    state, _, metrics = update(played)
    assert (state, metrics["groups"], metrics["trained_groups"]) == (1, 2, 1)
    assert update(played[:2])[0] == update(played, method="outcome_only")[0] == 0
    live_tokens = sum(t.tokens.assistant_mask.sum() for t in played[2:])
    assert seen == [([False, False, True, True], live_tokens)]


def test_a_run_ends_with_its_report_and_logs_share_and_sign(run):
    assert "sg-selector sg-up" in (run.folder / "report.html").read_text()
    first = sg.audit(run.folder / "trajectories/step-000001.jsonl")["all"]
    assert run.metrics[0]["audit/share"] == first["share"]["value"] > 0
    assert run.metrics[0]["audit/sign"] is first["sign"] is None  # These tasks have no rewards.


def test_further_steps_train_on_and_reach_tensorboard(copy, tmp_path):
    longer = sg.train(copy.replace(steps=STEPS + 1, tensorboard=tmp_path / "board"), quiet=True)
    assert (len(longer.metrics), longer.summary["prompts"]) == (STEPS + 1, STEPS + 1)
    [events] = (tmp_path / "board").iterdir()
    assert b"clean_oracle" in events.read_bytes()


def test_a_users_rule_resumes_with_its_state_and_its_run_needs_no_code(run, config, tmp_path):
    (code := tmp_path / "mine.py").write_text(OWN_RULE)
    config = config.replace(method=f"{code}:counting", steps=2, out=tmp_path / "run")
    sg.train(config, quiet=True)
    resumed = sg.train(config.replace(steps=3), quiet=True)
    assert json.loads((resumed.folder / "method_state/3.json").read_text()) == {"steps": 3}
    credits = [
        {abs(span.advantage) for t in sg.load_trajectories(path) for span in t.credit}
        for path in sorted(resumed.folder.glob("trajectories/step-*"))
    ]
    # Had the count begun again, the third step's utility would be 1, and no advantage above it.
    assert max(credits[0]) < 1
    assert max(credits[2]) > 1

    code.write_text(OWN_RULE.replace("1.0 +", "2.00 +"))
    with pytest.raises(sg.UserError, match="code has changed"):
        sg.train(config.replace(steps=3), quiet=True)
    code.write_text("raise SystemExit")
    again = sg.evaluate(sg.run_config(resumed.folder, greedy="off"), quiet=True)
    assert again.summary["after"] == resumed.summary["after"]


@pytest.mark.parametrize("method", ["selection_bc", "selskill_dpo"])
def test_a_supervised_system_learns_the_choice_without_rollouts(run, config, tmp_path, method):
    config = config.replace(
        method=method, out=tmp_path, supervised_rate=3e-3, supervised_epochs=3, supervised_batch=2
    )
    summary = sg.train(config, quiet=True).summary
    assert (summary["rollouts"], summary["before"]) == (0, run.summary["before"])
    assert checkpoints.saved_steps(tmp_path / "checkpoints") == [0, 1]
    [task, *_] = sg.load_suite(config).eval
    start, trained = (name_log_probs(sg.load_run(tmp_path, step), task, config) for step in (0, 1))
    chances = [softmax(each)[task.slate.names.index("b")] for each in (start, trained)]
    assert chances[1] > max(0.8, chances[0] + 0.3)


def test_the_notebook_runs(run, config, tmp_path, monkeypatch):
    monkeypatch.setitem(sg.PRESETS, "smoke", config.replace(steps=2).replace)
    monkeypatch.chdir(tmp_path)
    notebook = json.loads((Path(__file__).parents[2] / "experiments/credit_rule.ipynb").read_text())
    names = {"__name__": "__main__"}
    for cell in notebook["cells"]:
        if cell["cell_type"] == "code":
            exec("".join(cell["source"]), names)
    assert names["metrics"]["grad_norm"] > 0
    assert names["mine"].summary["rollouts"] == names["paper"].summary["rollouts"] == 16
    assert sum(step["trained_groups"] for step in names["mine"].metrics) > 0
    assert names["comparison"][0]["measures"]["clean_oracle"]["tasks"] == 2


def test_the_sweep_trains_evaluates_and_goes_on_from_its_result_files(run, config, tmp_path):
    sweep = Sweep("smoke", vars(config.replace(steps=1)), tmp_path / "results", tmp_path / "runs")
    wanted = ["smoke-sft-seed0", "smoke-router-seed0"]
    assert [cell.name for cell in sweep.run(wanted)] == wanted
    start, routed = (sweep.results()[name] for name in wanted)
    assert np.mean(start["tasks"]["clean_oracle"]) == run.summary["before"]["clean_oracle"]
    assert routed["selector"]["no_pick"] == 0
    shutil.rmtree(tmp_path / "runs")
    assert not list(sweep.run(wanted))
    write_page(sweep.results(), "smoke", tmp_path / "page.md")
    assert "| SFT, with itself as router | 1 (single run) |" in (tmp_path / "page.md").read_text()
