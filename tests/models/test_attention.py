import jax
import jax.numpy as jnp
import numpy as np
import pytest

from skillgate_jax.models import blockwise
from skillgate_jax.models.attention import attend
from skillgate_jax.models.state import Segment
from tests.tiny import assert_trees_close


def plain_attention(queries, segments):
    """Gives every row its own copy of every key, and takes one masked softmax."""
    rows, length, heads, width = queries.shape

    def copied(x):
        return jnp.repeat(jnp.repeat(x, rows // len(x), axis=0), heads // x.shape[1], axis=1)

    keys = jnp.concatenate([copied(segment.keys) for segment in segments], axis=2)
    values = jnp.concatenate([copied(segment.values) for segment in segments], axis=2)
    masks = [
        np.arange(k.shape[2]) < np.repeat(n, rows // len(n))[:, None, None].repeat(length, 1)
        for k, _, n in segments[:-1]
    ]
    mask = np.concatenate([*masks, np.tri(length, dtype=bool)[None].repeat(rows, 0)], axis=2)
    scores = jnp.einsum("bthd,bhkd->bhtk", queries, keys) / width**0.5
    weights = jax.nn.softmax(jnp.where(mask[:, None], scores, -jnp.inf))
    return jnp.einsum("bhtk,bhkd->bthd", weights, values)


@pytest.mark.parametrize("small_blocks", [False, True])
@pytest.mark.parametrize("past", [[], [[23, 9]], [[0, 17], [5, 0, 23, 1]]])
def test_values_and_gradients_match_one_masked_softmax(past, small_blocks, monkeypatch):
    if small_blocks:
        for name, value in (("CPU_BLOCK", (8, 1)), ("ACCELERATOR_BLOCK", (8, 1))):
            monkeypatch.setattr(blockwise, name, value)
        monkeypatch.setattr(blockwise, "MIN_KEY_BLOCK", 5)
    normal = np.random.default_rng(0).standard_normal
    lengths = [np.array(n) for n in [*past, [13] * 4]]
    sizes = [23] * len(past) + [13]
    arrays = [normal((2, len(n), 2, size, 8), "f4") for n, size in zip(lengths, sizes, strict=True)]
    queries, probe = normal((2, 4, 13, 6, 8), "f4")

    def results(function):
        def run(queries, arrays):
            segments = tuple(Segment(k, v, n) for (k, v), n in zip(arrays, lengths, strict=True))
            output = function(queries, segments)
            return (output * probe).sum(), output

        return jax.jit(jax.grad(run, (0, 1), has_aux=True))(queries, arrays)

    assert_trees_close(results(lambda q, s: attend(q, s, "float32")), results(plain_attention))
