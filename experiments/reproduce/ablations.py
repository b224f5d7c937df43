"""A system that the paper lacks, to tell what each of SkillGate's channels does to the work."""

from typing import Any

import skillgate_jax as sg
from skillgate_jax.tasks.problem import Problem
from skillgate_jax.training.rules import skillgate


def _up_to_the_read(problem: Problem, state: Any) -> Problem:
    return problem.ungraded()


# Without a score the task channel is silent, so the work need not be played.
selector_alone = sg.Method(skillgate, variants=[_up_to_the_read])
