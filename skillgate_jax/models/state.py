"""What a decoder remembers of the tokens that it has seen."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Int, Shaped


class Segment(NamedTuple):
    """Keys and values of a run of tokens, for all layers or, inside a layer, for that one.

    A segment of N rows serves a batch of any multiple of N: each of its rows is shared by that
    many consecutive rows of the batch. So forking a prompt copies nothing.
    """

    keys: Shaped[Array, "*layers N H T D"]
    values: Shaped[Array, "*layers N H T D"]
    lengths: Int[Array, "*layers N"]


class State(NamedTuple):
    """The past of a batch, oldest segment first. Each call of the decoder adds one."""

    segments: tuple[Segment, ...] = ()

    def positions(self, rows: int) -> Int[Array, "B"]:
        """How many tokens each of `rows` rows has behind it."""
        lengths = (segment.lengths[0] for segment in self.segments)
        return sum((jnp.repeat(n, rows // len(n)) for n in lengths), jnp.zeros(rows, jnp.int32))
