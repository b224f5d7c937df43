import re

import hypothesis
import pytest
from hypothesis import strategies as st

from skillgate_jax.tasks.cells import LABELLED_BY, guarded, unguarded


@hypothesis.settings(max_examples=300)
@hypothesis.given(st.text("'\"=+-@ \t\n;a1", max_size=6))
def test_a_guarded_cell_is_no_formula_wherever_it_is_split_and_reads_back(text):
    for piece in re.split("[;\t\n]", guarded(text)):
        assert not piece.lstrip(' "').startswith(tuple("=+-@"))
    assert unguarded({LABELLED_BY: "", "instruction": guarded(text)})["instruction"] == text


@pytest.mark.parametrize("text", ["007", "3-4", "1/2", "1E5", "TRUE"])
def test_what_would_become_a_number_or_a_date_is_guarded(text):
    assert guarded(text) == f"'{text}"
    assert guarded(f"{text} cups") == f"{text} cups"


def test_a_users_own_table_is_left_alone():
    assert unguarded({"instruction": "'=1' is what?"}) == {"instruction": "'=1' is what?"}
