"""Advantages relative to a group: the rollouts of one task. Group ids lie in [0, B)."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, Real, Shaped

from skillgate_kernels.sharding import compiler_sharded


def group_sum(values: Shaped[Array, "B A"], group_ids: Int[Array, "B"]) -> Shaped[Array, "B 1"]:
    """Gives each row the total over all the entries of its group."""
    totals = jax.ops.segment_sum(values.sum(axis=1), group_ids, num_segments=len(group_ids))
    return totals[group_ids, None]


def _centre(
    values: Float[Array, "B A"], valid: Bool[Array, "B A"], group_ids: Int[Array, "B"]
) -> Float[Array, "B A"]:
    """Subtracts the mean of each group's valid entries. Invalid entries become 0."""
    # The float32 mean of equal numbers can differ from them. Measuring from the group's
    # largest entry makes a tie exactly zero before anything is rounded.
    row_max = jnp.max(values, axis=1, where=valid, initial=-jnp.inf)
    group_max = jax.ops.segment_max(row_max, group_ids, num_segments=len(group_ids))
    gaps = jnp.where(valid, values - group_max[group_ids, None], 0.0)
    mean = group_sum(gaps, group_ids) / jnp.maximum(group_sum(valid, group_ids), 1)
    return jnp.where(valid, gaps - mean, 0.0)


@jax.jit
@compiler_sharded
def group_advantages(
    rewards: Real[Array, "B"], group_ids: Int[Array, "B"], *, eps: float | Array = 1e-6
) -> Float[Array, "B"]:
    """Standardises rewards within each group: (R - mean) / (std + eps), with std over n - 1.

    A reward that is not finite means "no score": its row gets 0 and stays out of the mean and
    std. A group that ties, or has a single score, gets exactly 0.
    """
    scores = rewards.astype(jnp.float32)[:, None]
    scored = jnp.isfinite(scores)
    centred = _centre(scores, scored, group_ids)
    variance = group_sum(centred**2, group_ids) / jnp.maximum(group_sum(scored, group_ids) - 1, 1)
    return (centred / (jnp.sqrt(jnp.where(variance > 0, variance, 1.0)) + eps))[:, 0]


@jax.jit
@compiler_sharded
def selector_advantages(
    utilities: Shaped[Array, "B A"], valid: Bool[Array, "B A"], group_ids: Int[Array, "B"]
) -> Float[Array, "B A"]:
    """Centres utilities on the mean over a group's read actions, without scaling them.

    Four reads in one rollout count four times, and a rollout without reads not at all. A group
    whose utilities tie gets exactly 0, as do empty slots.
    """
    return _centre(utilities.astype(jnp.float32), valid, group_ids)
