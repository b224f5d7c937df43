"""What a lesson asks: short tasks for the skills of one slate, and some that none of them fits."""

import collections
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from skillgate_jax.skills.slate import Category
from skillgate_jax.tasks.problem import Problem
from skillgate_jax.training.excerpts import excerpt
from skillgate_jax.training.offers import narrowed

TASKS_IN_A_LESSON = 16
_UNLABELLED = 0.25  # How often a skill that no task needs comes up, beside one that some task does.
_OWN_TASKS = 0.5  # The share of a labelled skill's turns that go to its tasks, and not to excerpts.
_ALIKE = 4  # Where skills are withheld: how much more often the look-alikes come up.


class Exercise(NamedTuple):
    """An instruction and the skill that it needs, if any. A listed one goes before others."""

    instruction: str
    skill: str | None


class Exercises:
    """Draws them from the training tasks and, with `excerpts`, from the skills' own texts.

    They need no skill as often as the training tasks do, and for the same reasons. Either a task
    needs none at all, or its slate lacks the one that it needs. For the second kind, skills are
    withheld from a slate and still asked for.
    """

    def __init__(self, problems: Sequence[Problem], *, excerpts: bool):
        self._excerpts = excerpts
        self._tasks = collections.defaultdict[str | None, list[Problem]](list)  # None: no skill.
        lacking = 0
        for problem in problems:
            graded = problem.task.verifier is not None
            needs = _right(problem) or [None] * (not graded)
            for name in needs:
                self._tasks[name].append(problem)
            lacking += None not in needs and problem.slate.fits_none(graded)
        self._skill_free = len(self._tasks.get(None, ())) / len(problems)
        self._withheld = lacking / len(problems)

    @property
    def any_declined(self) -> bool:
        return self._skill_free + self._withheld > 0

    def draw(self, problem: Problem, rng: np.random.Generator) -> tuple[Problem, list[Exercise]]:
        """The problem with the skills that stay listed, and the exercises; there may be none."""
        names, weights = problem.slate.names, self._weights(problem)
        if not weights.any():
            return problem, []
        if self._withheld:
            listed = [name for name in names if rng.random() >= self._withheld]
            problem = narrowed(problem, listed or names)
        chances = [*(1 - self._skill_free) * weights / weights.sum(), self._skill_free]
        drawn = rng.choice(len(chances), TASKS_IN_A_LESSON, p=chances)
        return problem, [self._exercise((*names, None)[index], problem, rng) for index in drawn]

    def _weights(self, problem: Problem) -> np.ndarray:
        slate = problem.slate
        weights = [1 if n in self._tasks else _UNLABELLED * self._excerpts for n in slate.names]
        # A withheld skill is hard to miss only while others like it remain.
        alike = np.isin(slate.categories, [Category.ORACLE, Category.MISLEADING])
        return np.array(weights) * np.where(alike & (self._withheld > 0), _ALIKE, 1)

    def _exercise(self, name: str | None, problem: Problem, rng: np.random.Generator) -> Exercise:
        tasks = self._tasks.get(name)
        if name and self._excerpts and not (tasks and rng.random() < _OWN_TASKS):
            text, right = excerpt(name, problem.library[name], rng), [name]
        else:
            asked = self._tasks[name][rng.integers(len(self._tasks[name]))]
            text, right = asked.task.instruction, [name or "", *_right(asked)]
        return Exercise(text, next((each for each in right if each in problem.slate.names), name))


def _right(problem: Problem) -> tuple[str, ...]:
    """Frozen slates may bring the labels that their tasks lack."""
    return problem.task.skills or problem.slate.oracles
