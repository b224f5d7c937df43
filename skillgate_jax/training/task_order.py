"""Which problems a step trains on. A pure function of the step, so resuming needs no state."""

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


def draw_problems(problems: Sequence[Problem], step: int, count: int, seed: int) -> list[Problem]:
    """Step 0, 1, ... take `count` problems each, in a new order every epoch, slates shuffled."""
    drawn = []
    for draw in range(step * count, (step + 1) * count):
        epoch, place = divmod(draw, len(problems))
        order = np.random.default_rng([seed, Stream.TASK_ORDER, epoch]).permutation(len(problems))
        problem = problems[order[place]]
        slate = problem.slate.shuffled(np.random.default_rng([seed, Stream.SLATE_ORDER, draw]))
        drawn.append(dataclasses.replace(problem, slate=slate))
    return drawn
