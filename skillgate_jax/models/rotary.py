"""Rotary position embeddings."""

import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from skillgate_jax.models.config import DecoderConfig, RopeScaling

Rotation = tuple[Float[Array, "B T 1 half"], Float[Array, "B T 1 half"]]


def rotation(positions: Int[Array, "B T"], config: DecoderConfig) -> Rotation:
    """Cosines and sines of each position's angles."""
    rates = 1 / config.rope_theta ** (jnp.arange(0, config.rotary_width, 2) / config.rotary_width)
    if config.rope_scaling is not None:
        rates = _stretched(rates, config.rope_scaling)
    angles = positions[:, :, None, None] * rates[None, None, None, :]
    return jnp.cos(angles), jnp.sin(angles)


def rotate(x: Float[Array, "B T H D"], by: Rotation) -> Float[Array, "B T H D"]:
    """Rotates as many of each head's first dimensions as `by` has angles for."""
    cos, sin = by
    first, second, rest = jnp.split(x, [cos.shape[-1], 2 * cos.shape[-1]], axis=-1)
    parts = [first * cos - second * sin, second * cos + first * sin, rest]
    return jnp.concatenate(parts, axis=-1).astype(x.dtype)


def _stretched(rates: Float[Array, "half"], scaling: RopeScaling) -> Float[Array, "half"]:
    """Slows the rates that turn few times in the original context, and keeps the fast ones."""
    factor, few, many, context = scaling
    kept = jnp.clip((rates * context / (2 * jnp.pi) - few) / (many - few), 0, 1)
    return rates * (kept + (1 - kept) / factor)
