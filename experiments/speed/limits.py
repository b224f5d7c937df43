"""What this machine can do at best, and how much of that a step's useful work comes to."""

import dataclasses
import functools
import math
import timeit
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from experiments.speed.workload import Figures, Workload
from skillgate_jax.models.precision import contract, on_cpu, resolve_dtype


def machine_limits() -> Figures:
    """The best rates of large products, in the precision that we use, and of streaming memory."""
    dtype = resolve_dtype("auto")
    sizes, megabytes = ((1024, 2048, 4096), 1024) if on_cpu() else ((8192,), 4096)
    multiply = jax.jit(functools.partial(contract, "ik,kj->ij", dtype=dtype))
    squares = [jax.random.normal(jax.random.key(0), (size, size), dtype) for size in sizes]
    flops = [2 * len(x) ** 3 / _least_seconds(multiply, x, x) for x in squares]

    large = jnp.ones((megabytes * 64, 4096), jnp.float32)  # Far larger than any cache.
    reading = [_least_seconds(jax.jit(f), large, large[0]) for f in (jnp.dot, _row_sums)]
    if on_cpu():
        reading += [_least_seconds(np.dot, np.asarray(large), np.asarray(large[0]))]
    return {"dtype": dtype, "flops": max(flops), "bytes_per_second": large.nbytes / min(reading)}


def _row_sums(matrix: jax.Array, _: jax.Array) -> jax.Array:
    return matrix.sum(-1)


def _least_seconds(function: Callable[..., Any], *arguments: Any) -> float:
    calls = 1 if on_cpu() else 20  # An accelerator's are queued, which hides their launch.

    def run() -> None:
        jax.block_until_ready([function(*arguments) for _ in range(calls)])

    return min(timeit.repeat(run, number=1, repeat=8)) / calls


@dataclasses.dataclass(frozen=True)
class Sizes:
    """A decoder whose every layer is attention. `layer` and `head` count weights of matrices."""

    layers: int
    layer: int
    head: int
    query_width: int
    key_width: int

    @classmethod
    def of(cls, hf: Any) -> Sizes:
        width = getattr(hf, "head_dim", None) or hf.hidden_size // hf.num_attention_heads
        queries, keys = hf.num_attention_heads * width, hf.num_key_value_heads * width
        layer = hf.hidden_size * (2 * queries + 2 * keys + 3 * hf.intermediate_size)
        return cls(hf.num_hidden_layers, layer, hf.vocab_size * hf.hidden_size, queries, keys)


def update_flops(sizes: Sizes, work: Workload) -> float:
    """The reference pass, the forward pass and the backward pass, with each prompt counted once.

    Padding, masked scores, recomputation, adapters and the optimiser count for nothing.
    """
    prompt, response = work.prompt_tokens, work.response_tokens
    tokens = work.groups * prompt + work.rows * response
    pairs = work.groups * math.comb(prompt + 1, 2)
    pairs += work.rows * (response * prompt + math.comb(response + 1, 2))
    sampled = work.rows * work.turns * work.new_tokens
    linear = 2 * (sizes.layers * sizes.layer * tokens + sizes.head * sampled)
    attention = 4 * sizes.layers * sizes.query_width * pairs
    # A frozen matrix needs the gradient of its input alone.
    return linear * (3 if work.lora_rank else 4) + attention * 4


def decode_bytes(sizes: Sizes, work: Workload, dtype: str) -> float:
    """What a decoding step reads, half-way through: weights, each prompt once, each response."""
    cached = work.groups * work.prompt_tokens + work.rows * work.response_tokens / 2
    values = sizes.layers * (sizes.layer + 2 * sizes.key_width * cached) + sizes.head
    return values * jnp.dtype(dtype).itemsize
