"""Tool calls in an assistant's turn, in each family's syntax, with the places they came from."""

import dataclasses
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal

from skillgate_jax.agent.located_json import load, member_spans, string_offsets
from skillgate_jax.agent.markers import MARKERS, defuse, respell
from skillgate_jax.agent.trajectory import Span

Syntax = Literal["json", "hermes", "xml", "llama"]
"""JSON in tags on one line, or on three (Qwen2.5, Qwen3); XML in tags (Qwen3.5); bare JSON."""

OPEN_TAG, CLOSE_TAG = "<tool_call>", "</tool_call>"
OPEN_THOUGHT, CLOSE_THOUGHT = "<think>", "</think>"

_TAG = re.compile(r"</?tool_call>")
# These step over strings, which may hold tags and braces. Possessive, so they never backtrack.
_STRING = r'"(?:[^"\\\n]|\\.)*+"'
_JSON_BODY = re.compile(rf'\s*+\{{(?:{_STRING}|[^"<\\])*+(?=</tool_call>)')
_TO_BRACE = re.compile(rf'(?:{_STRING}|[^"{{}}])*+([{{}}])')
# Without Llama's own tag, only this very opening tells a call from an answer in JSON.
_BARE_OBJECT = (
    r'\{\s*+(?:"type"\s*+:\s*+"function"\s*+,\s*+)?"name"\s*+:\s*+"[^"\n]*+"\s*+,\s*+"parameters"'
)
_BARE_START = re.compile(rf"(<\|python_tag\|>)|(?:^|(?<=[;>}}]))[ \t]*+()(?={_BARE_OBJECT})", re.M)
_XML_FUNCTION = re.compile(r"\s*<function=([^<>]*)>")
_XML_PARAMETER = re.compile(r"\s*<parameter=([^<>]*)>\n?(.*?)\n?</parameter>", re.DOTALL)
_XML_END = re.compile(r"\s*</function>\s*")
_XML_NAME = re.compile(r"[\w.-]+")
_PYTHON_CONSTANTS = {"True": True, "False": False}  # As Qwen3.5's template writes them.


@dataclasses.dataclass(frozen=True)
class ToolCall:
    """One call, well formed or not.

    Attributes:
        name: The tool as written. Empty for a malformed call.
        arguments: Decoded values. XML values are trimmed, and read as JSON where they can be.
        span: The call in the turn's text, tags included.
        error: What is wrong with a malformed call, in words for the model.
        verbatim: For XML, each value as written, without the newlines that frame it.
        offsets: For each string argument, where its characters start in the turn, and its end.
    """

    name: str
    arguments: dict[str, Any]
    span: Span
    error: str | None = None
    verbatim: Mapping[str, str] = dataclasses.field(default_factory=dict, repr=False)
    offsets: Mapping[str, Sequence[int]] = dataclasses.field(default_factory=dict, repr=False)

    @property
    def tool(self) -> str:
        """The name in lower case, without a namespace such as `functions.`."""
        return self.name.rpartition(".")[2].lower()

    def locate(self, key: str, span: Span) -> Span:
        """Finds part of a string argument in the turn. Without offsets, gives the whole call."""
        offsets = self.offsets.get(key)
        return (offsets[span[0]], offsets[span[1]]) if offsets else self.span


def parse_calls(
    turn_text: str, syntax: Syntax | None = None, *, in_thought: bool = False
) -> list[ToolCall]:
    """Finds a turn's calls in order, in linear time. A malformed one has its `error` set.

    Args:
        turn_text: What the assistant wrote. Calls in its reasoning are not calls.
        syntax: The model's, if it is known. JSON and XML are both taken between tags.
        in_thought: Whether the prompt left a think block open.
    """
    if in_thought or turn_text.lstrip().startswith(OPEN_THOUGHT):
        end = turn_text.find(CLOSE_THOUGHT)
        return _calls_from(turn_text, end, syntax) if end >= 0 else []
    # A log does not say whether its prompt opened a thought, but a closing tag outside calls does.
    calls = _calls_from(turn_text, 0, syntax)
    for first, last in gaps(turn_text, [call for call in calls if not call.error]):
        if (end := turn_text.find(CLOSE_THOUGHT, first, last)) >= 0:
            return _calls_from(turn_text, end, syntax)
    return calls


def gaps(turn_text: str, calls: Sequence[ToolCall]) -> Iterator[Span]:
    """The parts of a turn that lie outside these calls."""
    edges = [0, *(edge for call in calls for edge in call.span), len(turn_text)]
    return zip(edges[::2], edges[1::2], strict=True)


def format_call(
    name: str,
    arguments: Mapping[str, Any],
    syntax: Syntax = "json",
    markers: re.Pattern[str] = MARKERS,
) -> str:
    """Writes one call, tags included. `markers` in its arguments are escaped, to stay text."""
    key = "parameters" if syntax == "llama" else "arguments"
    body = _escaped_json({"name": name, key: dict(arguments)}, markers)
    values = {key: _as_text(value) for key, value in arguments.items()}
    # XML has no escapes, so a call that needs them is written as JSON.
    if (
        syntax == "xml"
        and all(map(_XML_NAME.fullmatch, [name, *values]))
        and not any(markers.search(x) or "</parameter>" in x for x in values.values())
    ):
        lines = (f"<parameter={key}>\n{value}\n</parameter>" for key, value in values.items())
        body = "\n".join([f"<function={name}>", *lines, "</function>"])
    gap = "" if syntax == "json" else "\n"
    return body if syntax == "llama" else gap.join([OPEN_TAG, body, CLOSE_TAG])


def format_turn(prose: str, calls: Sequence[tuple[str, Any]]) -> str:
    """The text of a turn whose calls came apart from its prose, as an API's do.

    Arguments may be an object or its JSON. The prose can neither add a call nor hide one.
    """
    written = (_escaped_json({"name": name, "arguments": _decoded(x)}) for name, x in calls)
    parts = [quote_prose(prose)] if prose else []
    return "\n".join([*parts, *(OPEN_TAG + call + CLOSE_TAG for call in written)])


def quote_prose(prose: str) -> str:
    """Defuses whatever would parse as a call, and a thought that is never closed."""
    tags = [_TAG.pattern, r"<\|python_tag\|>", _BARE_OBJECT]
    return defuse(prose, re.compile("|".join(tags + [OPEN_THOUGHT] * (CLOSE_THOUGHT not in prose))))


def _decoded(arguments: Any) -> Any:
    try:
        return load(arguments or "{}") if isinstance(arguments, str) else arguments
    except ValueError:
        return arguments  # Parsing the turn will say what is wrong with it.


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _escaped_json(value: Any, markers: re.Pattern[str] = MARKERS) -> str:
    return respell(_as_text(value), markers, lambda first: f"\\u{ord(first):04x}")


def _calls_from(text: str, start: int, syntax: Syntax | None) -> list[ToolCall]:
    if syntax is not None:
        return list((_bare_calls if syntax == "llama" else _tagged_calls)(text, start))
    bare, tag = _BARE_START.search(text, start), text.find(OPEN_TAG, start)
    return _calls_from(text, start, "llama" if bare and not 0 <= tag < bare.end() else "json")


def _tagged_calls(text: str, end: int) -> Iterator[ToolCall]:
    while (start := text.find(OPEN_TAG, end)) >= 0:
        body = start + len(OPEN_TAG), _body_end(text, start + len(OPEN_TAG))
        if text.startswith(CLOSE_TAG, end := body[1]):
            end += len(CLOSE_TAG)
            yield _parse(text, body, (start, end))
        else:
            yield ToolCall("", {}, (start, end), f"the call has no {CLOSE_TAG}")


def _bare_calls(text: str, end: int) -> Iterator[ToolCall]:
    while opening := _BARE_START.search(text, end):
        end = _object_end(text, opening.end())
        span = max(opening.start(1), opening.start(2)), end
        yield _parse(text, (opening.end(), end), span, key="parameters")


def _object_end(text: str, at: int) -> int:
    """Just after the brace that closes the next object, or else the end of the text."""
    depth = 0
    while brace := _TO_BRACE.match(text, at):
        at, depth = brace.end(), depth + (1 if brace[1] == "{" else -1)
        if depth <= 0:
            return at
    return len(text)


def _parse(text: str, body: Span, span: Span, key: str = "arguments") -> ToolCall:
    inside, offsets = text[slice(*body)], range(body[0], body[1] + 1)
    is_xml = inside.lstrip().startswith("<")
    try:
        call = (
            _parse_xml(inside, offsets, span) if is_xml else _parse_json(inside, offsets, span, key)
        )
    except ValueError as error:
        return ToolCall("", {}, span, str(error))
    named = isinstance(call.name, str) and call.name
    return call if named else ToolCall("", {}, span, "the call has no name")


def _body_end(text: str, start: int) -> int:
    if body := _JSON_BODY.match(text, start):
        return body.end()
    tag = _TAG.search(text, start)
    return tag.start() if tag else len(text)


def _parse_json(body: str, offsets: Sequence[int], span: Span, key: str) -> ToolCall:
    call = load(body)
    if not isinstance(call, dict):
        raise ValueError("the call must be an object with a name and arguments")
    name, arguments = call.get("name", ""), call.get(key, {})
    if key in call:
        start, end = member_spans(body)[key]
        body, offsets = body[start:end], offsets[start : end + 1]
    if isinstance(arguments, str):  # OpenAI's form encodes the object a second time.
        body, offsets, arguments = arguments, string_offsets(body, offsets), load(arguments)
    if not isinstance(arguments, dict):
        raise ValueError("arguments must be an object")
    strings = {
        key: string_offsets(body[start:end], offsets[start : end + 1])
        for key, (start, end) in member_spans(body).items()
        if isinstance(arguments.get(key), str)
    }
    return ToolCall(name, arguments, span, offsets=strings)


def _parse_xml(body: str, offsets: Sequence[int], span: Span) -> ToolCall:
    if not (function := _XML_FUNCTION.match(body)):
        raise ValueError("the call must start with <function=NAME>")
    arguments, verbatim, strings, at = {}, {}, {}, function.end()
    while parameter := _XML_PARAMETER.match(body, at):
        key, value, at = parameter[1].strip(), parameter[2], parameter.end()
        trimmed, start = value.strip(), parameter.end(2) - len(value.lstrip())
        verbatim[key], strings[key] = value, offsets[start : start + len(trimmed) + 1]
        try:
            arguments[key] = load(trimmed)
        except ValueError:
            arguments[key] = _PYTHON_CONSTANTS.get(trimmed, trimmed)
        else:
            strings[key] = string_offsets(trimmed, strings[key]) if trimmed[0] == '"' else ()
    if not _XML_END.fullmatch(body, at):
        raise ValueError("expected <parameter=NAME>...</parameter> or </function>")
    return ToolCall(function[1].strip(), arguments, span, verbatim=verbatim, offsets=strings)
