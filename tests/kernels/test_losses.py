import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import skillgate_kernels as sk
from tests.kernels.batches import random_batch, random_logps, slow_credit, slow_loss, worked_example

gradient_and_metrics = jax.jit(jax.grad(sk.two_channel_loss, has_aux=True))


def test_worked_example_on_policy():
    gradient, metrics = gradient_and_metrics(
        *jnp.zeros((3, 4, 210)), sk.assign_credit(*worked_example())
    )
    np.testing.assert_allclose(metrics["loss"], 0.0315555, rtol=1e-4)
    np.testing.assert_allclose(gradient[:, 10], [-0.006, -0.006, 0.008 / 3, 0.004], rtol=1e-5)
    np.testing.assert_allclose(gradient[:, 60], [-0.00175309, 0.00175309] * 2, rtol=1e-5)
    assert not gradient[:, :10].any()


def test_worked_example_with_clipped_names():
    credit = sk.assign_credit(*worked_example())
    logp = jnp.where(credit.selector_weight > 0, np.log(1.5), 0.0)
    loss, metrics = sk.two_channel_loss(logp, *jnp.zeros((2, 4, 210)), credit, kl_coef=0.0)
    summary = sk.summarise_loss(metrics)
    np.testing.assert_allclose(loss, 0.0421155, rtol=1e-4)
    assert summary["selector/clip_fraction"] == pytest.approx(8 / 26)
    assert summary["selector/mean_ratio_positive"] == pytest.approx(1.5)
    assert summary["selector/mean_ratio_negative"] == pytest.approx(1.5)
    assert (summary["task/clip_fraction"], summary["task/mean_ratio"]) == (0, 1)


@given(st.integers(0, 10**6))
def test_value_and_gradient_match_the_slow_twin(seed):
    batch, logps = random_batch(seed), random_logps(seed)
    gradient, metrics = gradient_and_metrics(*logps, sk.assign_credit(*batch))
    expected_loss, expected_gradient = slow_loss(*logps, slow_credit(*batch))
    np.testing.assert_allclose(metrics["loss"], expected_loss, atol=1e-6)
    np.testing.assert_allclose(gradient, expected_gradient, rtol=1e-4, atol=1e-8)


@given(st.integers(0, 10**6))
def test_rewards_change_no_gradient_at_a_read_call(seed):
    _, groups, mask, reads = random_batch(seed)
    first, second = (
        np.asarray(
            gradient_and_metrics(*random_logps(seed), sk.assign_credit(r, groups, mask, reads))[0]
        )
        for r in (jnp.linspace(0, 1, 8), jnp.linspace(1, 0, 8))
    )
    in_call = np.asarray(sk.span_mask(reads.call_span, reads.valid, 70))
    np.testing.assert_array_equal(first[in_call], second[in_call])
    assert (first != second).any()


@pytest.mark.parametrize(("row_parts", "column_parts"), [(1, 1), (2, 1), (8, 1), (2, 2)])
def test_micro_batches_add_up(row_parts, column_parts):
    credit, logps = sk.assign_credit(*random_batch(3)), random_logps(1)
    assert credit.selector_weight.any() and not credit.selector_weight.any(axis=1).all()
    gradient, parts = np.zeros((8, 70)), []
    for rows in np.split(np.arange(8), row_parts):
        for columns in np.split(np.random.default_rng(0).permutation(70), column_parts):
            at = np.ix_(rows, columns)
            part = sk.Credit(
                credit.task_advantage[rows], *(x[at] for x in credit[1:5]), credit.token_count
            )
            gradient[at], metrics = gradient_and_metrics(*(x[at] for x in logps), part)
            parts.append(metrics)
    expected_gradient, expected = gradient_and_metrics(*logps, credit)
    np.testing.assert_allclose(gradient, expected_gradient, rtol=1e-5, atol=1e-10)
    for name, value in expected.items():
        np.testing.assert_allclose(sum(part[name] for part in parts), value, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("rubbish", [1e4, -1e4, np.inf, np.nan])
def test_padding_may_hold_anything(rubbish):
    credit, logps = sk.assign_credit(*random_batch(3)), random_logps(1)
    spoilt = [
        jnp.where(credit.assistant_mask, x, s * rubbish)
        for x, s in zip(logps, (1, -1, -1), strict=True)
    ]
    jax.tree.map(
        np.testing.assert_array_equal,
        gradient_and_metrics(*spoilt, credit),
        gradient_and_metrics(*logps, credit),
    )


def test_a_huge_ratio_stays_finite():
    logp, credit = jnp.zeros((8, 70)), sk.assign_credit(*random_batch(3))
    gradient, metrics = gradient_and_metrics(logp, logp - 200, logp + 200, credit)
    assert np.isfinite(gradient).all() and np.isfinite(metrics["loss"])
    assert metrics["kl"] == 10


def test_an_empty_batch_costs_nothing():
    _, groups, mask, reads = random_batch(3)
    reads = reads._replace(valid=jnp.zeros_like(reads.valid))
    credit = sk.assign_credit(jnp.full(8, jnp.nan), groups, jnp.zeros_like(mask), reads)
    gradient, metrics = gradient_and_metrics(*random_logps(1), credit)
    assert not gradient.any() and not any(sk.summarise_loss(metrics).values())


def test_only_logp_gets_a_gradient():
    def loss(logp, rewards):
        credit = sk.assign_credit(rewards, *worked_example()[1:])
        return sk.two_channel_loss(logp, logp, logp, credit)[0]

    by_logp, by_rewards = jax.grad(loss, (0, 1))(jnp.zeros((4, 210)), worked_example()[0])
    assert by_logp[0, 10] == pytest.approx(-0.006)
    assert not by_rewards.any()


def test_a_weight_outside_the_mask_adds_nothing():
    credit, logps = sk.assign_credit(*random_batch(3)), random_logps(1)
    stray = credit._replace(task_weight=jnp.where(credit.assistant_mask, credit.task_weight, 5.0))
    loss, expected = (gradient_and_metrics(*logps, each)[1]["loss"] for each in (stray, credit))
    assert loss == expected
