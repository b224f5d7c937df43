import jax
import jax.numpy as jnp
import numpy as np
import pytest

from skillgate_jax.models import delta_rule as rule
from tests.tiny import assert_trees_close


def recurrence(matrix, tokens):
    """The rule as it is defined, a token at a time."""

    def step(matrix, token):
        q, k, v, log_decay, strength = token
        q, k = (jnp.repeat(x / jnp.linalg.norm(x, axis=-1, keepdims=True), 2, 1) for x in (q, k))
        matrix = matrix * jnp.exp(log_decay)[..., None, None]
        error = v - jnp.einsum("bhk,bhkv->bhv", k, matrix)
        matrix += jnp.einsum("bh,bhk,bhv->bhkv", strength, k, error)
        return matrix, jnp.einsum("bhk,bhkv->bhv", q, matrix) / q.shape[-1] ** 0.5

    matrix, outputs = jax.lax.scan(step, matrix, jax.tree.map(lambda x: x.swapaxes(0, 1), tokens))
    return matrix, outputs.swapaxes(0, 1)


# The last has decays whose inverse, over a chunk, would overflow.
@pytest.mark.parametrize(("length", "fastest_decay"), [(1, 1), (5, 1), (43, 0.1), (43, 60)])
def test_values_and_gradients_match_the_recurrence(length, fastest_decay, monkeypatch):
    monkeypatch.setattr(rule, "CHUNK", 8)
    monkeypatch.setattr(rule, "SPAN", 16)
    rng = np.random.default_rng(0)
    decays, strengths = rng.random((2, 3, length, 4), "f4")
    tokens = rule.Tokens(
        *rng.standard_normal((2, 3, length, 2, 8), "f4"),
        rng.standard_normal((3, length, 4, 6), "f4"),
        -fastest_decay * decays**2,
        strengths,
    )
    matrix = rng.standard_normal((3, 4, 8, 6), "f4")

    def results(function):
        outputs, pull_back = jax.vjp(function, matrix, tokens)
        return outputs, pull_back(jax.tree.map(jnp.cos, outputs))

    fast, plain = (jax.jit(results, static_argnums=0)(f) for f in (rule.delta_rule, recurrence))
    assert_trees_close(fast, plain)
