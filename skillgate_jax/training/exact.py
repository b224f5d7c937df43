"""Rules that score the right choice directly, where the paper's selector waits to sample it."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

import skillgate_kernels as sk
from skillgate_jax.agent.calls import CLOSE_THOUGHT
from skillgate_jax.agent.chat import Chat
from skillgate_jax.agent.preferences import read_call, up_to_file
from skillgate_jax.agent.trajectory import Trajectory
from skillgate_jax.tasks.workspace import SKILLS_ROOT
from skillgate_jax.training.batch import Batch, Suffix, is_trainable, sampled_tokens
from skillgate_jax.training.rules import skillgate

DECLINE = "No skill applies."


def exact(batch: Batch) -> sk.Credit:
    """Raises each suffix's log-probability, and keeps SkillGate's penalty on reads after the first.

    The softmax is over the whole vocabulary, so what leaks to names off the slate is a loss.
    """
    return _with_suffixes(batch, _extra_reads(batch))


def abstain(batch: Batch) -> sk.Credit:
    """`exact`, with a penalty on beginning a read where no skill applies."""
    return _with_suffixes(batch, _extra_reads(batch) + _needless_reads(batch))


def oracle_name(trajectory: Trajectory, chat: Chat) -> list[Suffix]:
    """At the first read, the oracle's name and the slash that ends it."""
    if not (trajectory.reads and trajectory.slate.oracles and is_trainable(trajectory)):
        return []
    read, record = trajectory.reads[0], sampled_tokens(trajectory)
    assert read.name_span is not None
    at, turn_start = read.name_span[0], record.turn_spans[read.turn][0]
    # The name's first token may begin before it, as in "/csv".
    before = chat.decode(record.response[turn_start:at].tolist()).text
    lead = trajectory.turns[read.turn][len(before) : read.name_chars[0]]
    from_name_on = read_call(_oracle(trajectory), chat).partition(f"{SKILLS_ROOT}/")[2]
    return [Suffix(at, up_to_file(lead + from_name_on, chat))]


def right_decision(trajectory: Trajectory, chat: Chat) -> list[Suffix]:
    """Where the rollout decided whether to read: a read of the oracle, or else `DECLINE`."""
    at = _decision(trajectory, chat) if is_trainable(trajectory) else None
    if at is None:
        return []
    if trajectory.needs_no_skill:
        return [Suffix(at, declining(chat, graded=trajectory.score is not None))]
    if trajectory.slate.oracles and not _begins_a_read(trajectory, at):
        return [Suffix(at, up_to_file(read_call(_oracle(trajectory), chat), chat))]
    response = sampled_tokens(trajectory).response
    names = oracle_name(trajectory, chat)
    return [Suffix(at, [*response[at : name.at].tolist(), *name.tokens]) for name in names]


def declining(chat: Chat, *, graded: bool) -> list[int]:
    """The ids of `DECLINE`. A graded task must still be done, so its turn is left to go on."""
    return chat.encode(DECLINE) + [chat.end_of_turn] * (not graded)


def _begins_a_read(trajectory: Trajectory, at: int) -> bool:
    return any(read.call_span and read.call_span[0] == at for read in trajectory.reads)


def _oracle(trajectory: Trajectory) -> str:
    """Of several, the first that it read."""
    oracles = trajectory.slate.oracles
    return next((read.skill for read in trajectory.reads if read.skill in oracles), oracles[0])


def _decision(trajectory: Trajectory, chat: Chat) -> int | None:
    """Where it declined, or else began its first read, or else first spoke after a thought."""
    record = sampled_tokens(trajectory)
    if not record.turn_spans:
        return None
    (start, end), text = record.turn_spans[0], trajectory.turns[0]
    speech = text.partition(CLOSE_THOUGHT)[2].lstrip() if CLOSE_THOUGHT in text else text
    if trajectory.reads and DECLINE not in speech:
        return (trajectory.reads[0].call_span or (None,))[0]
    if chat.template.opens_thought and CLOSE_THOUGHT not in text:
        return None
    at = len(text) - len(speech) + max(0, speech.find(DECLINE))
    return start + chat.decode(record.response[start:end].tolist()).tokens_over((at, at + 1))[0]


def _extra_reads(batch: Batch) -> Float[Array, "B T"]:
    reads = batch.reads
    advantages = sk.selector_advantages(sk.clean_oracle(reads), reads.valid, batch.group_ids)
    extra = np.asarray(reads.valid) & (np.cumsum(reads.valid, axis=1) > 1)
    return sk.spread_over_spans(advantages, reads.name_span, extra, batch.tokens.shape[1])


def _needless_reads(batch: Batch) -> Float[Array, "B T"]:
    """On a call's tokens before the name: 0 for reading and 1 for not, centred in the group."""
    reads, valid = batch.reads, np.asarray(batch.reads.valid)
    unlisted = np.array([not slate.oracles for slate in batch.slates])
    # A rollout without an oracle has a suffix only if it is known to need no skill.
    judged = (unlisted & np.isin(np.arange(len(valid)), batch.suffix_of))[:, None]
    advantages = sk.selector_advantages(~valid.any(axis=1, keepdims=True), judged, batch.group_ids)
    openings = np.stack([reads.call_span[..., 0], reads.name_span[..., 0]], axis=-1)
    return advantages * sk.span_mask(openings, valid, batch.tokens.shape[1])


def _with_suffixes(batch: Batch, penalties: Float[Array, "B T"]) -> sk.Credit:
    """SkillGate's task channel. The selector's weight, N, is shared equally among its tokens."""
    is_suffix = batch.suffix_of >= 0
    credit = skillgate(batch.keeping(~is_suffix))
    advantages = penalties + (batch.assistant_mask & is_suffix[:, None])
    return credit._replace(
        selector_weight=sk.task_weights(advantages != 0, credit.token_count),
        selector_advantage=advantages,
        assistant_mask=jnp.asarray(batch.assistant_mask),
    )
