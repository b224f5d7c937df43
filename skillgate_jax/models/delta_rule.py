"""The gated delta rule (Yang et al., arXiv 2412.06464), a token or a chunk at a time.

Each head has a matrix S. A token with key k, value v, decay a and strength b does
S <- a S, then S <- S + b k (v - k S)^T, and outputs q S. With a = 1 and b = 0 it changes nothing,
which is how padding is expressed. All of it is in float32.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

CHUNK = 64
# A backward pass keeps one matrix for this many tokens, and computes those in between again.
SPAN = 4096


class Tokens(NamedTuple):
    """The rule's inputs. Queries and keys come unnormalised, and may serve several heads each."""

    queries: Float[Array, "B T key_heads K"]
    keys: Float[Array, "B T key_heads K"]
    values: Float[Array, "B T H V"]
    log_decays: Float[Array, "B T H"]
    strengths: Float[Array, "B T H"]


def delta_rule(
    matrix: Float[Array, "B H K V"], tokens: Tokens
) -> tuple[Float[Array, "B H K V"], Float[Array, "B T H V"]]:
    """The matrix after the tokens, and their outputs in the type of the values."""
    rows, length, heads, _ = tokens.values.shape
    if length == 1:
        return _one_token(matrix, tokens)
    chunk = min(CHUNK, length)
    spans = -(-length // SPAN)
    chunks = -(-length // (spans * chunk))

    def split(x: Array) -> Array:
        padding = [(0, 0), (0, spans * chunks * chunk - length)] + [(0, 0)] * (x.ndim - 2)
        x = jnp.pad(x, padding).reshape(rows, spans, chunks, chunk, *x.shape[2:])
        return jnp.moveaxis(x, 0, 2).swapaxes(3, 4)  # [spans, chunks, B, H, chunk, ...]

    span = jax.checkpoint(_span, prevent_cse=False) if spans > 1 else _span
    matrix, outputs = lax.scan(span, matrix, jax.tree.map(split, tokens))
    outputs = jnp.moveaxis(outputs.swapaxes(3, 4), 2, 0)
    return matrix, outputs.reshape(rows, spans * chunks * chunk, heads, -1)[:, :length]


def _one_token(matrix: Array, tokens: Tokens) -> tuple[Array, Array]:
    q, k, v, log_decay, strength = (x[:, 0] for x in _prepared(tokens))
    matrix *= jnp.exp(log_decay)[..., None, None]
    written = strength[..., None] * (v - (k[..., None] * matrix).sum(-2))
    matrix += k[..., None] * written[..., None, :]
    return matrix, (q[..., None] * matrix).sum(-2)[:, None].astype(tokens.values.dtype)


def _span(matrix: Array, tokens: Tokens) -> tuple[Array, Array]:
    """Runs chunks laid out [chunks, B, H, chunk, ...]. Only two products a chunk are sequential."""
    q, k, v, log_decays, strengths = _prepared(tokens)
    total = log_decays.cumsum(-1)[..., None]
    since_start, until_end = jnp.exp(total), jnp.exp(total[..., -1:, :] - total)
    causal = jnp.tri(total.shape[-2], dtype=bool)[None, None, None]
    between = jnp.exp(jnp.where(causal, total - total.mT, -jnp.inf))

    # What a token writes depends on the earlier writes of its chunk. Solving for that leaves
    # written = fresh - recalled @ (the matrix at the chunk's start).
    undone = _unit_lower_inverse(strengths[..., None] * (k @ k.mT) * between)
    solved = undone @ (strengths[..., None] * jnp.concatenate([v, k * since_start], axis=-1))
    fresh, recalled = jnp.split(solved, [v.shape[-1]], axis=-1)

    def write(matrix: Array, chunk: tuple) -> tuple[Array, tuple]:
        fresh, recalled, keys, decay = chunk
        written = fresh - recalled @ matrix
        return decay * matrix + keys.mT @ written, (matrix, written)

    chunks = (fresh, recalled, k * until_end, since_start[..., -1:, :])
    matrix, (starts, written) = lax.scan(write, matrix, chunks)
    outputs = (q * since_start) @ starts + ((q @ k.mT) * between) @ written
    return matrix, outputs.astype(tokens.values.dtype)


@jax.custom_jvp
def _unit_lower_inverse(matrices: Array) -> Array:
    """The inverse of 1 + the part below the diagonal, from diagonal blocks that double in size.

    JAX's own triangular solve can wait forever for threads on a CPU with few cores.
    """
    size = matrices.shape[-1]
    row, column = jnp.indices((size, size)).reshape(2, *[1] * (matrices.ndim - 2), size, size)
    inverse = jnp.broadcast_to(row == column, matrices.shape).astype(matrices.dtype)
    for level in range((size - 1).bit_length()):
        joining = jnp.where((row > column) & ((row ^ column) >> level == 1), matrices, 0)
        inverse -= _between(inverse, joining) if level else joining
    return inverse


@_unit_lower_inverse.defjvp
def _unit_lower_inverse_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    inverse = _unit_lower_inverse(*primals)
    return inverse, -_between(inverse, jnp.tril(tangents[0], -1))


def _between(outer: Array, inner: Array) -> Array:
    return jnp.matmul(jnp.matmul(outer, inner, precision="highest"), outer, precision="highest")


def _prepared(tokens: Tokens) -> Tokens:
    """In float32, with a unit key and a scaled unit query for each head. Heads are on axis 2."""
    q, k, v, log_decays, strengths = (x.astype(jnp.float32) for x in tokens)

    def unit(x: Array) -> Array:
        x *= lax.rsqrt(jnp.square(x).sum(-1, keepdims=True) + 1e-6)
        return jnp.repeat(x, v.shape[2] // x.shape[2], axis=2)

    return Tokens(unit(q) * q.shape[-1] ** -0.5, unit(k), v, log_decays, strengths)
