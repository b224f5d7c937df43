"""The result of a run or an evaluation: held-out blocks beside two yardsticks."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from skillgate_jax.agent.trajectory import Trajectory
from skillgate_jax.analysis.intervals import mean_interval
from skillgate_jax.analysis.metrics import summarise
from skillgate_jax.tasks.problem import Problem

Summary = dict[str, Any]
Yardsticks = Mapping[str, Sequence[float]]  # For each, a value for every held-out problem.


def summarise_held_out(
    problems: Sequence[Problem], blocks: Mapping[str, Sequence[Trajectory]], yardsticks: Yardsticks
) -> Summary:
    """Summarises all problems and, if there are both kinds, apart those that name their skill."""

    def part(chosen: Sequence[int]) -> Summary:
        ids = {problems[index].task.task_id for index in chosen}
        labelled = [index for index in chosen if problems[index].slate.oracles]
        values = {name: [each[index] for index in labelled] for name, each in yardsticks.items()}
        return {
            **{n: summarise([t for t in block if t.task_id in ids]) for n, block in blocks.items()},
            **{name: sum(each) / len(each) if each else None for name, each in values.items()},
            "intervals": {n: list(mean_interval(v, [1] * len(v))) for n, v in values.items() if v},
        }

    summary = part(range(len(problems)))
    named = [index for index, problem in enumerate(problems) if names_its_skill(problem)]
    unnamed = sorted(set(range(len(problems))) - set(named))
    if named and unnamed:
        summary["by_naming"] = {"named": part(named), "unnamed": part(unnamed)}
    return summary


def names_its_skill(problem: Problem) -> bool:
    """Whether the instruction holds a right skill's name as whole words, however it is joined."""
    task = problem.task
    names = [*task.skills, *(problem.library[name].name for name in task.skills)]
    text = _plain(task.instruction)
    return any(re.search(rf"(?<!\w){re.escape(_plain(name))}(?!\w)", text) for name in names)


def _plain(text: str) -> str:
    return re.sub(r"[-_\s]+", " ", text.casefold())
