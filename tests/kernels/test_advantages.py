import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import skillgate_kernels as sk

ONE_GROUP = jnp.zeros(8, int)


@pytest.mark.parametrize("value", [0.0, 0.35, 0.7, 1.0])
def test_ties_earn_exactly_nothing(value):
    assert not sk.group_advantages(jnp.full(8, value), ONE_GROUP).any()
    assert not sk.selector_advantages(
        jnp.full((8, 3), value), jnp.ones((8, 3), bool), ONE_GROUP
    ).any()


def test_missing_scores_and_lone_survivors_get_zero():
    rewards = jnp.array([1, jnp.nan, 0, 0.4, jnp.inf, jnp.nan, jnp.nan, 1])
    actual = sk.group_advantages(rewards, jnp.array([0, 0, 0, 1, 1, 2, 2, 7]))
    np.testing.assert_allclose(actual, [0.5**0.5, 0, -(0.5**0.5), 0, 0, 0, 0, 0], rtol=1e-5)


@given(st.permutations(range(8)), st.lists(st.integers(0, 10), min_size=8, max_size=8))
def test_advantages_follow_their_rows_and_cancel_in_each_group(order, tenths):
    rewards, groups, order = np.array(tenths) / 10, np.array([5] * 3 + [2] * 5), np.array(order)
    expected = np.asarray(sk.group_advantages(rewards, groups))
    np.testing.assert_allclose(
        sk.group_advantages(rewards[order], groups[order]), expected[order], atol=1e-5
    )
    np.testing.assert_allclose(np.bincount(groups, expected), 0, atol=1e-5)


def test_utilities():
    valid = jnp.array([[1, 0, 0], [1, 1, 1], [1, 1, 0], [1, 0, 0]], bool)
    is_oracle = jnp.array([[1, 1, 1], [0, 1, 1], [1, 1, 0], [0, 1, 0]], bool)
    reads = sk.Reads(valid, is_oracle, *jnp.zeros((2, 4, 3, 2), int))
    assert np.argwhere(sk.clean_oracle(reads)).tolist() == [[0, 0]]
    assert np.argwhere(sk.first_oracle(reads)).tolist() == [[0, 0], [1, 1], [2, 0]]
