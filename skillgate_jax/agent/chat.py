"""Between messages and token ids, through the model's own chat template."""

import bisect
import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

from tokenizers.decoders import DecodeStream

from skillgate_jax.agent.calls import CLOSE_THOUGHT, ToolCall, format_call, parse_calls
from skillgate_jax.agent.markers import defuse
from skillgate_jax.agent.prompt import opening_messages
from skillgate_jax.agent.template import Template
from skillgate_jax.agent.tools import tool_schemas
from skillgate_jax.agent.trajectory import Message, Span
from skillgate_jax.errors import UserError
from skillgate_jax.models.policy import Policy
from skillgate_jax.settings import EpisodeConfig
from skillgate_jax.tasks.problem import Problem

_DEFAULTS = EpisodeConfig()


@dataclasses.dataclass(frozen=True)
class Decoded:
    """Text, and the characters of it that each token spells or helps to spell."""

    text: str
    starts: list[int]
    ends: list[int]

    def tokens_over(self, characters: Span) -> Span:
        """The tokens that overlap a span of characters."""
        start, end = characters
        return bisect.bisect_right(self.ends, start), bisect.bisect_left(self.starts, end)


def decode(tokenizer: Any, tokens: Sequence[int]) -> Decoded:
    """Decodes tokens one by one, so that spans refer to them and not to a new split."""
    stream, backend = DecodeStream(skip_special_tokens=False), tokenizer.backend_tokenizer
    pieces = [stream.step(backend, token) for token in tokens]
    # A token that yields nothing holds part of a character, which a later token completes.
    starts = list(itertools.accumulate((len(piece or "") for piece in pieces), initial=0))
    ends = [start + len(piece or "?") for start, piece in zip(starts, pieces, strict=False)]
    return Decoded("".join(filter(None, pieces)), starts[:-1], ends)


class Chat:
    """One model's way of writing a conversation."""

    def __init__(self, policy: Policy, config: EpisodeConfig = _DEFAULTS):
        if not policy.tokenizer.chat_template:
            raise UserError(f"The model in {policy.folder} has no chat template; use a chat model.")
        self.template = Template(policy.tokenizer, config)
        self._tokenizer, self._stop_ids, self._config = policy.tokenizer, policy.stop_ids, config

    @property
    def end_of_turn(self) -> int:
        """The token that the template closes an assistant's turn with."""
        first = self.encode(self.template.after_turn([], "Go on."))[0]
        return first if first in self._stop_ids else self._stop_ids[0]

    def encode(self, text: str) -> list[int]:
        # A folder's name or a JSON string can hold half of a character, which tokenisers refuse.
        whole = text.encode(errors="replace").decode()
        return self._tokenizer.encode(whole, add_special_tokens=False, verbose=False)

    def decode(self, tokens: Sequence[int]) -> Decoded:
        return decode(self._tokenizer, tokens)

    def opening(self, problem: Problem) -> tuple[list[Message], list[int]]:
        """A problem's first messages, and their ids up to where the assistant speaks."""
        config, native = self._config, self.template.has_tools
        shown = opening_messages(problem, config, native, self._defuse)
        ids = self.prompt(shown, tool_schemas(problem.task, config))
        return opening_messages(problem, config, native), ids

    def prompt(self, messages: Sequence[Message], tools: Sequence[Any] = ()) -> list[int]:
        """The ids of a conversation's start, up to where the assistant speaks."""
        turn_markers = self.template.turn_markers
        safe = [m | {"content": defuse(m["content"], turn_markers)} for m in messages]
        return self.encode(self.template.render(safe, tools))

    def room_after(self, prompt_tokens: int, budget: int) -> int:
        """What is left of a budget for the response, if the prompt counts as part of an episode."""
        if not self._config.count_prompt:
            return budget
        if (limit := self._config.max_episode_tokens) <= prompt_tokens:
            raise UserError(
                f"A prompt of {prompt_tokens:,} tokens uses up --max_episode_tokens={limit}, which "
                "includes it under --count_prompt. Raise that budget, or lower --slate_size."
            )
        return min(budget, limit - prompt_tokens)

    def observation(self, results: Sequence[str], request: str | None = None) -> list[int]:
        """The ids between a turn's stop token and the next turn: results, then a user's words."""
        defused = [self._defuse(result) for result in results]
        ids = self.encode(self.template.after_turn(defused, request and self._defuse(request)))
        return ids[1:] if ids[0] in self._stop_ids else ids

    def call(self, name: str, arguments: Mapping[str, Any]) -> str:
        """The text of a call, in this model's syntax."""
        return format_call(name, arguments, self.template.syntax, self.template.argument_markers)

    def calls(self, turn_text: str) -> list[ToolCall]:
        """The calls in a turn that this model wrote."""
        return parse_calls(turn_text, self.template.syntax, in_thought=self.template.opens_thought)

    def with_thought(self, turn_text: str) -> str:
        """A scripted turn, after an empty thought if the model must think and the turn does not."""
        return turn_text if CLOSE_THOUGHT in turn_text else self.template.empty_thought + turn_text

    def _defuse(self, text: str) -> str:
        return defuse(text, self.template.markers)
