"""Reading objects from JSON Lines or a JSON array, each with its line."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from skillgate_jax.skills.files import line_error, read_text
from skillgate_jax.skills.findings import STRICT, Findings
from skillgate_jax.skills.nesting import TOO_DEEP, require_shallow

MAX_FILE_BYTES = 256 * 2**20

_SEPARATORS = re.compile(r"[\s,\ufeff]*")  # Files joined end to end keep their byte-order marks.
_NEXT_OBJECT = re.compile(r"\n[ \t]*(?=\{)")
_NO_OBJECT = 'each task must be an object, like {"instruction": "...", "skills": ["..."]}.'


class Record(NamedTuple):
    """One row or object, and the line on which it starts."""

    line: int
    fields: dict[str, Any]


def read_records(path: Path, findings: Findings = STRICT) -> Iterator[Record]:
    """Decodes value by value, so that objects in an array have line numbers too."""
    text, start = read_text(path, MAX_FILE_BYTES).rstrip(), 0
    if text.lstrip().startswith("[") and text.endswith("]"):
        start, text = text.index("[") + 1, text[:-1]
    decoder = json.JSONDecoder(object_pairs_hook=without_repeats)
    line, counted = 1, 0
    while (start := _skip_separators(text, start)) < len(text):
        line, counted = line + text.count("\n", counted, start), start
        try:
            value, start = decoder.raw_decode(text, start)
            require_shallow(value)
        except RecursionError:
            raise line_error(path, line, f"the JSON {TOO_DEEP}") from None
        except ValueError as error:
            findings.problem(line_error(path, line, f"invalid JSON ({error}). Correct it."))
            following = _NEXT_OBJECT.search(text, start)
            start = following.end() if following else len(text)
            continue
        if isinstance(value, dict):
            yield Record(line, value)
        else:
            findings.problem(line_error(path, line, _NO_OBJECT))


def plain_name(name: str) -> str:
    """A field's name without the case and spacing that people vary: `Task ID` is `task_id`."""
    return "_".join(name.casefold().replace("-", " ").split())


def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """`dict`, but a name that comes twice raises `ValueError` and loses no value."""
    fields = dict(pairs)
    if len(fields) < len(pairs):
        [(name, _)] = Counter(name for name, _ in pairs).most_common(1)
        raise ValueError(f"{name!r:.60} is given twice")
    return fields


def _skip_separators(text: str, position: int) -> int:
    match = _SEPARATORS.match(text, position)
    return match.end() if match else position
