"""A whole evaluation of a model, a run or an endpoint."""

import contextlib
import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from skillgate_jax import hosts
from skillgate_jax.agent.chat import Chat
from skillgate_jax.agent.trajectory import Stop
from skillgate_jax.analysis.report import write_report
from skillgate_jax.analysis.summary import Summary, body_tokens, summarise_held_out
from skillgate_jax.errors import UserError
from skillgate_jax.models.policy import Policy
from skillgate_jax.progress import Progress
from skillgate_jax.settings import EvalConfig
from skillgate_jax.settings.devices import ONE_HOST
from skillgate_jax.tasks.problem import Problem, Suite, fingerprint
from skillgate_jax.tasks.suites import load_suite
from skillgate_jax.training.held_out import measure_yardsticks, report_shortening, run_trials
from skillgate_jax.training.job import (
    Run,
    begin,
    chosen_step,
    load_untouched,
    prepare_sandboxes,
    restored,
)
from skillgate_jax.training.run_folder import RunFolder
from skillgate_jax.training.selectors import describe_picks, make_offers, pick_skills

_CONTROLS = ("seed", "data_seed", "eval_temperature", "max_turns", "max_turn_tokens", "loop_turns")
_GRANTS = (
    *("build_network", "agent_network", "verifier_network", "search_url"),
    *("sandbox_tools", "task_variables", "judge_endpoint", "judge_key_variable"),
    "harbor_environment",
)
_SELECTING = ("router", "reranker", "bm25", "oracle_only", "preload")
_ENDPOINT_CONTROLS = ("tool_calls", "presence_penalty")


def evaluate(config: EvalConfig, suite: Suite | None = None, *, quiet: bool = False) -> Run:
    """Evaluates `config.model`: a run on the tasks that it did not train on, anything else on all.

    `run_config` gives a run's own settings to start from. With `out`, the same call resumes.
    """
    config, progress = begin(config, quiet)
    problems = (suite or load_suite(config, hold_out_all=True)).eval
    source, policy, untouched = RunFolder(Path(config.model)), None, None
    if config.endpoint is None and source.is_training_run():
        problems, trained = _unseen(problems, source), source.config()
        config = config.replace(checkpoint=chosen_step(source, config.checkpoint))
        untouched = load_untouched(config.replace(model=trained.model), problems, trained.lora_rank)
        policy = restored(untouched, source, config.checkpoint or 0)
    elif config.checkpoint is not None:
        raise UserError(f"--checkpoint is a step of a run, and {config.model} is not a run.")
    elif config.endpoint is None:
        policy = untouched = load_untouched(config, problems, lora_rank=0)

    prepare_sandboxes(problems, config, progress)
    folder = RunFolder(Path(config.out)) if config.out else None
    with folder.claim(config, fingerprint(problems)) if folder else contextlib.nullcontext():
        summary = _measure(policy, untouched, problems, config, folder, progress)
        if folder:
            folder.write_descriptions(problems)
            folder.write_json("summary.json", summary)
            hosts.once(write_report)(folder.path)
    return Run(policy, summary, [], folder.path if folder else None)


def run_config(run: str | Path, /, **changes: Any) -> EvalConfig:
    """The settings that evaluate a run's last checkpoint just as the run itself did.

    A folder may come from anyone, so it grants nothing: its tasks' Python code, the network,
    folders and variables for sandboxes, and a judge to send a key to, must all be given again.
    """
    stored = RunFolder(Path(run)).config()
    config = stored.for_evaluation(**{"model": run, "out": None} | ONE_HOST | changes)
    default = EvalConfig()
    grants = [name for name in _GRANTS if getattr(config, name) != getattr(default, name)]
    grants += ["tasks"] * config.python_tasks
    if missing := [name for name in grants if name not in changes]:
        flags = " ".join(f"--{name}={getattr(config, name)}" for name in missing)
        raise UserError(f"The run {run} had {flags}. If you trust that, give it again.")
    return config


def _measure(
    policy: Policy | None,
    untouched: Policy | None,
    problems: Sequence[Problem],
    config: EvalConfig,
    folder: RunFolder | None,
    progress: Progress,
) -> Summary:
    shortened = report_shortening(problems, config, progress)
    pick = functools.partial(pick_skills, policy, problems, config)
    # Picks are stored, so that a resumed evaluation does not ask a router again.
    picks = folder.kept("picks.json", pick) if folder and config.system in _SELECTING else pick()
    offers = make_offers(policy, problems, picks, config)
    blocks = {"after": run_trials(policy, problems, config, "after", folder, progress, offers)}
    if not (ran := [trial for trial in blocks["after"] if trial.stop != Stop.BROKEN]):
        raise UserError(f"Every trial broke. {blocks['after'][-1].error}")
    if config.greedy == "on":
        blocks["greedy"] = run_trials(policy, problems, config, "greedy", folder, progress, offers)
    yardsticks = measure_yardsticks(untouched, problems, config, folder, progress)
    remote = _ENDPOINT_CONTROLS if config.endpoint or config.presence_penalty else ()
    controls = {name: getattr(config.in_evaluation(), name) for name in _CONTROLS + remote}
    chat = policy and Chat(policy, config)
    return {
        "untuned_top1": None,
        **summarise_held_out(problems, blocks, yardsticks),
        "body_tokens": chat and body_tokens(problems, ran, lambda text: len(chat.encode(text))),
        "shortened": shortened,
        "system": config.system,
        "selector": describe_picks(problems, picks) if config.system in _SELECTING else None,
        "controls": {"slates": fingerprint(problems), **controls},
    }


def _unseen(problems: Sequence[Problem], run: RunFolder) -> tuple[Problem, ...]:
    trained_on = set(run.read_json("trained_on.json"))
    unseen = tuple(each for each in problems if each.task.instruction_hash not in trained_on)
    if not unseen:
        raise UserError(f"The run {run.path} trained on all of these tasks. Give others.")
    return unseen
