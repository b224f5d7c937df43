"""SFT data: successful episodes in a form that belongs to no model, and its stored format.

A record has no system prompt and no call syntax. Whoever learns from it supplies its own.
"""

import dataclasses
import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from skillgate_jax.agent.calls import CLOSE_THOUGHT, ToolCall, parse_calls
from skillgate_jax.agent.trajectory import Message
from skillgate_jax.errors import UserError
from skillgate_jax.skills.files import line_error
from skillgate_jax.tasks.task import Task

FORMAT_VERSION = 1
DATA_FILE = "sft.jsonl"
MAX_RECORD_BYTES = 2**26

_TEXT_ARGUMENTS = ("path", "command")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Demonstration:
    """One episode to imitate.

    Attributes:
        skills: The description of each listed skill, in the order of the slate.
        messages: All that followed the instruction. Each has a `role` and its `content`; an
            assistant's may have `tool_calls`, each a `name` and its `arguments`.
        reads: The skills that it opened.
        model: Who played it.
        nudge: The hidden advice that it had: "use", "skip" or "none".
        reasoning: Why it read or skipped, as a model explained afterwards.
    """

    task_id: str
    instruction: str
    skills: Mapping[str, str]
    messages: Sequence[Message]
    reads: Sequence[str] = ()
    model: str = ""
    nudge: str = "none"
    reasoning: str = ""

    @property
    def task(self) -> Task:
        return Task(task_id=self.task_id, instruction=self.instruction, skills=())

    @property
    def instruction_hash(self) -> str:
        return self.task.instruction_hash

    def to_line(self) -> str:
        return json.dumps({"format_version": FORMAT_VERSION, **vars(self)}) + "\n"


def neutral_messages(messages: Sequence[Message]) -> list[Message]:
    """An episode from its first turn on, with calls set apart and hidden thoughts removed."""
    first = [message["role"] for message in messages].index("assistant")
    return [
        _neutral_turn(each["content"])
        if each["role"] == "assistant"
        else {"role": each["role"], "content": each["content"]}
        for each in messages[first:]
    ]


def read_demonstrations(path: str | Path) -> Iterator[Demonstration]:
    """The records of a file, or of the folder that `skillgate sft` wrote."""
    file = Path(path).expanduser()
    file = file / DATA_FILE if file.is_dir() else file
    if not file.is_file():
        raise UserError(f"{file} does not exist. Give --warm_start_data what `skillgate sft` made.")
    with file.open("rb") as stream:
        for number, line in enumerate(iter(lambda: stream.readline(MAX_RECORD_BYTES), b""), 1):
            try:
                if line.strip():
                    yield _from_record(json.loads(line))
            except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
                cause = f"this is no SFT record ({error!r:.200}). Correct or remove it."
                raise line_error(file, number, cause) from None


def _neutral_turn(text: str) -> Message:
    calls = parse_calls(text)
    prose = text[: calls[0].span[0]] if calls else text
    message: Message = {"role": "assistant", "content": prose.rpartition(CLOSE_THOUGHT)[2].strip()}
    listed = [{"name": call.tool, "arguments": _arguments(call)} for call in calls]
    return message | ({"tool_calls": listed} if calls else {})


def _arguments(call: ToolCall) -> dict[str, Any]:
    """As the tools took them. XML has no types, so its `007` may have been a file's name."""
    arguments = dict(call.arguments)
    for key, written in call.verbatim.items():
        if key == "content":
            arguments[key] = written
        elif key in _TEXT_ARGUMENTS and not isinstance(arguments[key], str):
            arguments[key] = written.strip()
    return arguments


def _from_record(record: dict[str, Any]) -> Demonstration:
    if record.pop("format_version") > FORMAT_VERSION:
        raise ValueError("it was written by a newer SkillGate")
    shown = Demonstration(**record)
    texts = [shown.instruction, shown.reasoning, *shown.skills.values()]
    "".join([*texts, *(message["content"] for message in shown.messages)]).encode()  # All text?
    roles = "".join(message["role"][0] for message in shown.messages)
    if not roles.startswith("a") or "aa" in roles or set(roles) - set("atu"):
        raise ValueError("its messages must begin with the assistant's, and take turns")
    for call in (call for message in shown.messages for call in message.get("tool_calls", ())):
        if not isinstance(call["name"], str) or not isinstance(call["arguments"], dict):
            raise ValueError("a call needs a name, and arguments that are an object")
    return shown
