"""Times credit assignment against merely writing arrays the size of its result.

python -m experiments.credit_speed --rows=128 --tokens=16384 --slots=8
"""

import json
import statistics
import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from absl import app, flags

import skillgate_kernels as sk

_ROWS = flags.DEFINE_integer("rows", 128, "Trajectories, in groups of eight.", lower_bound=1)
_TOKENS = flags.DEFINE_integer("tokens", 16384, "Tokens in each trajectory.", lower_bound=1)
_SLOTS = flags.DEFINE_integer("slots", 8, "Most reads in a trajectory.", lower_bound=1)
_REPEATS = flags.DEFINE_integer("repeats", 50, "Timed calls of each function.", lower_bound=1)
_JSON = flags.DEFINE_bool("json", False, "Print the result as JSON.")


def random_batch(rows: int, tokens: int, slots: int) -> tuple[Any, ...]:
    """Arguments for `assign_credit`, with calls of 32 tokens that hold names of 8."""
    rng = np.random.default_rng(0)
    starts = np.tile(np.arange(slots) * (tokens // slots), (rows, 1))[..., None]
    reads = sk.Reads(
        valid=jnp.asarray(np.arange(slots) < rng.choice([1, slots], (rows, 1))),
        is_oracle=jnp.asarray(rng.random((rows, slots)) < 0.5),
        call_span=jnp.asarray(starts + np.array([0, 32])),
        name_span=jnp.asarray(starts + np.array([16, 24])),
    )
    mask = np.arange(tokens) < rng.integers(tokens - tokens // slots // 2, tokens + 1, (rows, 1))
    return jax.device_put((rng.random(rows), np.arange(rows) // 8, mask, reads))


@jax.jit
def write_outputs(rewards: jax.Array, mask: jax.Array) -> tuple[jax.Array, ...]:
    """The floor: fills three float arrays and a mask."""
    return (*(jnp.broadcast_to(rewards[:, None] + i, mask.shape) for i in range(3)), ~mask)


def seconds(function: Callable[[], Any]) -> float:
    """The wall time of one call."""
    start = time.perf_counter()
    jax.block_until_ready(function())
    return time.perf_counter() - start


def measure(rows: int, tokens: int, slots: int, repeats: int) -> dict[str, float]:
    """Median times, taken in turns so that a busy machine slows both alike."""
    batch = rewards, _, mask, _ = random_batch(rows, tokens, slots)
    functions = [lambda: sk.assign_credit(*batch), lambda: write_outputs(rewards, mask)]
    _compiling, *timings = [[seconds(f) for f in functions] for _ in range(repeats + 1)]
    credit, floor = map(statistics.median, zip(*timings, strict=True))
    memory = sk.assign_credit.lower(*batch).compile().memory_analysis()
    return {
        "credit_ms": credit * 1e3,
        "write_ms": floor * 1e3,
        "ratio": credit / floor,
        "temporary_mb": getattr(memory, "temp_size_in_bytes", float("nan")) / 1e6,
    }


def main(_: list[str]) -> None:
    result = measure(_ROWS.value, _TOKENS.value, _SLOTS.value, _REPEATS.value)
    table = "\n".join(f"{name:<14}{value:8.2f}" for name, value in result.items())
    print(json.dumps(result) if _JSON.value else table)


if __name__ == "__main__":
    app.run(main)
