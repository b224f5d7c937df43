"""One way to ask a model for text, whether it runs here or behind an endpoint."""

import contextlib
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from typing import NamedTuple

import numpy as np

from skillgate_jax.agent.chat import Chat
from skillgate_jax.agent.trajectory import Message
from skillgate_jax.endpoints import NoReplyError
from skillgate_jax.models.policy import Policy
from skillgate_jax.sampling.sampler import Sampler
from skillgate_jax.settings.authoring import WriterConfig
lazy from skillgate_jax.endpoints.client import Endpoint


class Request(NamedTuple):
    messages: Sequence[Message]
    max_tokens: int
    seed: int


class Text(NamedTuple):
    """A model's reply, and whether the token limit ended it."""

    text: str
    cut_off: bool = False

    def tagged(self, name: str) -> str:
        """What stands between `<name>` and the last `</name>`; empty if nothing does."""
        _, opened, rest = self.text.partition(f"<{name}>")
        return rest.rpartition(f"</{name}>")[0].strip() if opened else ""


Writer = Callable[[Request], Awaitable[Text]]
"""Takes many requests at once, and raises `NoReplyError` for one that it cannot answer."""


def without_thoughts(text: str) -> str:
    """What a model said after it had finished thinking."""
    return re.sub(r"\A\s*<think>.*", "", text.rpartition("</think>")[2], flags=re.DOTALL).strip()


@contextlib.asynccontextmanager
async def remote_writer(config: WriterConfig) -> AsyncIterator[Writer]:
    async with Endpoint(config) as endpoint:

        async def write(request: Request) -> Text:
            reply = await endpoint.complete(
                request.messages,
                max_completion_tokens=request.max_tokens,
                temperature=config.writer_temperature,
                seed=request.seed,
            )
            return Text(reply.text, reply.cut_off)

        yield write


def local_writer(policy: Policy, config: WriterConfig, rows: int) -> Writer:
    """Decodes up to `rows` requests together. It belongs to one event loop."""
    chat, model = Chat(policy), policy.model.for_sampling()
    sampler = Sampler(model, rows, 1, policy.stop_ids, config.writer_temperature)

    async def write(request: Request) -> Text:
        prompt = chat.prompt(request.messages)
        if (room := model.config.context_length - len(prompt)) < 1:
            raise NoReplyError(f"A prompt of {len(prompt):,} tokens does not fit the model.")
        seed = np.random.SeedSequence(request.seed).generate_state(2)
        [row] = await sampler.open(prompt, seed[None])
        try:
            tokens, _, end = await sampler.sample(row, [], min(request.max_tokens, room))
        finally:
            sampler.close(row)
        cut_off = end != "stopped"
        return Text(chat.decode(tokens if cut_off else tokens[:-1]).text, cut_off)

    return write
