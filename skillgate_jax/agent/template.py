"""What a model's chat template does, found out by rendering small conversations with it."""

import re
from collections.abc import Sequence
from typing import Any

from skillgate_jax.agent.calls import CLOSE_THOUGHT, OPEN_THOUGHT, Syntax, format_call
from skillgate_jax.agent.markers import MARKERS, TAGS, TURN_MARKERS, any_of
from skillgate_jax.agent.prompt import tool_responses
from skillgate_jax.agent.tools import TOOL_SCHEMAS
from skillgate_jax.agent.trajectory import Message
from skillgate_jax.errors import UserError
from skillgate_jax.settings.prompt import PromptConfig

# Llama 3.2 would write today's date, and a run would then change when it is resumed tomorrow.
_LLAMA_DATE = "26 Jul 2024"
_TOOL_SYNTAXES: tuple[Syntax, ...] = ("hermes", "xml", "llama")
_HELLO: Message = {"role": "user", "content": "Hello"}
_ANSWER: Message = {"role": "assistant", "content": "ASSISTANT-TURN"}
_PROBE: Any = {"name": "read", "arguments": {"path": "ASSISTANT-CALL"}}
_CALL: Message = {
    "role": "assistant",
    "content": "",
    "tool_calls": [{"type": "function", "function": _PROBE}],
}


class Template:
    """A tokeniser's chat template, under some settings.

    Attributes:
        options: The keywords that it is rendered with.
        syntax: How it writes calls; "json" if it has no way that is known here.
        opens_thought: Whether the assistant's turn starts inside a think block.
        empty_thought: What the assistant writes to be done with thinking, if it has to.
        markers: What text from skills, tasks and tools must not hold.
        turn_markers: What not even a system prompt may hold, which can explain calls and thoughts.
        argument_markers: What is escaped when a call is written.
    """

    def __init__(self, tokenizer: Any, config: PromptConfig):
        self._tokenizer = tokenizer
        source = tokenizer.get_chat_template(tools=TOOL_SCHEMAS)
        self.options: dict[str, Any] = (
            {"date_string": _LLAMA_DATE} if "date_string" in source else {}
        )
        switchable = "enable_thinking" in source
        if switchable and config.thinking != "model":
            self.options["enable_thinking"] = config.thinks
        self.syntax = self._tool_syntax() if config.tool_prompt == "template" else "json"

        cue = self._render([_HELLO]).rstrip()
        self.opens_thought = cue.endswith(OPEN_THOUGHT)
        thinks = self.opens_thought or (switchable and not cue.endswith(CLOSE_THOUGHT))
        if config.thinking == ("off" if thinks else "on"):
            habit = "always" if thinks else "never"
            raise UserError(f"The model's chat template {habit} thinks. Leave out --thinking.")
        opening = "" if self.opens_thought else f"{OPEN_THOUGHT}\n"
        self.empty_thought = f"{opening}\n{CLOSE_THOUGHT}\n\n" if thinks else ""

        own = [*_marker_tokens(tokenizer), *TURN_MARKERS.findall(source)]
        own = list(dict.fromkeys([*own, *self._role_cues(own)]))
        self.markers = any_of([*own, *(tag for tag in TAGS if tag in source)])
        self.turn_markers = any_of(text for text in own if text not in TAGS)
        self.argument_markers = re.compile(f"{self.markers.pattern}|{MARKERS.pattern}")

    @property
    def has_tools(self) -> bool:
        """Whether it describes the tools and frames their results itself."""
        return self.syntax != "json"

    def render(self, messages: Sequence[Message], tools: Sequence[Any] = ()) -> str:
        """The text up to where the assistant speaks next."""
        return self._render(messages, tools if self.has_tools else ())

    def after_turn(self, results: Sequence[str], request: str | None = None) -> str:
        """The text from the end of an assistant's turn to the start of its next.

        It is cut from a conversation with a stand-in for that turn. A template given the real
        history may rewrite it, and Qwen's drop earlier reasoning.
        """
        if self.has_tools and results:
            turn, mark = _CALL, format_call(**_PROBE, syntax=self.syntax)
            later = [{"role": "tool", "content": result} for result in results]
        else:
            turn, mark = _ANSWER, _ANSWER["content"]
            later = [{"role": "user", "content": tool_responses(results)}] if results else []
        later += [{"role": "user", "content": request}] if request else []
        if after := self.render([_HELLO, turn, *later], TOOL_SCHEMAS).partition(mark)[2]:
            return after
        raise UserError("The model's chat template leaves out earlier turns; use a chat model.")

    def _role_cues(self, markers: Sequence[str]) -> list[str]:
        """Plain text that it starts turns with, such as `### User:`. A bare word is no cue."""
        said = _HELLO["content"], _ANSWER["content"]
        turns = self._render([_HELLO, _ANSWER, _HELLO]).partition(said[0])[2]
        pieces = map(str.strip, any_of([*markers, *TAGS, *said, "\n"]).split(turns))
        return [piece for piece in pieces if re.search(r"\w", piece) and re.search(r"\W", piece)]

    def _tool_syntax(self) -> Syntax:
        result = {"role": "tool", "content": "TOOL-RESULT"}
        try:
            text = self._render([_HELLO, _CALL, result], TOOL_SCHEMAS)
        except UserError:  # Some refuse any role but the user's and the assistant's.
            return "json"
        shown = result["content"] in text and TOOL_SCHEMAS[0]["function"]["description"] in text
        known = (each for each in _TOOL_SYNTAXES if format_call(**_PROBE, syntax=each) in text)
        return next(known, "json") if shown else "json"

    def _render(self, messages: Sequence[Message], tools: Sequence[Any] = ()) -> str:
        try:
            return self._tokenizer.apply_chat_template(
                messages, tools or None, tokenize=False, add_generation_prompt=True, **self.options
            )
        except Exception as error:  # It is a program, which transformers runs in Jinja's sandbox.
            raise UserError(f"The model's chat template refused the prompt: {error}") from error


def _marker_tokens(tokenizer: Any) -> list[str]:
    """Added tokens that give structure. Others stand for plain text, such as runs of spaces."""
    return [
        token.content
        for token in tokenizer.added_tokens_decoder.values()
        if len(token.content.strip()) > 1 and (token.special or token.content[0] in "<[")
    ]
