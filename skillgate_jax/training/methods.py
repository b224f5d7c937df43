"""Credit rules. A method is a pure function from a batch to per-token weights and advantages."""

import dataclasses
from collections.abc import Callable, Sequence

import numpy as np

import skillgate_kernels as sk
from skillgate_jax.errors import UserError, nearest
from skillgate_jax.tasks.problem import Problem
from skillgate_jax.training.batch import Batch


@dataclasses.dataclass(frozen=True)
class Method:
    """A credit rule, and whether it learns from oracle labels as well as from outcomes."""

    credit: Callable[[Batch], sk.Credit]
    uses_oracles: bool


def skillgate(batch: Batch) -> sk.Credit:
    """The outcome trains the work, and a clean read of the oracle trains the skill's name."""
    return sk.assign_credit(batch.rewards, batch.group_ids, batch.assistant_mask, batch.reads)


def outcome_only(batch: Batch) -> sk.Credit:
    """Plain GRPO: the outcome trains every sampled token."""
    return sk.outcome_credit(batch.rewards, batch.group_ids, batch.assistant_mask)


METHODS = {
    "skillgate": Method(skillgate, uses_oracles=True),
    "outcome_only": Method(outcome_only, uses_oracles=False),
}


def credited_groups(batch: Batch, credit: sk.Credit, selector_coef: float) -> np.ndarray:
    """For each row, whether any rollout of its group has an advantage that the loss would use."""
    selected = np.asarray(credit.selector_advantage).any(axis=1) & (selector_coef > 0)
    credited = selected | (np.asarray(credit.task_advantage) != 0)
    return np.isin(batch.group_ids, batch.group_ids[credited])


def find_method(name: str) -> Method:
    if name not in METHODS:
        raise UserError(
            f"method={name!r}; choose one of {', '.join(METHODS)}.{nearest(name, METHODS)}"
        )
    return METHODS[name]


def require_signal(name: str, selector_coef: float, problems: Sequence[Problem]) -> None:
    """Refuses a method that could earn no credit on these problems, whatever the policy did."""
    if any(problem.task.verifier is not None for problem in problems):
        return
    if not find_method(name).uses_oracles:
        cause = "it learns from outcomes alone. Use --method=skillgate"
    elif selector_coef == 0:
        cause = "--selector_coef is 0. Raise it"
    elif not any(problem.slate.oracles for problem in problems):
        cause = "no training task has a right skill. Fill in the `skills` field"
    else:
        return
    raise UserError(f"--method={name} has nothing to learn: no task has a verifier, and {cause}.")
