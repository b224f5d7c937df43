"""Attention over one set of keys, a block at a time, so that memory is linear in length.

A row's queries all see its first `lengths` keys. Without lengths, attention is causal: the queries
are those of the keys' own tokens, in order, with equally many for each. Blocks of keys that no
query of a block sees are skipped.
"""

from collections.abc import Callable

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from skillgate_jax.models.precision import contract, on_cpu, transposed

# Finite, so that a query which sees nothing gets a weight of zero and not NaN.
HIDDEN = -1e30
# Queries in a block, and scores in a block: enough to share among a CPU's cores or fill an
# accelerator.
CPU_BLOCK = (768, 1_200_000)
ACCELERATOR_BLOCK = (4096, 2**27)
MIN_KEY_BLOCK = 128


def forward(
    queries: Float[Array, "N H Q D"],
    keys: Array,
    values: Array,
    lengths: Int[Array, "N"] | None,
    dtype: str,
) -> tuple[Float[Array, "N H Q D"], Float[Array, "N H Q"]]:
    """Returns the attention's output and the log-sum-exp of its scores."""
    visible = _visible(queries, keys, lengths)
    query_block, key_block = _block_sizes(queries, keys, causal=lengths is None)
    keys, values = padded(keys, 2, key_block), padded(values, 2, key_block)

    def attend(block: tuple[Array, Array]) -> tuple[Array, Array]:
        q, seen = block

        def add_keys(start: Array | int, carry: tuple) -> tuple:
            output, top, total = carry
            k, v = (lax.dynamic_slice_in_dim(x, start, key_block, 2) for x in (keys, values))
            mask = (start + jnp.arange(key_block))[None, None, None, :] < seen[:, None, :, None]
            scores = jnp.where(mask, contract("nhqd,nhkd->nhqk", q, k, dtype), HIDDEN)
            new_top = jnp.maximum(top, scores.max(-1))
            weights, decay = jnp.exp(scores - new_top[..., None]), jnp.exp(top - new_top)
            output = output * decay[..., None] + contract("nhqk,nhkd->nhqd", weights, v, dtype)
            return output, new_top, total * decay + weights.sum(-1)

        zeros = jnp.zeros(q.shape[:3])
        empty = (jnp.zeros(q.shape), zeros + HIDDEN, zeros)
        output, top, total = _over_keys(add_keys, empty, seen, keys.shape[2], key_block)
        return output / total[..., None], top + jnp.log(total)

    blocks = (_split(queries, 2, query_block), _split(visible, 1, query_block))
    output, lse = lax.map(attend, blocks)
    return _join(output, queries.shape[2]), _join(lse, queries.shape[2])


def backward(
    queries: Float[Array, "N H Q D"],
    keys: Float[Array, "N H K D"],
    values: Float[Array, "N H K D"],
    lengths: Int[Array, "N"] | None,
    output: Float[Array, "N H Q D"],
    lse: Float[Array, "N H Q"],
    d_output: Float[Array, "N H Q D"],
    dtype: str,
) -> tuple[Array, Array, Array]:
    """Gradients of queries, keys and values.

    `output` and `lse` may come from a softmax over more keys than these. The result is then the
    exact share of these keys in that softmax's gradient.
    """
    visible = _visible(queries, keys, lengths)
    query_block, key_block = _block_sizes(queries, keys, causal=lengths is None)
    key_count = keys.shape[2]
    keys, values = padded(keys, 2, key_block), padded(values, 2, key_block)

    def pull_back(sums: tuple[Array, Array], block: tuple[Array, ...]) -> tuple[tuple, Array]:
        q, do, log_total, mean, seen = block

        # Scores are laid out keys first, so that no product has to transpose them.
        def add_keys(start: Array | int, carry: tuple) -> tuple:
            dq, dk, dv = carry
            k, v = (lax.dynamic_slice_in_dim(x, start, key_block, 2) for x in (keys, values))
            mask = (start + jnp.arange(key_block))[None, None, :, None] < seen[:, None, None, :]
            scores = jnp.where(mask, contract("nhkd,nhqd->nhkq", k, q, dtype), HIDDEN)
            weights = jnp.exp(scores - log_total[:, :, None])
            d_scores = weights * (contract("nhkd,nhqd->nhkq", v, do, dtype) - mean[:, :, None])
            return (
                dq + contract("nhdk,nhkq->nhdq", transposed(k, dtype), d_scores, dtype),
                _add_at(dk, contract("nhkq,nhqd->nhkd", d_scores, q, dtype), start),
                _add_at(dv, contract("nhkq,nhqd->nhkd", weights, do, dtype), start),
            )

        empty = (jnp.zeros(q.shape).swapaxes(2, 3), *sums)
        dq, dk, dv = _over_keys(add_keys, empty, seen, keys.shape[2], key_block)
        return (dk, dv), transposed(dq)

    mean = (output.astype(jnp.float32) * d_output).sum(-1)
    blocks = [_split(x, 2, query_block) for x in (queries, d_output, lse, mean)]
    sums = (jnp.zeros(keys.shape), jnp.zeros(values.shape))
    (dk, dv), dq = lax.scan(pull_back, sums, (*blocks, _split(visible, 1, query_block)))
    return _join(dq, queries.shape[2]), dk[:, :, :key_count], dv[:, :, :key_count]


def _visible(queries: Array, keys: Array, lengths: Array | None) -> Int[Array, "N Q"]:
    """How many of the first keys each query sees."""
    rows, _, count, _ = queries.shape
    if lengths is None:
        return jnp.broadcast_to(jnp.arange(count) // (count // keys.shape[2]) + 1, (rows, count))
    return jnp.broadcast_to(lengths[:, None], (rows, count))


def _block_sizes(queries: Array, keys: Array, *, causal: bool) -> tuple[int, int]:
    most_queries, most_scores = CPU_BLOCK if on_cpu() else ACCELERATOR_BLOCK
    rows, heads, count, _ = queries.shape
    query_block = _even_block(count, most_queries)
    most_keys = most_scores // (rows * heads * query_block)
    if causal:  # Wider blocks would reach far past the diagonal.
        most_keys = min(most_keys, -(-query_block * keys.shape[2] // count))
    return query_block, _even_block(keys.shape[2], max(MIN_KEY_BLOCK, most_keys))


def _even_block(size: int, most: int) -> int:
    return -(-size // -(-size // most))


def _over_keys[Carry](
    step: Callable[[Array | int, Carry], Carry], carry: Carry, seen: Array, keys: int, block: int
) -> Carry:
    if keys == block:
        return step(0, carry)
    blocks = jnp.maximum(1, -(-seen.max() // block))
    return lax.fori_loop(0, blocks, lambda index, carry: step(index * block, carry), carry)


def _add_at(total: Array, block: Array, start: Array | int) -> Array:
    before = lax.dynamic_slice_in_dim(total, start, block.shape[2], 2)
    return lax.dynamic_update_slice_in_dim(total, before + block, start, 2)


def padded(x: Array, axis: int, block: int) -> Array:
    return jnp.pad(x, [(0, -size % block * (i == axis)) for i, size in enumerate(x.shape)])


def _split(x: Array, axis: int, block: int) -> Array:
    blocks = padded(x, axis, block).reshape(*x.shape[:axis], -1, block, *x.shape[axis + 1 :])
    return jnp.moveaxis(blocks, axis, 0)


def _join(blocks: Array, size: int) -> Array:
    x = jnp.moveaxis(blocks, 0, 2)
    return x.reshape(*x.shape[:2], -1, *x.shape[4:])[:, :, :size]
