import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from skillgate_jax.errors import UserError
from skillgate_jax.models.buckets import bucket
from skillgate_jax.models.precision import pack, project, resolve_dtype, unpack
from tests.tiny import assert_trees_close


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-5), ("bfloat16", 2e-2)])
@pytest.mark.parametrize("shape", [(24, 16), (64, 2), (160, 128)])
def test_projection_matches_a_plain_product_in_values_and_gradients(dtype, tolerance, shape):
    normal = np.random.default_rng(0).standard_normal
    x, weight = normal((3, 5, shape[1]), "f4"), normal(shape, "f4")

    def results(function):
        value, pull_back = jax.vjp(function, x, weight)
        return value, pull_back(jnp.sin(jnp.arange(value.size).reshape(value.shape)))

    fast = results(lambda x, weight: project(x, weight, dtype, "float32"))
    assert_trees_close(fast, results(lambda x, weight: x @ weight.T), tolerance)


def test_bfloat16_products_are_summed_in_float32():
    ones = jnp.ones((2, 1001))  # 1001 has no bfloat16 form.
    assert project(ones, pack(ones, "bfloat16"), "bfloat16", "float32").tolist() == [[1001] * 2] * 2


def test_packing_keeps_every_bit():
    values = jnp.array([0.0, -1.5, 3e38, 1e-30], jnp.bfloat16)
    np.testing.assert_array_equal(unpack(pack(values, "bfloat16")), values)


def test_an_unknown_dtype_is_refused():
    with pytest.raises(UserError, match="float16"):
        resolve_dtype("float16")


def test_buckets_are_few_and_waste_less_than_half():
    assert sorted({bucket(size) for size in range(1, 129)}) == [16, 24, 32, 48, 64, 96, 128]
    assert all(size <= bucket(size) < 1.5 * size for size in range(16, 5000))


def _operand_types(function, *inputs):
    """Of each product in the compiled program."""
    text = jax.jit(function).lower(*inputs).compile().as_text()
    types = dict(re.findall(r"%(\S+) = (\w+)\[", text))
    return [types[left] for left in re.findall(r" dot\(%(\S+), ", text)]


@pytest.mark.parametrize("shape", [(96, 64), (64, 96), (1024, 64)])
def test_backward_products_are_as_narrow_as_the_forward_one(shape):
    def forward(x, weight):
        return project(x, weight, "bfloat16")

    def backward(x, weight, dy):
        return jax.vjp(forward, x, weight)[1](dy)

    x, weight = jnp.ones((128, shape[1])), jnp.ones(shape)
    narrow, dy = _operand_types(forward, x, weight), forward(x, weight)
    assert _operand_types(backward, x, weight, dy) == 2 * narrow
    assert all(gradient.min() > 0 for gradient in jax.jit(backward)(x, weight, dy))
