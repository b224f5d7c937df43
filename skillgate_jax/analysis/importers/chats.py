"""OpenAI-style message lists, and the prompt and completion pairs that TRL and verl dump."""

import hashlib
import itertools
import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from skillgate_jax.agent.calls import format_turn, quote_prose
from skillgate_jax.agent.trajectory import Message
from skillgate_jax.analysis.importers.log import Log, as_score, text_of

_PAIRS = (("prompt", "completion"), ("prompt", "response"), ("input", "output"))
# verl decodes without special tokens, which leaves each role's name on a line of its own.
_CHATML = re.compile(r"(?:<\|im_end\|>\s*)?<\|im_start\|>(\w+)\n")
_BARE_ROLES = re.compile(
    r"(?:(?<=</tool_call>)\n?|^)(user|tool)\n(?=<tool_response)|(?<=</tool_response>)\n?(assistant)\n",
    re.MULTILINE,
)
_ERROR = re.compile(r'\s*(?:error\b|<tool_use_error>|\{\s*"error")', re.IGNORECASE)


def is_chat(record: Mapping[str, Any]) -> bool:
    return "messages" in record or any(a in record and b in record for a, b in _PAIRS)


def chat_log(record: Mapping[str, Any]) -> Log:
    """Rollouts form a group if they share a `group` or else a prompt, within their `step`."""
    raw = record.get("messages")
    if raw is None:
        pairs = [(record[a], record[b]) for a, b in _PAIRS if a in record and b in record]
        if not pairs:
            raise ValueError("it has neither messages nor a prompt and its completion")
        raw = [*_split_turns(pairs[0][0], "user"), *_split_turns(pairs[0][1], "assistant")]
    messages, failed = _normalised(raw)
    opening = list(itertools.takewhile(lambda message: message["role"] != "assistant", messages))
    prompt_id = hashlib.sha256(json.dumps(opening).encode()).hexdigest()[:12]
    group = _first(record, "group", "group_id", "group_index", "uid") or prompt_id
    return Log(
        messages=messages,
        failed=failed,
        task_id=_first(record, "task_id", "instance_id")
        or (f"prompt-{prompt_id}" if opening else None),
        benchmark=_first(record, "benchmark", "bench", "data_source") or "",
        group=f"{record.get('step', '')}/{group}",
        score=as_score(record.get("reward", record.get("score"))),
    )


def _split_turns(value: Any, role: str) -> list[Message]:
    """Messages as they are, or from text that starts in `role` and may go on in others."""
    if not isinstance(value, str):
        return list(value)
    if not _CHATML.search(value):  # Where turns are marked, a role's bare name is only text.
        value = _BARE_ROLES.sub(lambda match: f"<|im_start|>{match[1] or match[2]}\n", value)
    first, *rest = _CHATML.split(value)
    turns = [(role, first), *zip(rest[::2], rest[1::2], strict=True)]
    messages = [
        {"role": "tool" if text.startswith("<tool_response") else speaker, "content": content}
        for speaker, text in turns
        if (content := text.rstrip().removesuffix("<|im_end|>"))
    ]
    # A prompt ends with the header of the turn to come, and maybe with an opened thought.
    opened = role != "assistant" and messages and messages[-1]["role"] == "assistant"
    return messages[:-1] if opened else messages


def _first(record: Mapping[str, Any], *keys: str) -> str | None:
    return next((str(record[key]) for key in keys if record.get(key) is not None), None)


def _normalised(raw: Sequence[Message]) -> tuple[list[Message], set[tuple[int, int]]]:
    """Text messages, and the calls whose result reads as an error: the format has no flag."""
    native = any(message.get("tool_calls") for message in raw)
    messages, failed, turn, places, answered = [], set(), -1, dict[Any, int](), 0
    for message in raw:
        role, text = message["role"], text_of(message.get("content"))
        if role == "assistant":
            calls, turn, answered = message.get("tool_calls") or [], turn + 1, 0
            places = {call["id"]: place for place, call in enumerate(calls) if call.get("id")}
            functions = [call.get("function", call) for call in calls]
            text = text_of([quote_prose(text_of(message.get("reasoning_content"))), text])
            if native:
                text = format_turn(text, [(f["name"], f.get("arguments", {})) for f in functions])
        elif role == "tool":
            if _ERROR.match(text):
                failed.add((turn, places.get(message.get("tool_call_id"), answered)))
            answered += 1
        messages.append({"role": role, "content": text})
    return messages, failed
