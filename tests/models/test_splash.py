import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from skillgate_jax.models import attention, splash
from skillgate_jax.models.state import Segment
from tests.models.test_attention import plain_attention

ROWS, HEADS, KEY_HEADS, WIDTH, PAST = 4, 4, 2, 64, 150


@pytest.fixture
def chosen(monkeypatch):
    """Makes `attend` choose splash for every segment, as it does on a TPU."""
    monkeypatch.setattr(splash, "supports", lambda *_: True)


@pytest.fixture
def interpreted(chosen, monkeypatch):
    make = functools.partial(splash.kernels.make_splash_mha_single_device, interpret=True)
    monkeypatch.setattr(splash.kernels, "make_splash_mha_single_device", make)
    monkeypatch.setattr(splash, "MAX_BLOCK", 128)


@pytest.mark.usefixtures("interpreted")
@pytest.mark.parametrize(
    ("length", "past", "dtype", "tolerance"),
    [
        (140, [[0, 131], [5, 0, 150, 1]], "float32", 1e-5),
        (70, [[150, 17]], "bfloat16", 0.02),
        (1, [[150, 17]], "float32", 1e-5),
    ],
)
def test_values_and_gradients_match_one_masked_softmax(length, past, dtype, tolerance):
    normal = functools.partial(np.random.default_rng(0).standard_normal, dtype="f4")
    lengths = [np.array(n) for n in [*past, [length] * ROWS]]
    shapes = [(len(n), KEY_HEADS, PAST, WIDTH) for n in past] + [(ROWS, KEY_HEADS, length, WIDTH)]
    keys, values = ([normal(shape) for shape in shapes] for _ in range(2))
    # Attention this sharp shows a lost gradient of the log-sum-exp.
    queries, probe = 2 * normal((2, ROWS, length, HEADS, WIDTH))

    def results(function):
        def run(queries, keys, values):
            output = function(queries, tuple(map(Segment, keys, values, lengths, strict=True)))
            return (output * probe).sum(), output

        return jax.jit(jax.grad(run, (0, 1, 2), has_aux=True))(queries, keys, values)

    fast = results(lambda q, segments: attention.attend(q, segments, dtype))
    for actual, expected in zip(
        *map(jax.tree.leaves, (fast, results(plain_attention))), strict=True
    ):
        assert np.linalg.norm(actual - expected) < tolerance * np.linalg.norm(expected)


@pytest.mark.usefixtures("chosen")
@pytest.mark.parametrize(("heads", "key_heads", "width"), [(16, 4, 256), (9, 3, 64)])
def test_it_lowers_for_tpu(heads, key_heads, width):
    def total(queries, prompt, chunk):
        segments = (Segment(prompt, prompt, jnp.array([1400])), Segment(chunk, chunk, None))
        return attention.attend(queries, segments, "bfloat16").sum()

    shapes = (2, 700, heads, width), (1, key_heads, 1536, width), (2, key_heads, 700, width)
    export = jax.export.export(jax.jit(jax.grad(total, (0, 1, 2))), platforms=["tpu"])
    with jax.default_matmul_precision("default"):
        module = export(*(jax.ShapeDtypeStruct(s, "bfloat16") for s in shapes)).mlir_module()
    assert module.count("@tpu_custom_call") == 6  # Forward, queries and keys, for each segment.


def test_it_lowers_on_each_device_of_a_mesh():
    rows = jax.P("rows")

    @jax.shard_map(
        mesh=jax.sharding.Mesh(jax.devices(), "rows"),
        in_specs=rows,
        out_specs=rows,
        check_vma=False,
    )
    def gradients(x, lengths):
        output, lse = splash.forward(x, x, x, lengths, "bfloat16")
        return splash.backward(x, x, x, lengths, output, lse, x, "bfloat16")

    count = jax.device_count()
    inputs = jnp.zeros((count, 4, 256, 256), "bfloat16"), jnp.zeros(count, "int32")
    module = jax.export.export(jax.jit(gradients), platforms=["tpu"])(*inputs).mlir_module()
    assert module.count("@tpu_custom_call") == 3


@given(st.integers(1, 100_000))
def test_padding_to_a_block_keeps_that_block(size):
    block = splash._block(size)
    assert block % splash.LANES == 0
    assert splash._block(size + -size % block) == block <= splash.MAX_BLOCK


def test_only_a_tpu_gets_the_kernel(monkeypatch):
    def supported(count, width):
        return splash.supports(jax.ShapeDtypeStruct((1, 4, count, width), "bfloat16"), "bfloat16")

    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    assert not supported(4096, 256)
    monkeypatch.setattr(jax, "default_backend", lambda: "tpu")
    assert supported(4096, 256)
    assert not supported(1, 256)
    assert not supported(4096, 20)
