"""Trajectories as padded arrays, which is all that a method sees."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

import skillgate_kernels as sk
from skillgate_jax.agent.trajectory import Stop, TokenRecord, Trajectory
from skillgate_jax.errors import UserError
from skillgate_jax.models.buckets import bucket, pad_rows
from skillgate_jax.skills.slate import Category, Slate

CATEGORY_IDS = {category: index for index, category in enumerate(Category)}


class Suffix(NamedTuple):
    """Token ids to score after the first `at` tokens of a rollout's response."""

    at: int
    tokens: Sequence[int]


class Batch(NamedTuple):
    """B trajectories. T counts tokens of the response, and A slots for reads.

    A trajectory that cannot be trained on keeps its row, with no tokens, reads or reward.

    Attributes:
        prompts: The prompt of each group, by group id.
        tokens: The responses.
        assistant_mask: True on sampled tokens.
        sampled_log_probs: As the sampler reported them; NaN in a suffix row.
        rewards: NaN where there is no score.
        group_ids: From 0, in order of first appearance.
        reads: Their spans, and whether each is of an oracle.
        read_skill: The skill's place on the slate; -1 off it.
        read_category: A value of `CATEGORY_IDS`.
        read_turn: The assistant turn that made the read.
        passed: Whether the score reaches the task's pass mark.
        task_ids: Of each row; so are `slates`.
        suffix_of: For a suffix row, the row that it branches from; -1 for a rollout. A suffix row
            is in that row's group, has no reward or reads, and counts its own tokens as sampled.
        state: The method's, as the step before left it.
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
    passed: Bool[np.ndarray, "B"] = np.zeros(0, bool)
    task_ids: tuple[str, ...] = ()
    slates: tuple[Slate, ...] = ()
    suffix_of: Int[np.ndarray, "B"] = np.zeros(0, np.int32)
    state: Any = None

    def reads_of(self, category: Category) -> Bool[np.ndarray, "B A"]:
        """Which slots hold a read of such a skill."""
        return np.asarray(self.reads.valid) & (self.read_category == CATEGORY_IDS[category])

    def names_read(self, row: int) -> list[str | None]:
        """The skills that a row read, in order; None for one that is not on its slate."""
        places = self.read_skill[row, np.asarray(self.reads.valid[row])].tolist()
        return [self.slates[row].names[place] if place >= 0 else None for place in places]

    def unlabelled(self) -> Batch:
        """With no trace of which skills are right: every listed one is merely relevant."""
        listed = self.read_skill >= 0
        return self._replace(
            reads=self.reads._replace(is_oracle=np.zeros_like(listed)),  # type: ignore[arg-type]
            read_category=np.where(listed, CATEGORY_IDS[Category.RELEVANT], self.read_category),
            slates=tuple(Slate.of(dict.fromkeys(s.names, Category.RELEVANT)) for s in self.slates),
        )

    def keeping(self, rows: Bool[np.ndarray, "B"]) -> Batch:
        """The same shapes, with every other row emptied. Empty rows cost the step nothing."""
        return self._replace(
            assistant_mask=self.assistant_mask & rows[:, None],
            rewards=np.where(rows, self.rewards, np.float32("nan")),
            reads=self.reads._replace(valid=self.reads.valid & rows[:, None]),
        )


def is_trainable(trajectory: Trajectory) -> bool:
    """Whether it ran properly, and each of its reads has name tokens that are that read's alone."""
    spans = [read.name_span or (0, 0) for read in trajectory.reads]
    names = [token for span in spans for token in range(*span)]
    named = all(start < end for start, end in spans)
    return trajectory.stop != Stop.BROKEN and named and len(set(names)) == len(names)


def sampled_tokens(trajectory: Trajectory) -> TokenRecord:
    if trajectory.tokens is None or not len(trajectory.tokens.prompt):
        raise UserError("Only trajectories that a local policy sampled can be trained on.")
    return trajectory.tokens


def make_batch(
    trajectories: Sequence[Trajectory], suffixes: Sequence[tuple[int, Suffix]] = ()
) -> Batch:
    """Pads trajectories, in any order. Those with one `group` and one prompt form a group.

    Each of `suffixes`, with the index of its trajectory, makes a further row after them.
    """
    sources = [-1] * len(trajectories) + [row for row, _ in suffixes]
    trajectories = [*trajectories, *(_branch(trajectories[row], each) for row, each in suffixes)]
    records = [sampled_tokens(trajectory) for trajectory in trajectories]
    keys = [(t.group, r.prompt.tobytes()) for t, r in zip(trajectories, records, strict=True)]
    prompts = {key: record.prompt for key, record in zip(keys, records, strict=True)}
    group_ids = {key: index for index, key in enumerate(prompts)}
    kept = [(row, t) for row, t in enumerate(trajectories) if is_trainable(t)]
    width = bucket(max(len(record.response) for record in records), least=64, per_octave=1)
    tokens, _ = pad_rows([record.response.tolist() for record in records], width)
    mask, log_probs = np.zeros(tokens.shape, bool), np.zeros(tokens.shape, np.float32)
    rewards = np.full(len(tokens), np.nan, np.float32)

    slots = (len(tokens), bucket(max(len(t.reads) for t in trajectories), least=8, per_octave=1))
    valid, spans = np.zeros(slots, bool), np.zeros((2, *slots, 2), np.int32)
    skill, category, turn = np.full((3, *slots), -1, np.int32)
    for row, trajectory in kept:
        record, names = records[row], trajectory.slate.names
        mask[row, : len(record.response)] = record.assistant_mask
        log_probs[row, : len(record.response)] = record.log_probs
        rewards[row] = np.nan if trajectory.score is None else trajectory.score
        for slot, read in enumerate(trajectory.reads):
            valid[row, slot], spans[:, row, slot] = True, np.array([read.call_span, read.name_span])
            skill[row, slot] = names.index(read.skill) if read.skill in names else -1
            category[row, slot], turn[row, slot] = CATEGORY_IDS[read.category], read.turn
    return Batch(
        prompts=tuple(prompts.values()),
        tokens=tokens,
        assistant_mask=mask,
        sampled_log_probs=log_probs,
        rewards=rewards,
        group_ids=np.array([group_ids[key] for key in keys], np.int32),
        reads=sk.Reads._make([valid, category == CATEGORY_IDS[Category.ORACLE], *spans]),
        read_skill=skill,
        read_category=category,
        read_turn=turn,
        passed=np.isfinite(rewards) & [bool(trajectory.passed) for trajectory in trajectories],
        task_ids=tuple(trajectory.task_id for trajectory in trajectories),
        slates=tuple(trajectory.slate for trajectory in trajectories),
        suffix_of=np.array(sources, np.int32),
    )


def _branch(trajectory: Trajectory, suffix: Suffix) -> Trajectory:
    record, (at, tokens) = sampled_tokens(trajectory), suffix
    if not (0 <= at <= len(record.response) and len(tokens)):
        raise UserError(f"A suffix needs tokens, and `at` from 0 to {len(record.response)}.")
    response = np.concatenate([record.response[:at], tokens]).astype(np.int32)
    unsampled = np.full(len(response), np.nan, np.float32)
    branched = TokenRecord(record.prompt, response, ((at, len(response)),), unsampled)
    return dataclasses.replace(trajectory, reads=(), score=None, tokens=branched)
