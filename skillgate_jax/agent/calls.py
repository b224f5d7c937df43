"""Tool calls in an assistant's turn, in JSON or XML syntax, with the places they came from."""

import dataclasses
import json
import re
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NoReturn

Span = tuple[int, int]
"""A half-open range of characters."""

OPEN_TAG, CLOSE_TAG = "<tool_call>", "</tool_call>"

_MAX_DEPTH = 32
_TAG = re.compile(r"</?tool_call>")
# Steps over strings, which may hold the tags. Possessive, so that it never backtracks.
_JSON_BODY = re.compile(r'\s*+\{(?:"(?:[^"\\\n]|\\.)*+"|[^"<\\])*+(?=</tool_call>)')
_JSON_GAP = re.compile(r"[\s:,]*")
_JSON_CHARACTER = re.compile(r"\\ud[89ab]..\\ud[c-f]..|\\u....|\\.|.", re.IGNORECASE)
_XML_FUNCTION = re.compile(r"\s*<function=([^<>]*)>")
_XML_PARAMETER = re.compile(r"\s*<parameter=([^<>]*)>\n?(.*?)\n?</parameter>", re.DOTALL)
_XML_END = re.compile(r"\s*</function>\s*")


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


def parse_calls(turn_text: str) -> list[ToolCall]:
    """Finds a turn's calls in order, in linear time. A malformed one has its `error` set."""
    calls, end = [], 0
    while (start := turn_text.find(OPEN_TAG, end)) >= 0:
        body_start = start + len(OPEN_TAG)
        body_end = _body_end(turn_text, body_start)
        closed = turn_text.startswith(CLOSE_TAG, body_end)
        end = body_end + closed * len(CLOSE_TAG)
        try:
            if not closed:
                raise ValueError(f"the call has no {CLOSE_TAG}")
            calls.append(_parse_body(turn_text[body_start:body_end], (start, end)))
        except ValueError as error:
            calls.append(ToolCall("", {}, (start, end), str(error)))
    return calls


def format_call(
    name: str, arguments: Mapping[str, Any], syntax: Literal["json", "xml"] = "json"
) -> str:
    """Writes one call, tags included. XML has no escapes, so its values cannot hold its tags."""
    if syntax == "json":
        return OPEN_TAG + _as_text({"name": name, "arguments": dict(arguments)}) + CLOSE_TAG
    if syntax != "xml":
        raise ValueError(f"syntax={syntax!r}; it must be 'json' or 'xml'.")
    values = [f"<parameter={key}>\n{_as_text(x)}\n</parameter>" for key, x in arguments.items()]
    return "\n".join([OPEN_TAG, f"<function={name}>", *values, "</function>", CLOSE_TAG])


def format_turn(prose: str, calls: Sequence[tuple[str, Any]]) -> str:
    """The text of a turn whose calls came apart from its prose, as an API's do.

    Arguments may be an object or its JSON. Tags in the prose are defused: they called nothing.
    """
    written = (_as_text({"name": name, "arguments": _decoded(value)}) for name, value in calls)
    parts = [_TAG.sub(lambda tag: f"<\u200b{tag[0][1:]}", prose)] if prose else []
    return "\n".join([*parts, *(OPEN_TAG + call + CLOSE_TAG for call in written)])


def _decoded(arguments: Any) -> Any:
    try:
        return _load(arguments or "{}") if isinstance(arguments, str) else arguments
    except ValueError:
        return arguments  # Parsing the turn will say what is wrong with it.


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _body_end(text: str, start: int) -> int:
    if body := _JSON_BODY.match(text, start):
        return body.end()
    tag = _TAG.search(text, start)
    return tag.start() if tag else len(text)


def _parse_body(body: str, span: Span) -> ToolCall:
    parse = _parse_xml if body.lstrip().startswith("<") else _parse_json
    first = span[0] + len(OPEN_TAG)
    call = parse(body, range(first, first + len(body) + 1), span)
    if not isinstance(call.name, str) or not call.name:
        raise ValueError("the call has no name")
    return call


def _parse_json(body: str, offsets: Sequence[int], span: Span) -> ToolCall:
    call = _load(body)
    if not isinstance(call, dict):
        raise ValueError("the call must be an object with a name and arguments")
    name, arguments = call.get("name", ""), call.get("arguments", {})
    if "arguments" in call:
        start, end = _member_spans(body)["arguments"]
        body, offsets = body[start:end], offsets[start : end + 1]
    if isinstance(arguments, str):  # OpenAI's form encodes the object a second time.
        body, offsets, arguments = arguments, _string_offsets(body, offsets), _load(arguments)
    if not isinstance(arguments, dict):
        raise ValueError("arguments must be an object")
    strings = {
        key: _string_offsets(body[start:end], offsets[start : end + 1])
        for key, (start, end) in _member_spans(body).items()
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
            arguments[key] = _load(trimmed)
        except ValueError:
            arguments[key] = trimmed
        else:
            strings[key] = _string_offsets(trimmed, strings[key]) if trimmed[0] == '"' else ()
    if not _XML_END.fullmatch(body, at):
        raise ValueError("expected <parameter=NAME>...</parameter> or </function>")
    return ToolCall(function[1].strip(), arguments, span, verbatim=verbatim, offsets=strings)


def _load(text: str) -> Any:
    """Decodes strict JSON that is safe to store and to tokenise, or raises `ValueError`."""

    def refuse(constant: str) -> NoReturn:
        raise ValueError(f"invalid JSON: {constant}")

    try:
        value = json.loads(text, parse_constant=refuse)
        _check_depth(value)
        json.dumps(value, ensure_ascii=False).encode()
    except json.JSONDecodeError as error:
        raise ValueError(f"invalid JSON: {error.msg}") from error
    except UnicodeError as error:
        raise ValueError("invalid JSON: half of a surrogate pair") from error
    except RecursionError as error:
        raise ValueError("invalid JSON: nested too deeply") from error
    return value


def _check_depth(value: Any, depth: int = 0) -> None:
    if depth > _MAX_DEPTH:
        raise RecursionError
    if isinstance(value, dict | list):
        for child in value.values() if isinstance(value, dict) else value:
            _check_depth(child, depth + 1)


def _member_spans(text: str) -> dict[str, Span]:
    """Where each value of a valid JSON object lies. `json` itself keeps no positions."""

    def skip_gap(at: int) -> int:
        gap = _JSON_GAP.match(text, at)
        return gap.end() if gap else at

    decoder, spans, end = json.JSONDecoder(), {}, text.index("{") + 1
    while text[key_start := skip_gap(end)] != "}":
        key, key_end = decoder.raw_decode(text, key_start)
        _, end = decoder.raw_decode(text, start := skip_gap(key_end))
        spans[key] = start, end
    return spans


def _string_offsets(literal: str, offsets: Sequence[int]) -> Sequence[int]:
    """The offsets of a JSON string's decoded characters, given those of its quoted form."""
    if "\\" not in literal:
        return offsets[1:-1]
    return tuple(offsets[match.start()] for match in _JSON_CHARACTER.finditer(literal, 1))
