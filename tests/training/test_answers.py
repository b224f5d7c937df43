import pytest

from skillgate_jax.agent.chat import Chat
from skillgate_jax.agent.preferences import read_call
from skillgate_jax.training.answers import looked_up
from tests.episodes import RIGHT, problem


@pytest.mark.parametrize(
    ("name", "graded", "whole", "text"),
    [
        ("csv-merge", True, True, f"/skills/csv-merge/\n{RIGHT}<|im_end|>"),
        ("csv-check", True, True, "/skills/csv-?\nNo skill applies."),
        ("csv", True, False, "/skills/csv?\nNo skill applies."),
        ("csv-merge-all", True, False, "/skills/csv-merge?\nNo skill applies."),
        ("tables", True, False, "/skills/?\nNo skill applies."),
        (None, False, False, "/skills/?\nNo skill applies.<|im_end|>"),
    ],
)
def test_a_name_is_spelt_for_as_long_as_the_slate_has_one_like_it(
    policy, name, graded, whole, text
):
    chat, asked = Chat(policy), problem() if graded else problem(verifier=None)
    assert chat.decode(looked_up(name, asked, chat, whole=whole)).text == text


def test_a_name_that_is_listed_is_always_followed_by_the_start_of_its_read(policy):
    chat = Chat(policy)
    *line, last = looked_up("poems", problem(), chat, whole=False)
    assert chat.decode(line).text == "/skills/poems/\n"
    assert last == chat.encode(read_call("poems"))[0]
