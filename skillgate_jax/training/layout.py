"""Arranges a batch so that the step runs each prompt once, and each distinct response once.

The step takes C passes. In each, N prompts run side by side, and then their responses in up to M
micro-batches of R rows. A response's row begins with the last token of its prompt, whose output
scores the first sampled token.
"""

from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float, Int

from skillgate_jax.models.buckets import pad_rows, prompt_bucket, response_bucket
from skillgate_jax.training.batch import Batch


class MicroBatches(NamedTuple):
    """Distinct responses, and the K trajectories of a pass that look up their scores in them.

    Attributes:
        tokens: The model's input.
        lengths: Of each row; 0 for an empty one.
        positions: The columns whose output scores a sampled token, moved to the front.
        next_tokens: Those sampled tokens.
        counts: How many of them each row has.
        sampled_log_probs: The sampler's scores of them.
        row_of: For each trajectory, the row that holds its response.
        targets: The loss's inputs at those columns; zero for a trajectory that is not in this
            micro-batch.
    """

    tokens: Int[Array, "C M R S"]
    lengths: Int[Array, "C M R"]
    positions: Int[Array, "C M R S"]
    next_tokens: Int[Array, "C M R S"]
    counts: Int[Array, "C M R"]
    sampled_log_probs: Float[Array, "C M R S"]
    row_of: Int[Array, "C M K"]
    targets: Any


class Passes(NamedTuple):
    """Prompts without their last token, and how many of each pass's micro-batches hold anything."""

    prompts: Int[Array, "C N P"]
    prompt_lengths: Int[Array, "C N"]
    micro_batch_count: Int[Array, "C"]


def lay_out(
    batch: Batch, targets: Any, *, devices: int, micro_batch_tokens: int
) -> tuple[Passes, MicroBatches]:
    """Lays out a batch and its loss's targets, a pytree of arrays shaped [], [B] or [B, T]."""
    columns = [np.flatnonzero(mask) for mask in batch.assistant_mask]
    groups = [np.flatnonzero(batch.group_ids == group) for group in range(len(batch.prompts))]
    members = max(map(len, groups))
    prompt_width = prompt_bucket(max(map(len, batch.prompts)) - 1)
    width = response_bucket(max(int(trained.max(initial=0)) + 1 for trained in columns))

    micro_batches = min(members, _ceil(members * width, micro_batch_tokens))
    rows = _ceil(members, micro_batches)
    fitting = max(1, micro_batch_tokens // (prompt_width + members * width))
    passes = _ceil(len(groups), devices * fitting)
    side_by_side = devices * _ceil(len(groups), devices * passes)

    # Indices into the batch, with -1 for nothing.
    row_source = np.full((passes, micro_batches, side_by_side * rows), -1)
    member_source = np.full((passes, micro_batches, side_by_side * members), -1)
    row_of = np.zeros(member_source.shape, np.int32)
    for index, group in enumerate(groups):
        pass_, side = divmod(index, side_by_side)
        distinct: dict[tuple[bytes, bytes], int] = {}
        for slot, source in enumerate(group, start=side * members):
            if len(trained := columns[source]):
                key = (batch.tokens[source, : trained[-1] + 1].tobytes(), trained.tobytes())
                micro, row = divmod(distinct.setdefault(key, len(distinct)), rows)
                row_source[pass_, micro, side * rows + row] = source
                member_source[pass_, micro, slot] = source
                row_of[pass_, micro, slot] = side * rows + row

    prefixes = [prompt[:-1] for prompt in batch.prompts]
    prefixes += [prefixes[0][:0]] * (passes * side_by_side - len(groups))
    prompts, prompt_lengths = pad_rows(prefixes, prompt_width)
    by_pass = prompts.reshape(passes, side_by_side, -1), prompt_lengths.reshape(passes, -1)
    return (
        Passes._make([*by_pass, (row_source >= 0).any(-1).sum(-1, dtype=np.int32)]),
        _fill(batch, targets, columns, width, row_source, member_source, row_of),
    )


def _fill(
    batch: Batch,
    targets: Any,
    columns: list[np.ndarray],
    width: int,
    row_source: np.ndarray,
    member_source: np.ndarray,
    row_of: np.ndarray,
) -> MicroBatches:
    positions, counts = pad_rows(columns, width)
    responses = zip(batch.group_ids, batch.tokens, positions.max(-1), strict=True)
    inputs = [np.append(batch.prompts[group][-1], tokens[:end]) for group, tokens, end in responses]

    def at_sampled(array: np.ndarray) -> np.ndarray:
        taken = np.take_along_axis(array, positions, axis=1)
        return np.where(np.arange(width) < counts[:, None], taken, array.dtype.type(0))

    def pick(array: np.ndarray, source: np.ndarray) -> np.ndarray:
        return np.concatenate([array, np.zeros_like(array[:1])])[source]

    def place_target(target: Any) -> np.ndarray:
        array = np.asarray(target)
        if array.shape not in ((), batch.tokens.shape[:1], batch.tokens.shape):
            raise ValueError(f"A target has the shape {array.shape}; it must be [], [B] or [B, T].")
        if array.ndim == 0:
            return np.broadcast_to(array, row_of.shape[:2])
        return pick(at_sampled(array) if array.ndim == 2 else array, member_source)

    by_row = (
        *pad_rows(inputs, width),
        positions,
        at_sampled(batch.tokens),
        counts,
        at_sampled(batch.sampled_log_probs),
    )
    rows = [pick(array, row_source) for array in by_row]
    return MicroBatches._make([*rows, row_of, jax.tree.map(place_target, targets)])


def _ceil(count: int, size: int) -> int:
    return -(-count // size)
