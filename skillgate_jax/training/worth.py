"""A selector for tasks that have a verifier and no labels: outcomes say what a skill is worth."""

import numpy as np

import skillgate_kernels as sk
from skillgate_jax.training.batch import Batch

# For each task and skill, the summed reward of the rollouts that read it alone, and their count.
Outcomes = dict[str, dict[str, list[float]]]


def label_free(batch: Batch) -> sk.Credit:
    """SkillGate, but a lone read is worth what reading that skill has earned on the task so far."""
    outcomes, utilities = pooled_outcomes(batch), np.zeros(batch.reads.valid.shape, np.float32)
    for row, name in _lone_reads(batch).items():
        utilities[row] = _worth(outcomes[batch.task_ids[row]], name)
    return sk.utility_credit(
        batch.rewards, batch.group_ids, batch.assistant_mask, batch.reads, utilities
    )


def pooled_outcomes(batch: Batch) -> Outcomes:
    """Those of earlier steps, with this batch's."""
    outcomes = {task: dict(by_skill) for task, by_skill in batch.state.items()}
    for row, name in _lone_reads(batch).items():
        by_skill = outcomes.setdefault(batch.task_ids[row], {})
        total, count = by_skill.get(name, (0.0, 0))
        by_skill[name] = [total + float(batch.rewards[row]), count + 1]
    return outcomes


def _lone_reads(batch: Batch) -> dict[int, str]:
    """The scored rollouts that read one listed skill. Any other's reward has no one to go to."""
    scored = np.flatnonzero(np.isfinite(batch.rewards)).tolist()
    read = {row: batch.names_read(row) for row in scored}
    return {row: names[0] for row, names in read.items() if len(names) == 1 and names[0]}


def _worth(by_skill: dict[str, list[float]], name: str) -> float:
    """The mean reward, with one more rollout at the task's mean, so that luck counts for less."""
    totals, counts = np.sum(list(by_skill.values()), axis=0)
    total, count = by_skill[name]
    return (total + totals / counts) / (count + 1)
