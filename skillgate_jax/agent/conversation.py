"""One episode's exchange with a model, kept as token ids that are only ever appended to."""

import dataclasses
import functools
from collections.abc import Awaitable, Callable, Sequence
from typing import Protocol

import numpy as np

from skillgate_jax.agent.calls import ToolCall, parse_calls
from skillgate_jax.agent.chat import Chat, Decoded
from skillgate_jax.agent.trajectory import Span, Stop, TokenRecord
from skillgate_jax.sampling.sampler import Sampled

# (tokens to append first, token budget, deadline) -> a turn. The sampler is one, a script another.
Speaker = Callable[[Sequence[int], int, float], Awaitable[Sampled]]


@dataclasses.dataclass(frozen=True)
class Turn:
    """What the assistant said, and what cut it off, if anything.

    Attributes:
        input_tokens: How many the model was shown, if that is known; so is `output_tokens`.
        decoded: The text's tokens, if those are known, which begin at `start` of the response.
        parse: Finds calls as its model writes them; by default, in any syntax.
    """

    text: str
    cut_by: Stop | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    decoded: Decoded | None = None
    start: int = 0
    parse: Callable[[str], list[ToolCall]] = dataclasses.field(default=parse_calls, repr=False)

    @functools.cached_property
    def calls(self) -> list[ToolCall]:
        return self.parse(self.text)

    def token_span(self, characters: Span) -> Span | None:
        if self.decoded is None:
            return None
        first, end = self.decoded.tokens_over(characters)
        return self.start + first, self.start + end


class Conversation(Protocol):
    """A policy's side of one episode."""

    async def next_turn(
        self, results: Sequence[str], deadline: float, request: str | None = None
    ) -> Turn | None:
        """Takes a turn; None if there is no room left.

        First it shows the last turn's tool `results`, and then `request` as the user's words.
        """

    def record(self) -> TokenRecord | None:
        """The ids so far, if the policy gives them."""

    def close(self) -> None:
        """Says that the agent has stopped, so that nothing waits for it while it is graded."""


class TokenConversation:
    """Asks a speaker for turns, within the token budgets, and records every id."""

    def __init__(
        self,
        chat: Chat,
        prompt: Sequence[int],
        speak: Speaker,
        turn_tokens: int,
        all_tokens: int,
        on_close: Callable[[], None] = lambda: None,
    ):
        self._chat, self._prompt, self._speak = chat, prompt, speak
        self._turn_tokens, self._all_tokens = turn_tokens, chat.room_after(len(prompt), all_tokens)
        self._on_close = on_close
        self._response: list[int] = []
        self._log_probs: list[float] = []
        self._turn_spans: list[Span] = []

    async def next_turn(
        self, results: Sequence[str], deadline: float, request: str | None = None
    ) -> Turn | None:
        observed = self._chat.observation(results, request) if results or request else []
        start = len(self._response) + len(observed)
        room = self._all_tokens - start
        if room <= 0:
            return None
        tokens, log_probs, end = await self._speak(observed, min(room, self._turn_tokens), deadline)
        self._response += observed + tokens
        self._log_probs += [0.0] * len(observed) + log_probs
        self._turn_spans.append((start, start + len(tokens)))
        full = Stop.EPISODE_TOKENS if room <= self._turn_tokens else Stop.TURN_TOKENS
        cut_by = {"stopped": None, "length": full, "timeout": Stop.TIMEOUT}[end]
        decoded = self._chat.decode(tokens if cut_by else tokens[:-1])
        shown = len(self._prompt) + start
        return Turn(decoded.text, cut_by, shown, len(tokens), decoded, start, self._chat.calls)

    def record(self) -> TokenRecord:
        return TokenRecord(
            np.array(self._prompt, np.int32),
            np.array(self._response, np.int32),
            tuple(self._turn_spans),
            np.array(self._log_probs, np.float32),
        )

    def close(self) -> None:
        """Closing it again does nothing."""
        on_close, self._on_close = self._on_close, lambda: None
        on_close()


def scripted(chat: Chat, turns: Sequence[str | Sequence[int]]) -> Speaker:
    """A speaker that says these turns, given as text or as ids, and ends each properly."""
    remaining = iter(turns)

    async def speak(observed: Sequence[int], budget: int, deadline: float) -> Sampled:
        turn = next(remaining)
        said = chat.encode(chat.with_thought(turn)) if isinstance(turn, str) else turn
        tokens = [*said, chat.end_of_turn]
        end = "stopped" if len(tokens) <= budget else "length"
        return Sampled(tokens[:budget], [0.0] * len(tokens[:budget]), end)  # type: ignore[arg-type]

    return speak
