"""Which problems a step trains on. A pure function of how many were drawn before."""

import dataclasses
import enum
from collections.abc import Sequence

import numpy as np

from skillgate_jax.tasks.problem import Problem


class Stream(enum.IntEnum):
    """Keeps apart the random numbers that one seed gives to different jobs."""

    TASK_ORDER = 1
    SLATE_ORDER = 2
    TRAINING = 3
    EVALUATION = 4
    WARM_START = 5
    PRACTICE = 6


def draw_problems(
    problems: Sequence[Problem],
    first: int,
    count: int,
    seed: int,
    *,
    shuffle_tasks: bool = True,
    shuffle_slates: bool = True,
) -> list[Problem]:
    """`count` problems from draw `first` on, in a new order every epoch, with slates shuffled."""
    drawn = []
    for draw in range(first, first + count):
        epoch, place = divmod(draw, len(problems))
        order = np.random.default_rng([seed, Stream.TASK_ORDER, epoch]).permutation(len(problems))
        problem = problems[int(order[place]) if shuffle_tasks else place]
        slate = problem.slate.shuffled(np.random.default_rng([seed, Stream.SLATE_ORDER, draw]))
        drawn.append(dataclasses.replace(problem, slate=slate) if shuffle_slates else problem)
    return drawn
