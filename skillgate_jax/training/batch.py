"""Trajectories as padded arrays, which is all that a method sees."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

import skillgate_kernels as sk
from skillgate_jax.agent.trajectory import Stop, Trajectory
from skillgate_jax.models.buckets import bucket, pad_rows
from skillgate_jax.skills.slate import Category

CATEGORY_IDS = {category: index for index, category in enumerate(Category)}


class Batch(NamedTuple):
    """B trajectories. T counts tokens of the response, and A slots for reads.

    A trajectory that cannot be trained on keeps its row, with no tokens, reads or reward.

    Attributes:
        prompts: The prompt of each group, by group id.
        tokens: The responses.
        assistant_mask: True on sampled tokens.
        sampled_log_probs: As the sampler reported them.
        rewards: NaN where there is no score.
        group_ids: From 0, in order of first appearance.
        reads: Their spans, and whether each is of an oracle.
        read_skill: The skill's place on the slate; -1 off it.
        read_category: A value of `CATEGORY_IDS`.
        read_turn: The assistant turn that made the read.
    """

    prompts: tuple[Int[np.ndarray, "P"], ...]
    tokens: Int[np.ndarray, "B T"]
    assistant_mask: Bool[np.ndarray, "B T"]
    sampled_log_probs: Float[np.ndarray, "B T"]
    rewards: Float[np.ndarray, "B"]
    group_ids: Int[np.ndarray, "B"]
    reads: sk.Reads
    read_skill: Int[np.ndarray, "B A"]
    read_category: Int[np.ndarray, "B A"]
    read_turn: Int[np.ndarray, "B A"]

    def keeping(self, rows: Bool[np.ndarray, "B"]) -> "Batch":
        """The same shapes, with every other row emptied. Empty rows cost the step nothing."""
        return self._replace(
            assistant_mask=self.assistant_mask & rows[:, None],
            rewards=np.where(rows, self.rewards, np.float32("nan")),
            reads=self.reads._replace(valid=self.reads.valid & rows[:, None]),
        )


def is_trainable(trajectory: Trajectory) -> bool:
    """Whether it ran properly, and each of its reads has name tokens that are that read's alone."""
    names = [token for read in trajectory.reads for token in range(*read.name_span)]
    named = all(read.name_span[0] < read.name_span[1] for read in trajectory.reads)
    return trajectory.stop != Stop.BROKEN and named and len(set(names)) == len(names)


def make_batch(trajectories: Sequence[Trajectory]) -> Batch:
    """Pads trajectories, in any order. Those with one `group` and one prompt form a group."""
    keys = [(t.group, t.tokens.prompt.tobytes()) for t in trajectories]
    prompts = {key: t.tokens.prompt for key, t in zip(keys, trajectories, strict=True)}
    group_ids = {key: index for index, key in enumerate(prompts)}
    kept = [(row, t) for row, t in enumerate(trajectories) if is_trainable(t)]
    width = bucket(max(len(t.tokens.response) for t in trajectories), least=64, per_octave=1)
    tokens, _ = pad_rows([t.tokens.response for t in trajectories], width)
    mask, log_probs = np.zeros(tokens.shape, bool), np.zeros(tokens.shape, np.float32)
    rewards = np.full(len(tokens), np.nan, np.float32)

    slots = (len(tokens), bucket(max(len(t.reads) for t in trajectories), least=8, per_octave=1))
    valid, spans = np.zeros(slots, bool), np.zeros((2, *slots, 2), np.int32)
    skill, category, turn = np.full((3, *slots), -1, np.int32)
    for row, trajectory in kept:
        record, names = trajectory.tokens, trajectory.slate.names
        mask[row, : len(record.response)] = record.assistant_mask
        log_probs[row, : len(record.response)] = record.log_probs
        rewards[row] = np.nan if trajectory.score is None else trajectory.score
        for slot, read in enumerate(trajectory.reads):
            valid[row, slot], spans[:, row, slot] = True, (read.call_span, read.name_span)
            skill[row, slot] = names.index(read.skill) if read.skill in names else -1
            category[row, slot], turn[row, slot] = CATEGORY_IDS[read.category], read.turn
    return Batch(
        prompts=tuple(prompts.values()),
        tokens=tokens,
        assistant_mask=mask,
        sampled_log_probs=log_probs,
        rewards=rewards,
        group_ids=np.array([group_ids[key] for key in keys], np.int32),
        reads=sk.Reads(valid, category == CATEGORY_IDS[Category.ORACLE], *spans),
        read_skill=skill,
        read_category=category,
        read_turn=turn,
    )
