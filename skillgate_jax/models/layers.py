"""The parts of a decoder layer. Attributes are named as in Hugging Face checkpoints.

A part holds its weights for all layers, stacked on a leading axis, and is called on one layer's
slice of them inside the decoder's scan.
"""

from collections.abc import Mapping

import jax
import jax.numpy as jnp
from flax import nnx
from jax.ad_checkpoint import checkpoint_name
from jaxtyping import Array, Float, Int

from skillgate_jax.models.attention import KEPT, attend
from skillgate_jax.models.config import DecoderConfig
from skillgate_jax.models.precision import activation_dtype, project
from skillgate_jax.models.state import Segment

Weights = Mapping[str, Array]
Rotation = tuple[Float[Array, "B T 1 half"], Float[Array, "B T 1 half"]]


class Adapter(nnx.Module):
    """A LoRA update of a linear map: scale * up @ down. It starts at zero."""

    def __init__(self, shape: tuple[int, ...], rank: int, alpha: float, key: Array):
        *layers, outputs, inputs = shape
        bound = inputs**-0.5
        down = jax.random.uniform(key, (*layers, rank, inputs), minval=-bound, maxval=bound)
        self.down = nnx.LoRAParam(down)
        self.up = nnx.LoRAParam(jnp.zeros((*layers, outputs, rank)))
        self.scale = alpha / rank

    def __call__(self, x: Array, dtype: str) -> Array:
        dtype = activation_dtype(dtype)  # Products this thin cost less than casting would.
        return project(self.scale * project(x, self.down[...], dtype), self.up[...], dtype)


class Linear(nnx.Module):
    def __init__(self, config: DecoderConfig, weights: Weights, name: str):
        bias = weights.get(f"{name}.bias")
        self.weight = nnx.Param(weights[f"{name}.weight"])
        self.bias = None if bias is None else nnx.Param(bias)
        self.adapter: Adapter | None = nnx.data(None)
        self.dtype = config.dtype

    def __call__(self, x: Float[Array, "*batch I"]) -> Float[Array, "*batch O"]:
        y = project(x, self.weight[...], self.dtype)
        if self.bias is not None:
            y += jnp.broadcast_to(self.bias[...].astype(y.dtype), y.shape)
        if self.adapter is not None:
            y += self.adapter(x, self.dtype)
        return checkpoint_name(y, KEPT)


class RMSNorm(nnx.Module):
    def __init__(self, config: DecoderConfig, weights: Weights, name: str):
        self.weight = nnx.Param(weights[f"{name}.weight"])
        self.eps = config.norm_eps

    def __call__(self, x: Float[Array, "*batch D"]) -> Float[Array, "*batch D"]:
        wide = x.astype(jnp.float32)
        normed = wide * jax.lax.rsqrt(jnp.square(wide).mean(-1, keepdims=True) + self.eps)
        return (normed * jnp.broadcast_to(self.weight[...], x.shape)).astype(x.dtype)


def rotation(positions: Int[Array, "B T"], config: DecoderConfig) -> Rotation:
    """Cosines and sines of the rotary embedding."""
    rates = 1 / config.rope_theta ** (jnp.arange(0, config.head_width, 2) / config.head_width)
    angles = positions[:, :, None, None] * rates[None, None, None, :]
    return jnp.cos(angles), jnp.sin(angles)


def rotate(x: Float[Array, "B T H D"], by: Rotation) -> Float[Array, "B T H D"]:
    (cos, sin), (first, second) = by, jnp.split(x, 2, axis=-1)
    halves = [first * cos - second * sin, second * cos + first * sin]
    return jnp.concatenate(halves, axis=-1).astype(x.dtype)


class Attention(nnx.Module):
    def __init__(self, config: DecoderConfig, weights: Weights, name: str):
        self.q_proj = Linear(config, weights, f"{name}.q_proj")
        self.k_proj = Linear(config, weights, f"{name}.k_proj")
        self.v_proj = Linear(config, weights, f"{name}.v_proj")
        self.o_proj = Linear(config, weights, f"{name}.o_proj")
        self.config = config

    def __call__(
        self,
        x: Float[Array, "B T D"],
        lengths: Int[Array, "B"],
        angles: Rotation,
        past: tuple[Segment, ...],
    ) -> tuple[Float[Array, "B T D"], Segment]:
        heads = (*x.shape[:2], -1, self.config.head_width)
        queries = rotate(self.q_proj(x).reshape(heads), angles)
        keys = rotate(self.k_proj(x).reshape(heads), angles)
        values = self.v_proj(x).reshape(heads)
        chunk = Segment(keys.swapaxes(1, 2), values.swapaxes(1, 2), lengths)
        mixed = attend(queries, (*past, chunk), self.config.dtype)
        return self.o_proj(mixed.reshape(*x.shape[:2], -1)), chunk


class FeedForward(nnx.Module):
    def __init__(self, config: DecoderConfig, weights: Weights, name: str):
        self.gate_proj = Linear(config, weights, f"{name}.gate_proj")
        self.up_proj = Linear(config, weights, f"{name}.up_proj")
        self.down_proj = Linear(config, weights, f"{name}.down_proj")

    def __call__(self, x: Float[Array, "B T D"]) -> Float[Array, "B T D"]:
        return self.down_proj(jax.nn.silu(self.gate_proj(x)) * self.up_proj(x))


class Layer(nnx.Module):
    def __init__(self, config: DecoderConfig, weights: Weights, name: str):
        self.input_layernorm = RMSNorm(config, weights, f"{name}.input_layernorm")
        self.self_attn = Attention(config, weights, f"{name}.self_attn")
        self.post_attention_layernorm = RMSNorm(config, weights, f"{name}.post_attention_layernorm")
        self.mlp = FeedForward(config, weights, f"{name}.mlp")

    def __call__(
        self,
        x: Float[Array, "B T D"],
        lengths: Int[Array, "B"],
        angles: Rotation,
        past: tuple[Segment, ...],
    ) -> tuple[Float[Array, "B T D"], Segment]:
        mixed, chunk = self.self_attn(self.input_layernorm(x), lengths, angles, past)
        x += mixed
        return x + self.mlp(self.post_attention_layernorm(x)), chunk
