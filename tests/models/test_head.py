import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from skillgate_jax.models import head as head_module
from skillgate_jax.models.head import target_log_probs
from tests.tiny import assert_trees_close


@pytest.mark.parametrize(
    ("counts", "chunk", "dtype", "tolerance"),
    [
        ((11, 11, 11), 9, "float32", 1e-4),
        ((4, 0, 2), 9, "float32", 1e-4),
        ((4, 0, 11), 9, "bfloat16", 4e-2),
        ((4, 0, 11), 256, "bfloat16", 4e-2),
        ((7,), 256, "bfloat16", 4e-2),
        ((7,), 1, "bfloat16", 4e-2),
    ],
)
def test_values_and_gradients_match_a_full_softmax(counts, chunk, dtype, tolerance, monkeypatch):
    monkeypatch.setattr(head_module, "CPU_CHUNK", chunk)
    monkeypatch.setattr(head_module, "ACCELERATOR_CHUNK", chunk)
    rng, counts, shape = np.random.default_rng(0), np.array(counts), (len(counts), 11)
    hidden, head = rng.standard_normal((*shape, 8), "f4"), rng.standard_normal((50, 8), "f4")
    targets, probe = rng.integers(50, size=shape), rng.standard_normal(shape, "f4")

    def plain(hidden, head):
        everything = jax.nn.log_softmax(hidden @ head.T / 0.6)
        chosen = jnp.take_along_axis(everything, targets[..., None], -1)[..., 0]
        return chosen * (np.arange(11) < counts[:, None])

    @functools.partial(jax.jit, static_argnums=0)
    def results(function, hidden, head, probe):
        value, pull_back = jax.vjp(function, hidden, head)
        return value, pull_back(probe)

    def fast(hidden, head):
        return target_log_probs(hidden, head, targets, counts, 0.6, dtype)

    assert_trees_close(*(results(each, hidden, head, probe) for each in (fast, plain)), tolerance)


def test_memory_does_not_grow_with_length_times_vocabulary():
    vocabulary = 20_000

    def temporary_bytes(length):
        def total(hidden, head):
            targets, counts = jnp.zeros((1, length), int), jnp.array([length])
            return target_log_probs(hidden, head, targets, counts, 1.0, "float32").sum()

        shapes = [jax.ShapeDtypeStruct(s, "float32") for s in ((1, length, 8), (vocabulary, 8))]
        compiled = jax.jit(jax.grad(total, (0, 1))).lower(*shapes).compile()
        return compiled.memory_analysis().temp_size_in_bytes

    assert temporary_bytes(16_384) - temporary_bytes(8192) < 0.01 * 8192 * vocabulary * 4
