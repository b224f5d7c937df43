"""Rules that say what each read action is worth to the selector."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from skillgate_kernels.batch import Reads

Utility = Callable[[Reads], Float[Array, "B A"]]


@jax.jit
def clean_oracle(reads: Reads) -> Float[Array, "B A"]:
    """1 for a trajectory's only read if it names the oracle, else 0. The paper's rule."""
    alone = jnp.sum(reads.valid, axis=1, keepdims=True) == 1
    return (jnp.logical_and(reads.valid, reads.is_oracle) & alone).astype(jnp.float32)


@jax.jit
def first_oracle(reads: Reads) -> Float[Array, "B A"]:
    """1 for a trajectory's first read of the oracle, whatever else it reads, else 0."""
    oracle = jnp.logical_and(reads.valid, reads.is_oracle)
    return (oracle & (jnp.cumsum(oracle, axis=1) == 1)).astype(jnp.float32)
