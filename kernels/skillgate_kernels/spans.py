"""From half-open spans to tokens, without a B x T x A array. Empty spans cover nothing."""

from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, UInt32

from skillgate_kernels.sharding import compiler_sharded

_WORD = 32  # Tokens in one word of a bit set.


def _lowest_bits(count: Int[Array, "B W"]) -> UInt32[Array, "B W"]:
    """Words with `count` low bits set, from none to all."""
    # XLA shifts by the full width to zero, so a full word needs no case of its own.
    return ~(~jnp.uint32(0) << jnp.clip(count, 0, _WORD).astype(jnp.uint32))


@partial(jax.jit, static_argnames="length")
@compiler_sharded
def span_mask(
    spans: Int[Array, "B A 2"], valid: Bool[Array, "B A"], length: int
) -> Bool[Array, "B T"]:
    """Marks the tokens that lie in any valid span. Spans may overlap."""
    # Joining spans as bit sets makes each slot cost T / 32 operations.
    word_starts = jnp.arange(0, length, _WORD)[None]

    def add_slot(words: Array, span: Array) -> tuple[Array, None]:
        start, end = span[:, :1] - word_starts, span[:, 1:] - word_starts
        return words | (_lowest_bits(end) & ~_lowest_bits(start)), None

    slots = jnp.where(valid[..., None], spans, 0).swapaxes(0, 1)
    words, _ = jax.lax.scan(add_slot, jnp.zeros((len(spans), word_starts.size), jnp.uint32), slots)
    bits = words[..., None] >> jnp.arange(_WORD, dtype=jnp.uint32)[None, None]
    return (bits & 1).astype(bool).reshape(len(spans), word_starts.size * _WORD)[:, :length]


@partial(jax.jit, static_argnames="length")
@compiler_sharded
def spread_over_spans(
    values: Float[Array, "B A"], spans: Int[Array, "B A 2"], valid: Bool[Array, "B A"], length: int
) -> Float[Array, "B T"]:
    """Puts each valid span's value on its tokens and 0 elsewhere. Overlaps add up.

    Beyond clearing the result, the work grows with the longest span and not with T, which suits
    skill names. The result is a constant to `grad`.
    """
    values = jax.lax.stop_gradient(jnp.where(valid, values, 0.0))
    start, end = jnp.unstack(jnp.clip(jnp.where(valid[..., None], spans, 0), 0, length), axis=-1)
    add_to_rows = jax.vmap(lambda row, at, value: row.at[at].add(value, mode="drop"))

    def add_offset(offset: Array, tokens: Array) -> Array:
        return add_to_rows(tokens, jnp.where(start + offset < end, start + offset, length), values)

    # Two calls would share one array of constant zeros, and each would then have to copy it.
    empty = jnp.broadcast_to(0 * jnp.abs(values).sum(axis=1, keepdims=True), (len(spans), length))
    return jax.lax.fori_loop(0, jnp.max(end - start, initial=0), add_offset, empty)
