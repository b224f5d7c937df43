"""Whole jobs: train and evaluate, from settings to a summary."""

import contextlib
import dataclasses
import hashlib
from pathlib import Path
from typing import Any

from rich.console import RenderableType

from skillgate_jax.agent.chat import Chat
from skillgate_jax.agent.rollout import checked_prompt
from skillgate_jax.agent.trajectory import Trajectory
from skillgate_jax.analysis.summary import Summary, summarise_held_out
from skillgate_jax.analysis.table import results_table
from skillgate_jax.errors import UserError
from skillgate_jax.models.policy import Policy, load_policy
from skillgate_jax.models.precision import resolve_dtype
from skillgate_jax.models.sharding import default_mesh, replicate
from skillgate_jax.settings import EvalConfig, TrainConfig
from skillgate_jax.tasks.problem import Problem, Suite, fingerprint
from skillgate_jax.tasks.suites import load_suite
from skillgate_jax.training import checkpoints
from skillgate_jax.training.held_out import measure_yardsticks, report_shortening, run_trials
from skillgate_jax.training.loop import reinforce
from skillgate_jax.training.methods import find_method, require_signal
from skillgate_jax.training.progress import Progress
from skillgate_jax.training.run_folder import RunFolder
from skillgate_jax.training.warm_start import warm_start


@dataclasses.dataclass(frozen=True, eq=False)
class Run:
    """A finished job. `rich.print(run)` shows its table.

    Attributes:
        policy: The one that was trained or evaluated.
        summary: What `summary.json` holds.
        metrics: The lines of `metrics.jsonl`, one for each step.
        folder: Where it is stored, if it is.
    """

    policy: Policy = dataclasses.field(repr=False)
    summary: Summary
    metrics: list[dict[str, Any]] = dataclasses.field(repr=False)
    folder: Path | None

    def __rich__(self) -> RenderableType:
        return results_table(self.summary)


def train(config: TrainConfig, suite: Suite | None = None, *, quiet: bool = False) -> Run:
    """Warm-starts, trains, and evaluates before and after. The same call again resumes.

    Args:
        config: The settings. `out` is required.
        suite: Problems built in Python, in place of those that `config` names.
        quiet: Shows no progress.
    """
    if config.out is None:
        raise UserError("Give --out, the folder for the run.")
    find_method(config.method)
    config, progress, folder = _pinned(config), Progress(quiet), RunFolder(Path(config.out))
    suite = suite or load_suite(config)
    require_signal(config.method, config.selector_coef, suite.train)
    if (done := max(checkpoints.saved_steps(folder.checkpoints), default=0)) > config.steps:
        raise UserError(f"{folder.path} is past --steps={config.steps}: it has trained {done}.")
    data = fingerprint(suite.train + suite.eval)
    folder.require_same(config, data)
    untouched = _untouched(config, suite.train + suite.eval, config.lora_rank)

    def trials(name: str, policy: Policy) -> list[Trajectory]:
        if (stored := folder.read_trajectories(name)) is None:
            stored = run_trials(policy, suite.eval, config, progress, f"{name.capitalize()} RL")
            folder.write_trajectories(name, stored)
        return stored

    with folder.claim(config, data):
        progress.say(f"{len(suite.train)} tasks to train on and {len(suite.eval)} held out.")
        shortened = report_shortening(suite.train + suite.eval, config, progress)
        folder.write_json("trained_on.json", sorted(set(map(_instruction_hash, suite.train))))
        if not folder.has("yardsticks.json"):
            measured = measure_yardsticks(untouched, suite.eval, config, progress)
            folder.write_json("yardsticks.json", measured)
        if not checkpoints.saved_steps(folder.checkpoints):
            weights = warm_start(untouched, suite.train, config, progress).weights
            checkpoints.save_step(folder.checkpoints, 0, {"weights": weights})
        start = _restored(untouched, folder, step=0)
        del untouched  # With all weights trained, it is a whole model's worth of memory.
        blocks = {"before": trials("before", start)}
        trained = reinforce(start, suite.train, config, folder, progress)
        blocks["after"] = trials("after", trained)
        summary = {
            "prompts": config.steps * config.groups_per_step,
            "rollouts": config.steps * config.groups_per_step * config.group_size,
            **summarise_held_out(suite.eval, blocks, folder.read_json("yardsticks.json")),
            "shortened": shortened,
        }
        folder.write_json("summary.json", summary)
    return Run(trained, summary, folder.history(config.steps), folder.path)


def evaluate(config: EvalConfig, suite: Suite | None = None, *, quiet: bool = False) -> Run:
    """Evaluates `config.model`: a model on every task, or a run on those that it did not train on.

    `run_config` gives a run's own settings to start from.
    """
    config, progress = _pinned(config), Progress(quiet)
    problems = (suite or load_suite(config, hold_out_all=True)).eval
    source, state = RunFolder(Path(config.model)), ""
    if source.is_training_run():
        trained_on, step = set(source.read_json("trained_on.json")), _last_step(source)
        problems = tuple(p for p in problems if _instruction_hash(p) not in trained_on)
        if not problems:
            raise UserError(f"The run {source.path} trained on all of these tasks. Give others.")
        trained = source.config()
        base = config.replace(model=trained.model)
        untouched, state = _untouched(base, problems, trained.lora_rank), f"@{step}"
        policy = _restored(untouched, source, step)
    else:
        policy = untouched = _untouched(config, problems, lora_rank=0)

    folder = RunFolder(Path(config.out)) if config.out else None
    with (
        folder.claim(config, fingerprint(problems) + state) if folder else contextlib.nullcontext()
    ):
        shortened = report_shortening(problems, config, progress)
        yardsticks = measure_yardsticks(untouched, problems, config, progress)
        trials = run_trials(policy, problems, config, progress, "Evaluating")
        summary = summarise_held_out(problems, {"after": trials}, yardsticks)
        summary["shortened"] = shortened
        if folder:
            folder.write_trajectories("after", trials)
            folder.write_json("summary.json", summary)
    return Run(policy, summary, [], folder.path if folder else None)


def run_config(run: str | Path) -> EvalConfig:
    """The settings that evaluate a run's last checkpoint just as the run itself did."""
    return RunFolder(Path(run)).config().for_evaluation().replace(model=run, out=None)


def _pinned(config: Any) -> Any:
    """The same settings, in a form that means the same from any directory or machine."""
    paths = {name: getattr(config, name) for name in ("model", "skills", "tasks")}
    absolute = {n: Path(p).resolve() for n, p in paths.items() if p and Path(p).exists()}
    return config.replace(dtype=resolve_dtype(config.dtype), **absolute)


def _untouched(config: EvalConfig, problems: tuple[Problem, ...], lora_rank: int) -> Policy:
    """Loads the model, and makes sure early that every prompt fits it."""
    policy = load_policy(config.model, config.dtype, lora_rank=lora_rank, seed=config.data_seed)
    chat = Chat(policy)
    for problem in problems:
        checked_prompt(policy, chat, problem, config)
    return dataclasses.replace(policy, model=replicate(policy.model, default_mesh()))


def _restored(untouched: Policy, folder: RunFolder, step: int) -> Policy:
    like = {"weights": untouched.weights}
    stored = checkpoints.restore_tree(folder.checkpoints / str(step), like)
    return untouched.with_weights(stored["weights"])


def _last_step(folder: RunFolder) -> int:
    if not (steps := checkpoints.saved_steps(folder.checkpoints)):
        raise UserError(f"The run {folder.path} has no checkpoint yet.")
    return steps[-1]


def _instruction_hash(problem: Problem) -> str:
    return hashlib.sha256(problem.task.instruction.encode()).hexdigest()[:16]
