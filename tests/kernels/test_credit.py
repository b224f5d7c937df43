import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jax.sharding import AxisType

import skillgate_kernels as sk
from experiments import credit_speed
from tests.kernels.batches import pad_reads, random_batch, random_logps, slow_credit, worked_example


def test_worked_example():
    credit = sk.assign_credit(*worked_example())
    np.testing.assert_allclose(credit.task_advantage, [0.866024, -0.866024] * 2, rtol=1e-6)
    np.testing.assert_allclose(
        credit.task_weight.sum(axis=1) / 1.214575, [80, 100, 158, 156], rtol=1e-5
    )
    names = np.array([0, 1, 2, 3, 3]), np.array([10, 10, 10, 10, 40])
    np.testing.assert_allclose(credit.selector_weight[names], [30, 30, 20, 30, 15])
    np.testing.assert_allclose(
        credit.selector_advantage[names], [0.6, 0.6, -0.4, -0.4, -0.4], rtol=1e-6
    )
    assert credit.token_count == 600


@given(st.integers(0, 10**6))
def test_matches_the_slow_twin(seed):
    batch = random_batch(seed)
    for actual, expected in zip(sk.assign_credit(*batch), slow_credit(*batch), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-6)


def test_without_read_slots_it_is_plain_grpo():
    batch = random_batch(0)[:3]
    actual = sk.assign_credit(*batch, pad_reads([[]] * 8))
    jax.tree.map(np.testing.assert_allclose, actual, sk.outcome_credit(*batch))


def test_two_names_may_share_a_call():
    reads = pad_reads([[(True, (0, 6), (1, 2)), (False, (0, 6), (3, 5))], [(True, (0, 3), (1, 2))]])
    credit = sk.assign_credit(jnp.ones(2), jnp.zeros(2, int), jnp.ones((2, 9), bool), reads)
    np.testing.assert_allclose(credit.task_weight[0], [0] * 6 + [2] * 3)
    np.testing.assert_allclose(credit.selector_weight[0], [0, 6, 0, 3, 3, 0, 0, 0, 0])


def test_takes_any_utility():
    credit = sk.assign_credit(*worked_example(), utility=lambda reads: 5 * reads.is_oracle)
    np.testing.assert_allclose(credit.selector_advantage[:, 10], [2, 2, -3, 2])


def test_names_a_field_of_the_wrong_shape():
    rewards, groups, mask, reads = worked_example()
    with pytest.raises(ValueError, match=r"rewards \(3,\)"):
        sk.assign_credit(rewards[:3], groups, mask, reads)
    with pytest.raises(ValueError, match=r"reads\.name_span"):
        sk.assign_credit(rewards, groups, mask, reads._replace(name_span=reads.name_span[..., 0]))


@pytest.mark.parametrize("axis_type", [AxisType.Auto, AxisType.Explicit])
def test_groups_may_cross_devices(axis_type):
    def step(batch, logps):
        credit = sk.assign_credit(*batch)
        gradient, metrics = jax.grad(sk.two_channel_loss, has_aux=True)(*logps, credit)
        checks = sk.credit_metrics(credit, batch[1], batch[3])
        return credit, gradient, metrics, checks, sk.outcome_credit(*batch[:3])

    mesh = jax.make_mesh((2,), ("data",), (axis_type,), devices=jax.devices("cpu"))
    inputs = random_batch(3), random_logps(1)
    sharded = jax.device_put(inputs, jax.NamedSharding(mesh, jax.P("data")))
    with jax.set_mesh(mesh):
        actual = jax.jit(step)(*sharded)
    assert actual[0].task_weight.sharding.shard_shape((8, 70)) == (4, 70)
    assert_close = functools.partial(np.testing.assert_allclose, rtol=1e-5, atol=1e-6)
    jax.tree.map(assert_close, actual, step(*inputs))
    jax.tree.map(assert_close, sk.assign_credit(*sharded[0]), actual[0])


def test_temporaries_do_not_multiply_tokens_by_slots():
    batch = credit_speed.random_batch(rows=8, tokens=16384, slots=64)
    memory = sk.assign_credit.lower(*batch).compile().memory_analysis()
    assert memory.temp_size_in_bytes < 8 * 16384 * 16
