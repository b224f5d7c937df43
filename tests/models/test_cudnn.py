import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from skillgate_jax.models import cudnn
from skillgate_jax.models.attention import attend
from skillgate_jax.models.state import Segment
from tests.models.test_attention import plain_attention

ROWS, HEADS, KEY_HEADS, PAST = 4, 8, 2, 700


def stand_in_scores(queries, keys, key_counts, mask_type):
    scores = queries.astype("float32") @ for_each_head(keys, queries).mT
    causal = mask_type == cudnn.fused.MaskType.CAUSAL
    seen = jnp.arange(1, keys.shape[2] + 1)[None] if causal else key_counts[:, None]
    visible = jnp.arange(keys.shape[2])[None, None, None] < seen[:, None, :, None]
    return jnp.where(visible, scores, -jnp.inf)


def for_each_head(x, queries):
    return jnp.repeat(x, queries.shape[1] // x.shape[1], axis=1).astype("float32")


def stand_in_forward(queries, keys, values, bias, query_counts, key_counts, *_, mask_type, **__):
    scores = stand_in_scores(queries, keys, key_counts, mask_type)
    output = jax.nn.softmax(scores) @ for_each_head(values, queries)
    return output.astype(queries.dtype), jax.nn.logsumexp(scores, axis=-1)


def stand_in_backward(queries, keys, values, bias, query_counts, key_counts, *rest, mask_type, **_):
    lse, output, d_output = (x.astype("float32") for x in rest[-3:])
    scores, pull_back = jax.vjp(
        lambda q, k: stand_in_scores(q, k, key_counts, mask_type), queries, keys
    )
    weights = jnp.exp(scores - lse[..., None])
    _, pull_values = jax.vjp(lambda v: weights @ for_each_head(v, queries), values)
    slopes = d_output @ for_each_head(values, queries).mT - (d_output * output).sum(-1)[..., None]
    return *pull_back(weights * slopes), *pull_values(d_output)


def pretend_support(monkeypatch):
    monkeypatch.setattr(cudnn, "supports", lambda keys, _: keys.shape[2] >= cudnn.MIN_KEYS)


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
def test_cudnn_matches_a_plain_float32_softmax(width, length, past):
    if not cudnn.supports(jax.ShapeDtypeStruct((1, 1, PAST, width), "bfloat16"), "bfloat16"):
        pytest.skip("needs SKILLGATE_CUDNN=1 and one GPU that cuDNN has this kernel for")
    assert_near_plain_softmax(width, length, past)


def test_the_code_around_cudnn_matches_a_plain_float32_softmax(monkeypatch):
    pretend_support(monkeypatch)
    for name, bind in (("fwd", stand_in_forward), ("bwd", stand_in_backward)):
        primitive = types.SimpleNamespace(bind=bind)
        monkeypatch.setattr(cudnn.fused, f"_dot_product_attention_{name}_p_wrapper", primitive)
    assert_near_plain_softmax(16, 19, [[0, 517], [5, 0, 700, 1]])


def test_this_jax_still_lowers_the_private_primitives(monkeypatch):
    pretend_support(monkeypatch)

    def total(queries, keys):
        segment = Segment(keys, keys, jnp.array([9]))
        return attend(queries, (segment, segment), "bfloat16").sum()

    shapes = [jax.ShapeDtypeStruct(s, "bfloat16") for s in ((1, 19, 3, 64), (1, 1, 19, 64))]
    lowered = jax.jit(jax.grad(total, (0, 1))).trace(*shapes).lower(lowering_platforms=("cuda",))
    assert "dot_product_attention_bwd" in lowered.as_text(debug_info=True)


def assert_near_plain_softmax(width, length, past):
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
            output = function(queries, tuple(map(Segment, keys, values, lengths, strict=True)))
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
