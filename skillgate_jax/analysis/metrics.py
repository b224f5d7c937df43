"""Rates of success and of each kind of read."""

import collections
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from skillgate_jax.agent.trajectory import Stop, Trajectory
from skillgate_jax.analysis.intervals import mean_interval
from skillgate_jax.skills.slate import Category

Block = dict[str, Any]
Tally = dict[str, tuple[float, int]]


Measure = Callable[[Trajectory], float | None]  # What a trial contributes; None leaves it out.


def skills_read(trajectory: Trajectory) -> set[str | None]:
    """The distinct skills that it opened or asked for."""
    return {name for read in trajectory.reads for name in read.exposed or [read.skill]}


def _with_oracle(measure: Measure) -> Measure:
    """A task that needs no skill has no oracle to miss."""
    return lambda trajectory: measure(trajectory) if trajectory.slate.oracles else None


MEASURES: dict[str, Measure] = {
    "success": lambda t: t.passed,
    "grader_mean": lambda t: t.score,
    "any_read": lambda t: bool(t.reads),
    "oracle_exposure": _with_oracle(lambda t: t.exposed_to(Category.ORACLE)),
    "misleading_exposure": lambda t: t.exposed_to(Category.MISLEADING),
    "oracle_given_read": _with_oracle(lambda t: t.exposed_to(Category.ORACLE) if t.reads else None),
    "first_read_oracle": _with_oracle(
        lambda t: bool(t.reads) and t.reads[0].category == Category.ORACLE
    ),
    "clean_oracle": _with_oracle(lambda t: t.clean_oracle),
    "missed_read": _with_oracle(lambda t: not t.reads),
    "needless_read": lambda t: bool(t.reads) if t.needs_no_skill else None,
    "reads_per_trial": lambda t: len(skills_read(t)),
    "turns": lambda t: len(t.turns),
    "input_tokens": lambda t: t.input_tokens,
    "output_tokens": lambda t: t.output_tokens,
}
COUNTS = frozenset({"reads_per_trial", "turns", "input_tokens", "output_tokens"})  # Not rates.


def tallies(trajectories: Iterable[Trajectory]) -> dict[str, Tally]:
    """For each measure and each task, a total and a count. Broken episodes are in none.

    `pass_at_k` counts each task once: whether any of its trials passed.
    """
    found: dict[str, Tally] = {name: {} for name in MEASURES}
    for trajectory in _unbroken(trajectories):
        for name, measure in MEASURES.items():
            if (value := measure(trajectory)) is not None:
                total, count = found[name].get(trajectory.task_id, (0.0, 0))
                found[name][trajectory.task_id] = total + value, count + 1
    passed = {task: (float(total > 0), 1) for task, (total, _) in found["success"].items()}
    return found | {"pass_at_k": passed}


def means(trajectories: Iterable[Trajectory]) -> dict[str, float | None]:
    """Each measure's mean over trials; None if it applies to none."""
    return {name: _mean(tally) for name, tally in tallies(trajectories).items()}


def summarise(trajectories: Sequence[Trajectory]) -> Block:
    """The means with their intervals. Broken episodes are counted apart."""
    trials, found = list(_unbroken(trajectories)), tallies(trajectories)
    intervals = {
        name: list(mean_interval(*zip(*tally.values(), strict=True), is_rate=name not in COUNTS))
        for name, tally in found.items()
        if tally
    }
    return {
        "tasks": len({trial.task_id for trial in trials}),
        "trials": len(trials),
        "broken": len(trajectories) - len(trials),
        **{name: _mean(tally) for name, tally in found.items()},
        "intervals": intervals,
    }


def episode_counts(trajectories: Sequence[Trajectory]) -> dict[str, int]:
    """How the episodes ended, and how many of their calls did not parse."""
    stops = collections.Counter(trajectory.stop for trajectory in trajectories)
    malformed = sum(trajectory.malformed_calls for trajectory in trajectories)
    return {
        **{f"stop/{stop}": stops[stop] for stop in Stop if stop != Stop.UNKNOWN},
        "malformed_calls": malformed,
    }


def _unbroken(trajectories: Iterable[Trajectory]) -> Iterator[Trajectory]:
    return (trajectory for trajectory in trajectories if trajectory.stop != Stop.BROKEN)


def _mean(tally: Tally) -> float | None:
    totals, counts = zip(*tally.values(), strict=True) if tally else ((), ())
    return sum(totals) / sum(counts) if counts else None
