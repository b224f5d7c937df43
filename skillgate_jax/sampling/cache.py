"""Each rollout's own past, which follows the prompt that it shares and is written in place."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int, Shaped

from skillgate_jax.models.state import Memory, Segment, State


class Cache(NamedTuple):
    """One segment with room to grow, and the memory after its tokens."""

    segment: Segment
    memory: Memory | None

    @property
    def by_layer(self) -> bool:
        return isinstance(self.segment.keys, list)

    @property
    def capacity(self) -> int:
        """How many tokens each row has room for."""
        return jax.tree.leaves(self.segment.keys)[0].shape[-2]

    def extended(self, chunk: Segment, memory: Memory | None) -> "Cache":
        """With a chunk after each row's tokens, and the memory that follows it.

        Padding lands past a row's length, where it is never read and is overwritten later.
        """
        keys, values, lengths = self.segment
        write = _write_layers if self.by_layer else _write_rows
        keys, values = write(keys, chunk.keys, lengths[0]), write(values, chunk.values, lengths[0])
        return Cache(Segment(keys, values, lengths + chunk.lengths), memory)


@functools.partial(jax.jit, static_argnames=("rows", "by_layer"))
def open_rows(prompts: list[State], rows: int, by_layer: bool) -> tuple[Segment, Cache]:
    """Joins prefilled prompts, and makes the empty cache that `rows` rollouts will fill."""
    segments, memories = zip(*prompts, strict=True)
    [shared] = jax.tree.map(lambda *parts: jnp.concatenate(parts, axis=1), *segments)
    memory = jax.tree.map(lambda *parts: jnp.concatenate(parts, axis=2), *memories)
    layers, _, heads, _, width = shared.keys.shape
    empty = jnp.zeros((layers, rows, heads, 0, width), shared.keys.dtype)
    own = Segment(empty, empty, jnp.zeros((layers, rows), jnp.int32))
    if by_layer:
        shared, own = (s._replace(keys=list(s.keys), values=list(s.values)) for s in (shared, own))
    return shared, Cache(own, None if memory is None else memory.forked(rows))


def grow(cache: Cache, capacity: int) -> Cache:
    """Makes room for `capacity` tokens in each row."""
    keys, values, lengths = cache.segment
    keys, values = jax.tree.map(lambda x: _padded(x, capacity), (keys, values))
    return Cache(Segment(keys, values, lengths), cache.memory)


@functools.partial(jax.jit, static_argnums=1)
def _padded(x: Shaped[Array, "*batch T D"], capacity: int) -> Array:
    return jnp.pad(x, [(0, 0)] * (x.ndim - 2) + [(0, capacity - x.shape[-2]), (0, 0)])


def _write_rows(stack: Array, new: Shaped[Array, "L B H T D"], starts: Int[Array, "B"]) -> Array:
    def write_row(row: Array, stack: Array) -> Array:
        update = jax.lax.dynamic_slice_in_dim(new, row, 1, axis=1)
        return jax.lax.dynamic_update_slice(stack, update, (0, row, 0, starts[row], 0))

    return jax.lax.fori_loop(0, len(starts), write_row, stack)


def _write_layers(
    layers: list[Array], new: Shaped[Array, "L B H T D"], starts: Int[Array, "B"]
) -> list[Array]:
    """One scatter a layer. It indexes a flat view, because XLA would transpose any other."""
    _, rows, heads, length, width = new.shape
    firsts = jnp.arange(rows * heads).reshape(rows, heads) * layers[0].shape[2] + starts[:, None]
    places = firsts[..., None] + jnp.arange(length)[None, None]
    return [
        old.reshape(-1, width).at[places].set(update, unique_indices=True).reshape(old.shape)
        for old, update in zip(layers, new, strict=True)
    ]
