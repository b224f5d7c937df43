"""Claude Code's stream-json output and its saved transcripts: one episode in a session."""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from skillgate_jax.agent.calls import format_turn
from skillgate_jax.analysis.importers.log import Log, text_of

_INPUT_COUNTS = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")


@dataclasses.dataclass
class _Turn:
    index: int
    message: dict[str, str]
    prose: list[str] = dataclasses.field(default_factory=list)
    calls: list[tuple[str, Any]] = dataclasses.field(default_factory=list)
    usage: Mapping[str, int] = dataclasses.field(default_factory=dict)


def is_event(record: Mapping[str, Any]) -> bool:
    marks = ("session_id", "sessionId", "leafUuid", "messageId", "message")
    return isinstance(record.get("type"), str) and any(mark in record for mark in marks)


def session_logs(events: Iterable[Mapping[str, Any]]) -> Iterator[Log]:
    """One for each session. Streams that were appended to one file hold several."""
    current, count = None, 0

    def session(event: Mapping[str, Any]) -> int:
        nonlocal current, count
        if event.get("subtype") == "init" and not event.get("parent_tool_use_id"):
            count += current not in (None, event.get("session_id"))
            current = event.get("session_id")
        return count

    return (_session_log(own) for _, own in itertools.groupby(events, session))


def _session_log(events: Iterable[Mapping[str, Any]]) -> Log:
    """One model turn may span several events. A sub-agent's turns count as the agent's own."""
    log, cwd, totals = Log(messages=[]), None, None
    turns: dict[Any, _Turn] = {}
    places: dict[str, tuple[int, int]] = {}
    for number, event in enumerate(events):
        cwd = cwd or event.get("cwd")
        if event.get("type") == "result":
            totals = event.get("usage")
        elif event.get("type") == "assistant":
            key = event["message"].get("id", number)
            if key not in turns:
                turns[key] = _Turn(len(turns), {"role": "assistant", "content": ""})
                log.messages.append(turns[key].message)
            _extend(turns[key], event["message"], places)
        elif event.get("type") == "user":
            _add_results(log, event, places)
    for turn in turns.values():
        turn.message["content"] = format_turn(text_of(turn.prose), turn.calls)
    usages = [totals] if totals else [turn.usage for turn in turns.values() if turn.usage]
    return dataclasses.replace(
        log,
        cwd=cwd or "/",
        input_tokens=_total(usages, _INPUT_COUNTS),
        output_tokens=_total(usages, ["output_tokens"]),
    )


def _total(usages: Sequence[Mapping[str, int]], names: Sequence[str]) -> int | None:
    return sum(usage.get(name) or 0 for usage in usages for name in names) if usages else None


def _blocks(message: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    content = message["content"]
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _extend(turn: _Turn, message: Mapping[str, Any], places: dict[str, tuple[int, int]]) -> None:
    turn.usage = message.get("usage") or turn.usage
    for block in _blocks(message):
        if block["type"] != "tool_use":
            turn.prose.append(block.get("text") or block.get("thinking") or "")
        elif block["id"] not in places:
            places[block["id"]] = (turn.index, len(turn.calls))
            turn.calls.append((block["name"], block["input"]))


def _add_results(log: Log, event: Mapping[str, Any], places: Mapping[str, tuple[int, int]]) -> None:
    # A skill's body, and a sub-agent's brief, arrive as user messages that no user wrote.
    injected = any(event.get(flag) for flag in ("isSynthetic", "isMeta", "parent_tool_use_id"))
    for block in _blocks(event["message"]):
        is_result = block["type"] == "tool_result"
        text = text_of(block.get("content") if is_result else block)
        log.messages.append({"role": "tool" if is_result or injected else "user", "content": text})
        if block.get("is_error") and block.get("tool_use_id") in places:
            log.failed.add(places[block["tool_use_id"]])
