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


def use_small_blocks(monkeypatch):
    monkeypatch.setattr(blockwise, "CPU_BLOCK", (8, 1))
    monkeypatch.setattr(blockwise, "ACCELERATOR_BLOCK", (8, 1))
    monkeypatch.setattr(blockwise, "MIN_KEY_BLOCK", 5)


def assert_matches_one_softmax(past, dtype, tolerance, rows=4, key_heads=2):
    normal = np.random.default_rng(0).standard_normal
    lengths = [np.array(n) for n in [*past, [13] * rows]]
    sizes = zip(lengths, [23] * len(past) + [13], strict=True)
    arrays = [normal((2, len(n), key_heads, size, 8), "f4") for n, size in sizes]
    queries, probe = normal((2, rows, 13, 6, 8), "f4")

    def results(function):
        def run(queries, arrays):
            segments = tuple(Segment(k, v, n) for (k, v), n in zip(arrays, lengths, strict=True))
            output = function(queries, segments)
            return (output * probe).sum(), output

        return jax.jit(jax.grad(run, (0, 1), has_aux=True))(queries, arrays)

    fast = results(lambda queries, segments: attend(queries, segments, dtype))
    assert_trees_close(fast, results(plain_attention), tolerance)


@pytest.mark.parametrize("small_blocks", [False, True])
@pytest.mark.parametrize("past", [[], [[23, 9]], [[0, 17], [5, 0, 23, 1]]])
def test_values_and_gradients_match_one_masked_softmax(past, small_blocks, monkeypatch):
    if small_blocks:
        use_small_blocks(monkeypatch)
    assert_matches_one_softmax(past, "float32", 1e-4)


# XLA drops loops of one block and axes of one entry, and may then fold a transposition into a
# bfloat16 product, which a CPU cannot run.
@pytest.mark.parametrize("small_blocks", [False, True])
@pytest.mark.parametrize(("rows", "key_heads"), [(1, 1), (1, 2), (4, 2)])
def test_bfloat16_runs_and_is_near_float32(rows, key_heads, small_blocks, monkeypatch):
    if small_blocks:
        use_small_blocks(monkeypatch)
    assert_matches_one_softmax([[17]], "bfloat16", 3e-2, rows, key_heads)
