import numpy as np
from hypothesis import given
from hypothesis import strategies as st

import skillgate_kernels as sk

EDGE = st.integers(-5, 110) | st.sampled_from([0, 31, 32, 33, 64, 100])


@given(st.lists(st.tuples(EDGE, EDGE, st.booleans()), min_size=6, max_size=6))
def test_spans_match_comparing_every_token_with_every_slot(slots):
    slots = np.array(slots).reshape(2, 3, 3)
    spans, valid, values = slots[..., :2], slots[..., 2] == 1, np.arange(6.0).reshape(2, 3) - 2
    tokens = np.arange(100)
    inside = valid[..., None] & (spans[..., :1] <= tokens) & (tokens < spans[..., 1:])
    np.testing.assert_array_equal(sk.span_mask(spans, valid, 100), inside.any(axis=1))
    expected = (inside * values[..., None]).sum(axis=1)
    np.testing.assert_array_equal(sk.spread_over_spans(values, spans, valid, 100), expected)
