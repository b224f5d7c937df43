"""The interface of a method. The built-in ones use nothing that a user's own does not get."""

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from jaxtyping import Bool

import skillgate_kernels as sk
from skillgate_jax.agent.chat import Chat
from skillgate_jax.agent.trajectory import Trajectory
from skillgate_jax.models.policy import Policy
from skillgate_jax.progress import Progress
from skillgate_jax.settings import TrainConfig
from skillgate_jax.skills.slate import Slate
from skillgate_jax.tasks.problem import Problem
from skillgate_jax.training.batch import Batch, Suffix

Rule = Callable[[Batch], sk.Credit]
Variant = Callable[[Problem, Any], Problem]  # Of a drawn problem and the method's state.
Lessons = Callable[[int], Iterable[Batch]]  # Of a step's number.


def as_drawn(problem: Problem, state: Any) -> Problem:
    """The task with its slate."""
    return problem


def without_skills(problem: Problem, state: Any) -> Problem:
    """The task with no skill files, and no word of skills in its prompt."""
    return dataclasses.replace(problem, slate=Slate((), ()))


def _every_row(batch: Batch) -> Bool[np.ndarray, "B"]:
    return np.ones(len(batch.tokens), bool)


def _no_suffixes(trajectory: Trajectory, chat: Chat) -> Iterable[Suffix]:
    return ()


def _unchanged(batch: Batch) -> Any:
    return batch.state


@dataclasses.dataclass(frozen=True)
class Method:
    """A way to learn from rollouts. A plain function stands for `Method(function)`.

    Attributes:
        credit: A pure function from a batch to per-token weights and advantages. If some rows are
            not trained on, it is called again with their tokens and reads emptied.
        uses_oracles: Whether it learns from labels, and so can do without a verifier. If not, its
            batches have none.
        normalised: Promises that a group's advantages add up to 0, and that the two channels share
            no token and weigh N each. A run stops if that is broken.
        variants: The groups to play of each drawn task. All count towards `groups_per_step`.
        keep: The rows to train on. A group without any credit is left out anyway.
        suffixes: Rows to add for a rollout: tokens that are scored in its context.
        state: What `batch.state` is at the first step. It must be JSON, and is checkpointed.
        next_state: The state after a step's batch.
        lessons: From the training problems to each step's further batches. The step goes on to
            imitate their assistant tokens, with an update for each.
    """

    credit: Rule
    _: dataclasses.KW_ONLY
    uses_oracles: bool = True
    normalised: bool = False
    variants: Sequence[Variant] = (as_drawn,)
    keep: Callable[[Batch], Bool[np.ndarray, "B"]] = _every_row
    suffixes: Callable[[Trajectory, Chat], Iterable[Suffix]] = _no_suffixes
    state: Any = None
    next_state: Callable[[Batch], Any] = _unchanged
    lessons: Callable[[Sequence[Problem], Chat, TrainConfig], Lessons] | None = None


@dataclasses.dataclass(frozen=True)
class Supervised:
    """A way to learn without rollouts.

    Attributes:
        fit: From RL's start and the training problems to the trained policy.
    """

    fit: Callable[[Policy, Sequence[Problem], TrainConfig, Progress], Policy]
