"""The JSON values in a file, however it was saved."""

import json
import logging
import re
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from skillgate_jax.errors import UserError
from skillgate_jax.skills.nesting import require_shallow

MAX_RECORD_CHARS = 2**28  # Of a line, or of a whole file that is not JSON Lines.
MAX_DEPTH = 100

_BLANK = re.compile(r"[\s\ufeff]*")  # Files that were joined have byte-order marks inside.
_ESCAPED_HALF = re.compile(r"\\u[dD][89a-fA-F]")
_DECODER = json.JSONDecoder()
_logger = logging.getLogger(__name__)


class _SyntaxError(UserError):
    """The text is no JSON."""


class _UnfinishedError(_SyntaxError):
    """The text would be JSON if it went on."""


def read_values(file: Path) -> Iterator[tuple[int, Any]]:
    """Each value, with the line on which it starts. JSON Lines are read one at a time.

    A last line that its writer has not finished is skipped, with a warning.
    """
    try:
        with file.open("rb") as start:
            encoding = json.detect_encoding(start.read(4))  # PowerShell's `>` writes UTF-16.
        errors = "surrogateescape" if encoding.startswith("utf-8") else "replace"
        with file.open(encoding=encoding, errors=errors) as stream:
            yield from _in_stream(stream, file)
    except OSError as error:
        raise UserError(f"{file} cannot be read: {error.strerror}. Check the path.") from None


def _in_stream(stream: IO[str], file: Path) -> Iterator[tuple[int, Any]]:
    is_first = True
    for line, text in enumerate(iter(lambda: stream.readline(MAX_RECORD_CHARS + 1), ""), start=1):
        _check_size(text, f"{file}, line {line}")
        try:
            values = list(_in_text(text, file, line))
        except _SyntaxError as error:
            if is_first and isinstance(error, _UnfinishedError):  # Indented JSON.
                text += stream.read(MAX_RECORD_CHARS + 1 - len(text))
                _check_size(text, str(file))
                yield from _in_text(text, file, line)
            elif is_first or text.endswith("\n"):
                raise
            else:
                _logger.warning("%s, line %d is half-written, and is left out.", file, line)
            return
        is_first = is_first and not values
        yield from values


def _check_size(text: str, place: str) -> None:
    if len(text) > MAX_RECORD_CHARS:
        raise UserError(
            f"{place} has over {MAX_RECORD_CHARS:,} characters. Save one episode on each line."
        )


def _in_text(text: str, file: Path, line: int) -> Iterator[tuple[int, Any]]:
    """The values of a text that starts on `line`."""
    start = end = 0
    while (blank := _BLANK.match(text, end)) and blank.end() < len(text):
        line, start = line + text.count("\n", start, blank.end()), blank.end()
        try:
            value, end = _DECODER.raw_decode(text, start)
            require_shallow(value, MAX_DEPTH)
            text[start:end].encode()
        except (ValueError, RecursionError) as error:
            raise _refusal(error, text, start, file, line) from None
        if _ESCAPED_HALF.search(text, start, end):  # Tools that shorten an output can cut an emoji.
            value = json.loads(json.dumps(value, ensure_ascii=False).encode(errors="replace"))
        yield line, value


def _refusal(error: Exception, text: str, start: int, file: Path, line: int) -> UserError:
    kind, cause = UserError, "is damaged: a number is too long. Correct it"
    if isinstance(error, RecursionError):
        cause = f"nests more than {MAX_DEPTH} levels deep. Flatten or remove it"
    elif isinstance(error, UnicodeEncodeError):
        line += text.count("\n", start, start + error.start)
        cause = "is not UTF-8 text. Save the file as UTF-8"
    elif isinstance(error, json.JSONDecodeError):
        kind = _SyntaxError if text[error.pos :].strip() else _UnfinishedError
        line += text.count("\n", start, min(error.pos, len(text) - 1))
        cause = f"is damaged: invalid JSON ({error.msg}). Correct or remove it"
    return kind(f"{file}, line {line} {cause}.")
