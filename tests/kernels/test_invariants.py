import jax.numpy as jnp
import pytest
from hypothesis import given
from hypothesis import strategies as st

import skillgate_kernels as sk
from experiments import credit_speed
from tests.kernels.batches import pad_reads, random_batch, worked_example


def violations(credit, groups, reads):
    metrics = sk.credit_metrics(credit, groups, reads)
    return {
        name.split("/")[1] for name, x in metrics.items() if name.startswith("violation/") and x
    }


@given(st.integers(0, 10**6))
def test_sound_credit_violates_nothing(seed):
    rewards, groups, mask, reads = random_batch(seed)
    assert not violations(sk.assign_credit(rewards, groups, mask, reads), groups, reads)
    assert not violations(sk.outcome_credit(rewards, groups, mask), groups, reads)


def test_rounding_in_a_large_batch_is_no_violation():
    batch = credit_speed.random_batch(rows=128, tokens=16384, slots=8)
    assert not violations(sk.assign_credit(*batch), batch[1], batch[3])


def test_no_read_slots():
    batch = *random_batch(0)[:3], pad_reads([[]] * 8)
    assert not violations(sk.assign_credit(*batch), batch[1], batch[3])


@pytest.mark.parametrize(
    ("field", "span", "expected"),
    [
        ("call_span", (30, 211), "span_out_of_range"),
        ("call_span", (30, 205), "call_not_sampled"),
        ("name_span", (40, 40), "name_outside_call"),
        ("name_span", (50, 60), "channels_overlap"),
        ("name_span", (12, 16), "names_overlap"),
        ("name_span", (202, 204), "weight_not_sampled"),
    ],
)
def test_reports_a_misplaced_span(field, span, expected):
    rewards, groups, mask, reads = worked_example()
    reads = reads._replace(**{field: getattr(reads, field).at[3, 1].set(jnp.array(span))})
    assert expected in violations(sk.assign_credit(rewards, groups, mask, reads), groups, reads)


@pytest.mark.parametrize("field", sk.Credit._fields[:4])
@pytest.mark.parametrize("factor", [1.1, jnp.nan])
def test_reports_a_wrong_total(field, factor):
    batch = worked_example()
    credit = sk.assign_credit(*batch)
    credit = credit._replace(**{field: getattr(credit, field).at[0].multiply(factor)})
    assert f"{field}_sum" in violations(credit, batch[1], batch[3])


def test_diagnostics():
    _, _, mask, reads = worked_example()
    groups = jnp.array([0, 0, 3, 3])
    credit = sk.assign_credit(jnp.array([1.0, 1, 1, 0]), groups, mask, reads, sk.first_oracle)
    metrics = sk.credit_metrics(credit, groups, reads)
    selector_norm = 200 * (4 / 9 / 4 + 1 / 9 / 6 + 1 / 9 / 8) ** 0.5
    expected = {
        "groups": 2,
        "reads": 5,
        "task/tied_groups": 0.5,
        "task/tokens": 494,
        "task/weight": 600,
        "selector/live_groups": 0.5,
        "selector/tokens": 18,
        "selector/weight": 600,
        "selector/norm_ratio": 0.2 * selector_norm / (600 / 494 * (314 / 2) ** 0.5),
    }
    assert {name: float(metrics[name]) for name in expected} == pytest.approx(expected, rel=1e-4)
