"""Strict JSON, and the places in the text that its values came from."""

import json
import re
from collections.abc import Sequence
from typing import Any, NoReturn

from skillgate_jax.skills.nesting import require_shallow

_MAX_DEPTH = 32
_JSON_GAP = re.compile(r"[\s:,]*")
_JSON_CHARACTER = re.compile(r"\\ud[89ab]..\\ud[c-f]..|\\u....|\\.|.", re.IGNORECASE)


def load(text: str) -> Any:
    """Decodes strict JSON that is safe to store and to tokenise, or raises `ValueError`."""

    def refuse(constant: str) -> NoReturn:
        raise json.JSONDecodeError(constant, text, 0)

    try:
        value = json.loads(text, parse_constant=refuse)
        require_shallow(value, _MAX_DEPTH)
        json.dumps(value, ensure_ascii=False, allow_nan=False).encode()
    except json.JSONDecodeError as error:
        raise ValueError(f"invalid JSON: {error.msg}") from error
    except UnicodeError as error:
        raise ValueError("invalid JSON: half of a surrogate pair") from error
    except ValueError as error:
        raise ValueError("invalid JSON: a number is too large") from error
    except RecursionError as error:
        raise ValueError("invalid JSON: nested too deeply") from error
    return value


def member_spans(text: str) -> dict[str, tuple[int, int]]:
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


def string_offsets(literal: str, offsets: Sequence[int]) -> Sequence[int]:
    """The offsets of a JSON string's decoded characters, given those of its quoted form."""
    if "\\" not in literal:
        return offsets[1:-1]
    return tuple(offsets[match.start()] for match in _JSON_CHARACTER.finditer(literal, 1))
