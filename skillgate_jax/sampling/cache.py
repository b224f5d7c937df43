"""The past of a batch of rollouts: the prompts that they share, and each one's own tokens."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.sharding import Mesh
from jaxtyping import Array, Int, Shaped

from skillgate_jax.models.sharding import HEADS, ROWS, WHOLE, constrain, on_shards, split
from skillgate_jax.models.state import Memory, Segment, State


class Cache(NamedTuple):
    """One segment with room to grow, which is written in place, and the memory after its tokens."""

    segment: Segment
    memory: Memory | None

    @property
    def by_layer(self) -> bool:
        return isinstance(self.segment.keys, list)

    def extended(self, chunk: Segment, memory: Memory | None, mesh: Mesh | None) -> Cache:
        """With a chunk after each row's tokens, and the memory that follows it.

        Padding lands past a row's length, where it is never read and is overwritten later.
        """
        keys, values, lengths = self.segment
        stacked = split(mesh, chunk.keys.shape, WHOLE, ROWS, HEADS)
        stored = jax.P(*stacked[self.by_layer :])
        write = _write_layers if self.by_layer else _write_rows
        write = on_shards(write, mesh, (stored, stacked, jax.P(stacked[1])), stored)
        keys, values = write(keys, chunk.keys, lengths[0]), write(values, chunk.values, lengths[0])
        return _placed(Cache(Segment(keys, values, lengths + chunk.lengths), memory), mesh)


def capacity(segment: Segment) -> int:
    """How many tokens each row has room for."""
    return jax.tree.leaves(segment.keys)[0].shape[-2]


@functools.partial(jax.jit, static_argnums=(1, 2, 3, 4))
def blank(
    like: State, prompts: int, rows: int, by_layer: bool, mesh: Mesh | None
) -> tuple[Segment, Cache]:
    """Places for prompts and for their rollouts, with no room yet, for states `like` this one."""

    def empty[Past: (Segment, Cache)](past: Past, count: int) -> Past:
        return _placed(
            _by_row(lambda axis, x: jnp.zeros(_with(x.shape, axis, count), x.dtype), past), mesh
        )

    keys, values, lengths = like.segments[0]
    segment = Segment(keys[..., :0, :], values[..., :0, :], lengths)
    segment = _in_lists(segment) if by_layer else segment
    return empty(segment, prompts), empty(Cache(segment, like.memory), rows)


@functools.partial(jax.jit, static_argnums=(1, 2))
def resized(segment: Segment, room: int, mesh: Mesh | None) -> Segment:
    """With room for this many tokens in each row, which may be fewer."""

    def resize(x: Array) -> Array:
        edges = [(0, 0, 0)] * (x.ndim - 2) + [(0, room - x.shape[-2], 0), (0, 0, 0)]
        return jax.lax.pad(x, jnp.zeros((), x.dtype), edges)

    keys, values = jax.tree.map(resize, segment[:2])
    return _placed(Segment(keys, values, segment.lengths), mesh)


@functools.partial(jax.jit, static_argnames="mesh", donate_argnames=("shared", "memory"))
def with_prompts(
    shared: Segment,
    memory: Memory | None,
    prefilled: State,
    slots: Int[Array, "N"],
    mesh: Mesh | None,
) -> tuple[Segment, Memory | None]:
    """Puts prompts in their slots, and gives each slot's rollouts its prompt's memory."""
    new = prefilled.segments[0]
    new = _in_lists(new) if isinstance(shared.keys, list) else new
    shared = _by_row(functools.partial(_copy_runs, slots), shared, new)
    if memory is not None and prefilled.memory is not None:
        members = memory.tail.shape[-3] // shared.lengths.shape[-1]
        forked = prefilled.memory.forked(len(slots) * members)
        memory = _by_row(functools.partial(_copy_runs, slots), memory, forked)
    return _placed(shared, mesh), _placed(memory, mesh)


@jax.jit
def taken(shared: Segment, own: Cache, rows: Int[Array, "K"]) -> tuple[Segment, Cache]:
    """A copy of a few rollouts, each with its own prompt, to run without the others."""

    def take(indices: Array, axis: int, x: Array) -> Array:
        parts = [jax.lax.dynamic_slice_in_dim(x, index, 1, x.ndim + axis) for index in indices]
        return jnp.concatenate(parts, axis)

    slots = rows // (own.segment.lengths.shape[-1] // shared.lengths.shape[-1])
    return _by_row(functools.partial(take, slots), shared), _by_row(
        functools.partial(take, rows), own
    )


@functools.partial(jax.jit, donate_argnames="own")
def put_back(own: Cache, few: Cache, rows: Int[Array, "K"]) -> Cache:
    return _by_row(functools.partial(_copy_runs, rows), own, few)


def _copy_runs(places: Int[Array, "K"], axis: int, target: Array, source: Array) -> Array:
    """Splits the source's rows into K equal runs, and writes each as the target's run `place`."""
    for place, run in zip(places, jnp.split(source, len(places), axis), strict=True):
        start = _with((0,) * target.ndim, axis, place * run.shape[axis])
        target = jax.lax.dynamic_update_slice(target, run, start)
    return target


_ROW_AXES = {Segment: Segment(-4, -4, -1), Memory: Memory(-4, -3)}  # type: ignore[arg-type]


def _by_row[Rows: Segment | Memory | Cache | None](
    function: Callable[..., Array], past: Rows, *others: Rows
) -> Rows:
    """Maps `function(the axis of rows, *arrays)`."""

    def over_part(part: Segment | Memory, *rest: Segment | Memory) -> Segment | Memory:
        return jax.tree.map(
            lambda axis, *layers: jax.tree.map(functools.partial(function, axis), *layers),
            *(_ROW_AXES[type(part)], part, *rest),
        )

    return jax.tree.map(over_part, past, *others, is_leaf=lambda x: type(x) in _ROW_AXES)


def _placed[Rows: Segment | Memory | Cache | None](past: Rows, mesh: Mesh | None) -> Rows:
    def place(axis: int, x: Array) -> Array:
        heads = HEADS if axis == -4 else WHOLE
        return constrain(x, mesh, *[WHOLE] * (x.ndim + axis), ROWS, heads)

    return _by_row(place, past)


def _with(shape: tuple, axis: int, size: int | Array) -> tuple:
    return (*shape[:axis], size, *shape[axis:][1:])


def _in_lists(segment: Segment) -> Segment:
    return segment._replace(keys=list(segment.keys), values=list(segment.values))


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
