"""Measuring a policy on held-out problems, in the same loop that trains it."""

import collections
import functools
from collections.abc import Callable, Sequence

from skillgate_jax.agent.preferences import ranks_oracle_first
from skillgate_jax.agent.prompt import count_shortened
from skillgate_jax.agent.rollout import rollout
from skillgate_jax.agent.trajectory import Stop, Trajectory
from skillgate_jax.analysis.summary import Yardsticks
from skillgate_jax.models.policy import Policy
from skillgate_jax.progress import Progress
from skillgate_jax.settings import EpisodeConfig, EvalConfig, JobConfig
from skillgate_jax.skills.retrieval import bm25_top1
from skillgate_jax.tasks.problem import Problem
from skillgate_jax.text import visible
from skillgate_jax.training.offers import Offer, by_prompt
from skillgate_jax.training.run_folder import RunFolder
from skillgate_jax.training.task_order import Stream
lazy from skillgate_jax.agent.remote import remote_rollout

_GREEDY = 1e-6  # A temperature at which any float32 lead in the logits decides.


def run_trials(
    policy: Policy | None,
    problems: Sequence[Problem],
    config: EvalConfig,
    name: str,
    folder: RunFolder | None,
    progress: Progress,
    offers: Sequence[Offer] = (),
) -> list[Trajectory]:
    """The trials of one block, by a local policy or else by `config.endpoint`.

    Trials are stored as they finish. A task whose stored trials are all there, and unbroken, is not
    played again. Every policy gets the same random numbers. With `offers`, one for each problem,
    those are played, and their reads are judged against the problems' slates.
    """
    greedy, config = name == "greedy", config.in_evaluation()
    offers = offers or [Offer(problem, config.system_prompt) for problem in problems]
    repeats = [1 if greedy else problem.task.repeats or config.eval_repeats for problem in problems]
    stored = folder.recover_trajectories(name) if folder else []
    counts = collections.Counter(trial.group for trial in stored if trial.stop != Stop.BROKEN)
    pending = [index for index, wanted in enumerate(repeats) if counts[index] != wanted]
    trials = [trial for trial in stored if counts[trial.group] == repeats[int(trial.group or 0)]]
    if not pending:
        return trials
    if folder:
        folder.write_trajectories(name, trials)
    play = _player(policy, config, greedy)
    with progress.stage(f"Trials: {name}", sum(repeats), len(trials)) as advance:

        def keep(played: Sequence[Trajectory]) -> None:
            numbered = ((int(trial.group or 0), trial) for trial in played)
            finished = [offers[n].judged(trial, problems[n].slate) for n, trial in numbered]
            trials.extend(finished)
            if folder:
                folder.append_trajectories(name, finished)
            advance(len(finished))

        for size in sorted({repeats[index] for index in pending}):
            alike = {index: offers[index] for index in pending if repeats[index] == size}
            for prompt, groups in by_prompt(alike).items():
                play(
                    [offers[index].shown for index in groups],
                    config.replace(system_prompt=prompt),
                    group_size=size,
                    seed=(config.seed, Stream.EVALUATION),
                    groups=groups,
                    on_batch=keep,
                )
    if broken := [trial for trial in trials if trial.stop == Stop.BROKEN]:
        again = " The same command plays their tasks again." * bool(folder)
        cause = visible(broken[-1].error or "")
        progress.say(f"{len(broken)} of {len(trials)} trials broke.{again} {cause}")
    return sorted(trials, key=lambda trial: int(trial.group or 0))


def _player(policy: Policy | None, config: EvalConfig, greedy: bool) -> Callable[..., object]:
    if policy is None:
        temperature = 0.0 if greedy else config.eval_temperature
        return functools.partial(remote_rollout, temperature=temperature)
    return functools.partial(
        rollout,
        policy,
        temperature=_GREEDY if greedy else config.eval_temperature,
        presence_penalty=config.presence_penalty,
        decode_rows=config.decode_rows,
    )


def measure_yardsticks(
    untouched: Policy | None,
    problems: Sequence[Problem],
    config: JobConfig,
    folder: RunFolder | None,
    progress: Progress,
) -> Yardsticks:
    """For each problem, whether the untouched model and BM25 rank an oracle first on its slate."""
    if not config.baselines:
        return {}
    measure = functools.partial(_yardsticks, untouched, problems, config, progress)
    return folder.kept("yardsticks.json", measure) if folder else measure()


def _yardsticks(
    untouched: Policy | None, problems: Sequence[Problem], config: EpisodeConfig, progress: Progress
) -> Yardsticks:
    instructions, slates = [p.task.instruction for p in problems], [p.slate for p in problems]
    bm25 = bm25_top1(problems[0].library, instructions, slates)
    if untouched is None:  # An endpoint cannot be asked to score names.
        return {"bm25_top1": bm25}
    untuned = []
    with progress.stage("Yardsticks", len(problems)) as advance:
        for problem in problems:
            untuned.append(float(ranks_oracle_first(untouched, problem, config)))
            advance()
    return {"untuned_top1": untuned, "bm25_top1": bm25}


def report_shortening(
    problems: Sequence[Problem], config: EpisodeConfig, progress: Progress
) -> dict[str, int]:
    """Counts the tasks and descriptions that prompts show only in part, and says so."""
    counts = count_shortened(problems, config)
    if any(counts.values()):
        progress.say(
            f"Shortened {counts['tasks']} of {len(problems)} tasks to {config.instruction_chars} "
            f"characters (--instruction_chars) and {counts['descriptions']} descriptions to "
            f"{config.description_chars} (--description_chars)."
        )
    return counts
