"""What a decoder remembers of the tokens that it has seen.

A part of N rows serves a batch of any multiple of N: each of its rows is shared by that many
consecutive rows of the batch. So forking a prompt copies no keys or values.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float, Int


class Segment(NamedTuple):
    """Keys and values of a run of tokens, for all attention layers or, inside one, for that one.

    Each is an array [*layers, N, H, T, D], or a list of the layers' arrays (see `stacks`).
    """

    keys: Any
    values: Any
    lengths: Int[Array, "*layers N"]


class Memory(NamedTuple):
    """All that DeltaNet layers keep: their recurrent matrices and their convolutions' last inputs.

    Inside the decoder's scan, the two leading axes (block, and layer in the block) are sliced off.
    """

    matrix: Float[Array, "*layers N H K V"]
    tail: Float[Array, "*layers N W C"]

    def forked(self, rows: int) -> Memory:
        """With a copy for each of `rows` rows, which is about to write to it."""
        copies = rows // self.tail.shape[-3]
        return Memory(jnp.repeat(self.matrix, copies, -4), jnp.repeat(self.tail, copies, -3))


class State(NamedTuple):
    """The past of a batch. Each call of the decoder adds a segment and replaces the memory."""

    segments: tuple[Segment, ...] = ()
    memory: Memory | None = None

    def positions(self, rows: int) -> Int[Array, "B"]:
        """How many tokens each of `rows` rows has behind it."""
        lengths = (segment.lengths[0] for segment in self.segments)
        return sum((jnp.repeat(n, rows // len(n)) for n in lengths), jnp.zeros(rows, jnp.int32))
