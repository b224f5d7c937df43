"""Rates of success and of each kind of read."""

import collections
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from skillgate_jax.agent.trajectory import Stop, Trajectory
from skillgate_jax.analysis.intervals import mean_interval
from skillgate_jax.skills.slate import Category

Block = dict[str, Any]


def _distinct_skills(trajectory: Trajectory) -> int:
    names = (name for read in trajectory.reads for name in read.exposed or [read.skill])
    return len(set(names))


# What each trial contributes; None leaves it out. A task that needs no skill has no oracle to miss.
MEASURES: dict[str, Callable[[Trajectory], float | None]] = {
    "success": lambda t: None if t.score is None else t.score >= 1,
    "oracle_exposure": lambda t: t.exposed_to(Category.ORACLE) if t.slate.oracles else None,
    "misleading_exposure": lambda t: t.exposed_to(Category.MISLEADING),
    "clean_oracle": lambda t: t.clean_oracle if t.slate.oracles else None,
    "reads_per_trial": _distinct_skills,
}


def means(trajectories: Sequence[Trajectory]) -> dict[str, float | None]:
    """Each measure's mean over the episodes that did not break; None if it applies to none."""
    tallies = {name: _by_task(trajectories, measure) for name, measure in MEASURES.items()}
    return {
        name: sum(totals) / sum(counts) if counts else None
        for name, (totals, counts) in tallies.items()
    }


def summarise(trajectories: Sequence[Trajectory]) -> Block:
    """The means with their intervals. Broken episodes are counted apart and are in no rate."""
    trials = _unbroken(trajectories)
    intervals = {}
    for name, measure in MEASURES.items():
        totals, counts = _by_task(trials, measure)
        if counts:
            intervals[name] = list(mean_interval(totals, counts, is_rate=name != "reads_per_trial"))
    return {
        "tasks": len({trial.task_id for trial in trials}),
        "trials": len(trials),
        "broken": len(trajectories) - len(trials),
        **means(trials),
        "intervals": intervals,
    }


def episode_counts(trajectories: Sequence[Trajectory]) -> dict[str, int]:
    """How the episodes ended, and how many of their calls did not parse."""
    stops = collections.Counter(trajectory.stop for trajectory in trajectories)
    malformed = sum(trajectory.malformed_calls for trajectory in trajectories)
    return {**{f"stop/{stop}": stops[stop] for stop in Stop}, "malformed_calls": malformed}


def _unbroken(trajectories: Iterable[Trajectory]) -> list[Trajectory]:
    return [trajectory for trajectory in trajectories if trajectory.stop != Stop.BROKEN]


def _by_task(
    trajectories: Iterable[Trajectory], measure: Callable[[Trajectory], float | None]
) -> tuple[list[float], list[int]]:
    values = collections.defaultdict(list)
    for trajectory in _unbroken(trajectories):
        if (value := measure(trajectory)) is not None:
            values[trajectory.task_id].append(value)
    return [float(sum(task)) for task in values.values()], [len(task) for task in values.values()]
