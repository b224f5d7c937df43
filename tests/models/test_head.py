import jax
import jax.numpy as jnp
import numpy as np
import pytest

from skillgate_jax.models import head as head_module
from skillgate_jax.models.head import target_log_probs
from tests.tiny import assert_trees_close


@pytest.mark.parametrize("counts", [(11, 11, 11), (4, 0, 2)])
def test_values_and_gradients_match_a_full_softmax(counts, monkeypatch):
    monkeypatch.setattr(head_module, "CPU_CHUNK", 9)
    monkeypatch.setattr(head_module, "ACCELERATOR_CHUNK", 9)
    rng, counts = np.random.default_rng(0), np.array(counts)
    hidden, head = rng.standard_normal((3, 11, 8), "f4"), rng.standard_normal((50, 8), "f4")
    targets, probe = rng.integers(50, size=(3, 11)), rng.standard_normal((3, 11), "f4")

    def plain(hidden, head):
        everything = jax.nn.log_softmax(hidden @ head.T / 0.6)
        chosen = jnp.take_along_axis(everything, targets[..., None], -1)[..., 0]
        return chosen * (np.arange(11) < counts[:, None])

    def results(function):
        value, pull_back = jax.vjp(function, hidden, head)
        return value, pull_back(probe)

    fast = results(lambda *arrays: target_log_probs(*arrays, targets, counts, 0.6, "float32"))
    assert_trees_close(fast, results(plain))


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
