import hypothesis
import pytest
from hypothesis import strategies as st

from skillgate_jax.skills.shortening import shorten, shorten_middle


@pytest.mark.parametrize(
    ("text", "limit", "expected"),
    [
        ("one two three", 13, "one two three"),
        ("one two three", 12, "one two…"),
        ("one two three", 8, "one two…"),
        ("a 一二三四五六七八九十", 8, "a 一二三四五…"),
        ("word", 1, "…"),
    ],
)
def test_cuts_at_a_nearby_word_boundary(text, limit, expected):
    assert shorten(text, limit) == expected


def test_keeps_both_ends_of_a_task():
    assert shorten_middle("Here is a very long log. Find the bug.", 21) == "Here is a…the bug."


@hypothesis.given(st.text("ab \n茶"), st.integers(1, 20))
def test_fits_the_limit_and_invents_nothing(text, limit):
    for short in (shorten(text, limit), shorten_middle(text, limit)):
        head, _, tail = short.partition("…")
        assert len(short) <= limit
        assert text.startswith(head) and text.endswith(tail)
        assert (short == text) == (len(text) <= limit)
