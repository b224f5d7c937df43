"""cuDNN's flash attention, with the same `forward` and `backward` as `blockwise`.

JAX's public function rounds the log-sum-exp to bfloat16, and its backward pass cannot be given
that of a softmax over more keys. Its private primitives can do both, so they are bound directly.
"""

import os
from typing import Any

import jax
import jax.numpy as jnp
from jax._src.cudnn import fused_attention_stablehlo as fused
from jaxtyping import Array, Bool, Float, Int

from skillgate_jax.models.blockwise import HIDDEN

MIN_KEYS = 16


def supports(keys: Array, dtype: str) -> bool:
    """Whether the kernel is asked for, and exists for these keys on this machine."""
    if os.environ.get("SKILLGATE_CUDNN") != "1":  # Opt-in until it has been checked on a GPU.
        return False
    if dtype != "bfloat16" or jax.default_backend() != "gpu":
        return False
    count, width = keys.shape[2:]
    widest = 256 if fused.check_compute_capability("9.0") else 128
    fits = count >= MIN_KEYS and width % 8 == 0 and width <= widest
    return fits and fused.check_compute_capability("8.0")


def forward(
    queries: Float[Array, "N H Q D"],
    keys: Float[Array, "N H K D"],
    values: Float[Array, "N H K D"],
    lengths: Int[Array, "N"] | None,
    dtype: str,
) -> tuple[Float[Array, "N H Q D"], Float[Array, "N H Q"]]:
    """Returns the attention's output and the log-sum-exp of its scores."""
    q = queries if lengths is not None else as_heads(queries, keys)
    operands = _operands(q, keys, values, lengths, dtype)
    output, lse = fused._dot_product_attention_fwd_p_wrapper.bind(
        *operands, is_training=True, **_settings(lengths)
    )
    if lengths is None:
        return as_queries(output, keys), as_queries(lse, keys)
    return output, jnp.where(lengths[:, None, None] > 0, lse, HIDDEN)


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
    """These keys' share of the gradients of the softmax that `output` and `lse` come from."""
    if lengths is None:
        by_query = (queries, output, lse, d_output)
        queries, output, lse, d_output = (as_heads(x, keys) for x in by_query)
    else:
        lse = jnp.where(lengths[:, None, None] > 0, lse, -HIDDEN)  # An empty row has no share.
    operands = _operands(queries, keys, values, lengths, dtype)
    dq, dk, dv = fused._dot_product_attention_bwd_p_wrapper.bind(
        *operands, lse, output.astype(dtype), d_output.astype(dtype), **_settings(lengths)
    )
    if lengths is None:
        return as_queries(dq, keys), dk, dv
    real = _real(keys, lengths)  # cuDNN need not write the gradients of padding.
    return dq, jnp.where(real, dk, 0), jnp.where(real, dv, 0)


def _operands(
    queries: Array, keys: Array, values: Array, lengths: Array | None, dtype: str
) -> tuple[Array, ...]:
    """Queries, keys, values, bias, two lengths, two offsets and two page tables."""
    unused = jnp.zeros(0, dtype)
    sizes = (unused, unused)
    if lengths is not None:
        # A row needs at least one key, which the callers then give no weight.
        sizes = (jnp.full(len(keys), queries.shape[2]), jnp.maximum(lengths, 1))
    return (*(x.astype(dtype) for x in (queries, keys, values)), unused, *sizes, *[unused] * 4)


def _settings(lengths: Array | None) -> dict[str, Any]:
    return {
        "mask_type": fused.MaskType.CAUSAL if lengths is None else fused.MaskType.PADDING,
        "layout": fused.AttentionLayout.BNTH.value,
        "scale": 1.0,
        "variadic_args": (False, False),  # No bias, and no gradient for one.
        "sliding_window_length": None,
        "dropout_rate": 0.0,
        "seed": 0,
        "score_mod": None,
    }


def _real(keys: Array, lengths: Array) -> Bool[Array, "N 1 K 1"]:
    return jnp.arange(keys.shape[2])[None, None, :, None] < lengths[:, None, None, None]


def as_heads(x: Array, keys: Array) -> Array:
    """[N, H, K * G, ...] to [N, H * G, K, ...]: a causal mask needs one query for each key."""
    rows, heads, length, _ = keys.shape
    by_token = x.reshape(rows, heads, length, -1, *x.shape[3:])
    return by_token.swapaxes(2, 3).reshape(rows, -1, length, *x.shape[3:])


def as_queries(x: Array, keys: Array) -> Array:
    rows, heads, length, _ = keys.shape
    by_head = x.reshape(rows, heads, -1, length, *x.shape[3:])
    return by_head.swapaxes(2, 3).reshape(rows, heads, -1, *x.shape[3:])
