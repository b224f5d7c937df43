"""A whole training run, from settings to a summary and a report."""

from collections.abc import Sequence
from pathlib import Path

from skillgate_jax import hosts
from skillgate_jax.agent.tools import tool_schemas
from skillgate_jax.agent.trajectory import Trajectory
from skillgate_jax.analysis.report import write_report
from skillgate_jax.analysis.summary import summarise_held_out
from skillgate_jax.errors import UserError
from skillgate_jax.models.policy import Policy
from skillgate_jax.progress import Progress
from skillgate_jax.settings import TrainConfig
from skillgate_jax.tasks.problem import Problem, Suite, fingerprint
from skillgate_jax.tasks.suites import load_suite
from skillgate_jax.training import checkpoints
from skillgate_jax.training.held_out import measure_yardsticks, report_shortening, run_trials
from skillgate_jax.training.job import (
    Run,
    begin,
    load_untouched,
    prepare_sandboxes,
    restored,
    save_start,
)
from skillgate_jax.training.loop import groups_played, reinforce
from skillgate_jax.training.method import Method, Rule, Supervised
from skillgate_jax.training.methods import METHODS, find_method, require_workable, source_of
from skillgate_jax.training.run_folder import RunFolder
from skillgate_jax.training.supervised import usable_records
from skillgate_jax.training.warm_start import warm_start

_SOURCE = "method.json"


def train(
    config: TrainConfig,
    suite: Suite | None = None,
    *,
    method: str | Rule | Method | Supervised | None = None,
    quiet: bool = False,
) -> Run:
    """Warm-starts, trains, and evaluates before and after. The same call again resumes.

    Args:
        config: The settings. `out` is required.
        suite: Problems built in Python, in place of those that `config` names.
        method: In place of `config.method`: your own credit rule, for example.
        quiet: Shows no progress.
    """
    if config.out is None:
        raise UserError("Give --out, the folder for the run.")
    folder = RunFolder(Path(config.out))
    name, method = find_method(method or _method_of(config, folder))
    config = config.replace(method=name)
    # A supervised stage is stored as one step, however many updates it makes.
    config = config if isinstance(method, Method) else config.replace(steps=1)
    config, progress = begin(config, quiet)
    suite = suite or load_suite(config)
    if isinstance(method, Method):
        require_workable(method, config, suite.train)
    if (done := max(checkpoints.saved_steps(folder.checkpoints), default=0)) > config.steps:
        raise UserError(f"{folder.path} is past --steps={config.steps}: it has trained {done}.")
    data = fingerprint(suite.train + suite.eval)
    folder.require_same(config, data)
    records = usable_records(config.warm_start_data, suite, progress)
    prepare_sandboxes(suite.train + suite.eval, config, progress)
    untouched = load_untouched(config, suite.train + suite.eval, config.lora_rank)

    def trials(name: str, policy: Policy) -> list[Trajectory]:
        return run_trials(policy, suite.eval, config.for_evaluation(), name, folder, progress)

    with folder.claim(config, data):
        if name not in METHODS:
            _hold_to_its_code(method, folder)
        progress.say(f"{len(suite.train)} tasks to train on and {len(suite.eval)} held out.")
        shortened = report_shortening(suite.train + suite.eval, config, progress)
        seen = {problem.task.instruction_hash for problem in suite.train}
        seen.update(record.instruction_hash for record in records)
        folder.write_json("trained_on.json", sorted(seen))
        folder.write_json("tools.json", tool_schemas(suite.train[0].task, config))
        folder.write_descriptions(suite.train + suite.eval)
        yardsticks = measure_yardsticks(untouched, suite.eval, config, folder, progress)
        if not checkpoints.saved_steps(folder.checkpoints):
            save_start(warm_start(untouched, suite.train, config, progress, records), folder)
        # Handed on in a list, because with all weights trained each is a model's worth of memory.
        start = [restored(untouched, folder, step=0)]
        del untouched
        blocks = {"before": trials("before", start[0])} if config.baselines else {}
        if isinstance(method, Method):
            trained = reinforce(start.pop(), method, suite.train, config, folder, progress)
            history = folder.history(config.steps)
        else:
            trained = _supervise(start.pop(), method, suite.train, config, folder, progress)
            history = []
        blocks["after"], groups = trials("after", trained), groups_played(history, config)
        summary = {
            "prompts": groups // len(method.variants) if isinstance(method, Method) else 0,
            "rollouts": groups * config.group_size,
            **summarise_held_out(suite.eval, blocks, yardsticks),
            "shortened": shortened,
        }
        folder.write_json("summary.json", summary)
        hosts.once(write_report)(folder.path)
    return Run(trained, summary, history, folder.path)


def _method_of(config: TrainConfig, folder: RunFolder) -> str:
    """The command that began a run resumes it, also if SkillGate was then the default."""
    begun_with = folder.exists() and folder.settings().get("method")
    return "skillgate" if begun_with == "skillgate" and "method" in config.unset else config.method


def _supervise(
    start: Policy,
    method: Supervised,
    problems: Sequence[Problem],
    config: TrainConfig,
    folder: RunFolder,
    progress: Progress,
) -> Policy:
    if 1 not in checkpoints.saved_steps(folder.checkpoints):
        folder.rewind(0)
        trained = method.fit(start, problems, config, progress)
        checkpoints.save_tree(folder.checkpoints / "1", {"weights": trained.weights})
        return trained
    stored = checkpoints.restore_tree(folder.checkpoints / "1", {"weights": start.weights})
    return start.with_weights(stored["weights"])


def _hold_to_its_code(method: Method | Supervised, folder: RunFolder) -> None:
    """Keeps an edited rule from passing off the old rule's steps as its own."""
    source, trained = source_of(method), any(checkpoints.saved_steps(folder.checkpoints))
    if trained and folder.has(_SOURCE) and folder.read_json(_SOURCE)["source"] != source:
        raise UserError(
            f"The method's code has changed since it trained {folder.path}. Choose another --out, "
            f"or remove {_SOURCE} there to go on regardless."
        )
    folder.write_json(_SOURCE, {"source": source})
