"""Finding logs in files and folders, and telling their formats apart."""

import itertools
import json
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from skillgate_jax.agent.records import from_record
from skillgate_jax.agent.trajectory import Trajectory
from skillgate_jax.analysis.importers import atif, authors, chats, claude_code
from skillgate_jax.analysis.importers.log import Log
from skillgate_jax.errors import UserError

MAX_RECORD_BYTES = 2**28  # Of a .json file, or of a line of any other.
_TRIALS = "incremental.jsonl"
_logger = logging.getLogger(__name__)


class UnknownFormatError(UserError):
    """A file that holds no log of a kind that we read."""


def read_logs(path: Path) -> Iterator[tuple[str, Log | Trajectory]]:
    """Each episode of a file or folder, one at a time, with the name of its file."""
    if path.is_file():
        yield from ((path.stem, log) for log in _read_file(path))
        return
    files, skipped = _log_files(path), []
    for file in files:
        name = file.relative_to(path).with_suffix("").as_posix()
        try:
            yield from ((name, log) for log in _read_file(file))
        except UnknownFormatError:
            skipped.append(file.relative_to(path).as_posix())
    if len(skipped) == len(files):
        raise UserError(f"{path} is neither a run, a log nor a folder of .json or .jsonl logs.")
    if skipped:
        _logger.warning("Skipped %d files that hold no log, such as %s.", len(skipped), skipped[0])


def _log_files(folder: Path) -> list[Path]:
    files = sorted(p for p in folder.rglob("*") if p.suffix in (".json", ".jsonl") and p.is_file())
    steps = [file for file in files if file.parent.match("rollout_result/train")]
    # After a resumed run of the authors' code a step appears twice, and the later file counts.
    latest = {file.name: file for file in sorted(steps, key=lambda file: file.stat().st_mtime)}
    superseded = set(steps) - set(latest.values())
    return [
        file
        for file in files
        if file not in superseded
        and not (file.parent.name == "trajectories" and (file.parents[1] / _TRIALS).exists())
    ]


def _read_file(file: Path) -> Iterator[Log | Trajectory]:
    place = str(file)

    def records() -> Iterator[Any]:
        nonlocal place
        for place, text in _texts(file):  # noqa: B007 (the handler below reports it)
            value = json.loads(text)
            is_many = isinstance(value, list) and not (value and "role" in value[0])
            for each in value if is_many else [value]:
                yield {"messages": each} if isinstance(each, list) else each

    try:
        yield from _convert(file, records())
    except UserError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise UserError(f"{place} is damaged or of an unknown form ({error!r:.200}).") from None


def _texts(file: Path) -> Iterator[tuple[str, bytes]]:
    """The JSON texts of a file, each with its place: the whole of a .json file, else its lines."""
    with file.open("rb") as stream:
        read = stream.read if file.suffix == ".json" else stream.readline
        for number, text in enumerate(iter(lambda: read(MAX_RECORD_BYTES + 1), b""), start=1):
            place = str(file) if file.suffix == ".json" else f"{file}, line {number}"
            if len(text) > MAX_RECORD_BYTES:
                raise UserError(f"{place} is over {MAX_RECORD_BYTES:,} bytes. Use JSON Lines.")
            if not text.isspace():
                yield place, text


def _convert(file: Path, records: Iterator[Any]) -> Iterator[Log | Trajectory]:
    if (first := next(records, None)) is None:
        return
    records = itertools.chain([first], records)
    if file.name == _TRIALS:
        results = {each.get("task_id", each.get("instance_id")): each for each in records}
        for task, result in results.items():
            transcript = file.parent / "trajectories" / f"{Path(str(task)).name}.json"
            stored = json.loads(transcript.read_bytes()) if transcript.exists() else None
            yield authors.trial_log(result, stored)
    elif "slate" in first and "reads" in first:
        yield from map(from_record, records)
    elif atif.is_atif(first):
        yield from map(atif.atif_log, records)
    elif authors.is_rollout(first):
        yield from map(authors.rollout_log, records)
    elif chats.is_chat(first):
        yield from map(chats.chat_log, records)
    elif claude_code.is_event(first):
        yield claude_code.session_log(records)
    elif "role" in first:
        yield chats.chat_log({"messages": list(records)})
    else:
        raise UnknownFormatError(f"{file} holds no log of a known kind; docs/audit.md lists them.")
