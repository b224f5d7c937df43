import jax
import jax.numpy as jnp
import numpy as np
import pytest

from skillgate_jax.models import cudnn
from skillgate_jax.models.attention import attend
from skillgate_jax.models.state import Segment
from tests.models.test_attention import plain_attention

ROWS, HEADS, KEY_HEADS, PAST = 4, 8, 2, 700


@pytest.mark.parametrize(
    ("width", "length", "past"),
    [
        (128, 1000, []),
        (128, 333, [[700, 130]]),
        (256, 333, [[700, 130]]),
        (64, 48, [[0, 517], [5, 0, 700, 1]]),
        (128, 1, [[700, 17], [5, 0, 699, 1]]),
    ],
)
def test_outputs_and_gradients_match_a_plain_float32_softmax(width, length, past):
    if not cudnn.supports(jax.ShapeDtypeStruct((1, 1, PAST, width), "bfloat16"), "bfloat16"):
        pytest.skip("needs one GPU that cuDNN has this kernel for")
    rng = np.random.default_rng(0)

    def normal(*shape):
        return jnp.asarray(rng.standard_normal(shape), jnp.bfloat16)

    lengths = [np.array(n) for n in [*past, [length] * ROWS]]
    shapes = [(len(n), KEY_HEADS, PAST, width) for n in past] + [(ROWS, KEY_HEADS, length, width)]
    keys, values = ([normal(*shape) for shape in shapes] for _ in range(2))
    # Attention this sharp shows a lost gradient of the log-sum-exp.
    queries, probe = 2 * normal(ROWS, length, HEADS, width), normal(ROWS, length, HEADS, width)

    def results(function, dtype):
        def run(queries, keys, values):
            output = function(queries, tuple(map(Segment, keys, values, lengths)))
            return (output * probe).sum(dtype="float32"), output

        inputs = jax.tree.map(lambda x: x.astype(dtype), (queries, keys, values))
        gradients, output = jax.jit(jax.grad(run, (0, 1, 2), has_aux=True))(*inputs)
        return dict(zip(("output", "queries", "keys", "values"), (output, *gradients), strict=True))

    def error(actual, expected):
        return float(jnp.linalg.norm(actual - expected) / jnp.linalg.norm(expected))

    fast = results(lambda q, segments: attend(q, segments, "bfloat16"), "bfloat16")
    errors = jax.tree.map(error, fast, results(plain_attention, "float32"))
    print(f"\nHeads of {width}, relative errors:", jax.tree.map(lambda x: round(x, 4), errors))
    assert all(error < 0.02 for error in jax.tree.leaves(errors))
