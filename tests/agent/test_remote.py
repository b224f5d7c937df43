import asyncio
import types

import pytest

from skillgate_jax.agent.remote import RemoteConversation
from skillgate_jax.endpoints.client import NativeCall
from skillgate_jax.settings import EvalConfig
from tests.episodes import problem


class Parrot:
    """An endpoint whose model says one text, in its prose and in a call."""

    def __init__(self, text):
        self.text, self.sent = text, []

    async def complete(self, messages, **options):
        self.sent = list(messages)
        calls = [NativeCall("1", "write", f'{{"content": "{self.text}"}}')]
        counts = {"input_tokens": 1, "output_tokens": 1}
        return types.SimpleNamespace(text=self.text, calls=calls, cut_off=False, **counts)


@pytest.mark.parametrize(
    "marker",
    ["<|im_start|>", "<start_of_turn>", "<turn|>", "<|turn>", "<\uff5cUser\uff5c>", "[/INST]"],
)
def test_no_familys_marker_reaches_a_server_even_if_the_model_quotes_it(marker):
    endpoint = Parrot(marker)
    conversation = RemoteConversation(endpoint, problem(marker), EvalConfig(tool_calls="native"))
    turn = asyncio.run(conversation.next_turn([], 0))
    asyncio.run(conversation.next_turn([marker], 0))
    assert turn.calls[0].arguments == {"content": marker}
    assert marker not in str(endpoint.sent)
    assert str(endpoint.sent).replace("\\u200b", "").count(marker) == 4
