"""Finding logs in files and folders, and telling their formats apart."""

import itertools
import logging
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pydantic

from skillgate_jax.agent.records import from_record
from skillgate_jax.agent.trajectory import Trajectory
from skillgate_jax.analysis.importers import atif, authors, chats, claude_code
from skillgate_jax.analysis.importers.json_values import read_values
from skillgate_jax.analysis.importers.log import Log
from skillgate_jax.errors import UserError

Record = dict[str, Any]

_SUFFIXES = (".json", ".jsonl", ".ndjson")
_TRIALS = "incremental.jsonl"
# The formats in which one record is an episode: how to tell each, and how to read it.
_EPISODES: list[tuple[Callable[[Record], bool], Callable[[Record], Log | Trajectory]]] = [
    (lambda record: "slate" in record and "reads" in record, from_record),
    (atif.is_atif, atif.atif_log),
    (authors.is_rollout, authors.rollout_log),
    (chats.is_chat, chats.chat_log),
]
_logger = logging.getLogger(__name__)


class UnknownFormatError(UserError):
    """A file that holds no log of a kind that we read."""

    def __init__(self, file: Path):
        super().__init__(f"{file} holds no log of a known kind; docs/audit.md lists them.")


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
        more = f" and {len(skipped) - 1} more" if skipped[1:] else ""
        _logger.warning("Skipped %s%s: no log of a known kind.", skipped[0], more)


def _log_files(folder: Path) -> list[Path]:
    files = sorted(p for p in folder.rglob("*") if p.suffix.lower() in _SUFFIXES and p.is_file())
    steps = [file for file in files if file.parent.match("rollout_result/train")]
    # After a resumed run of the authors' code a step appears twice, and the later file counts.
    latest = {file.name: file for file in sorted(steps, key=lambda file: file.stat().st_mtime)}
    superseded = set(steps) - set(latest.values())
    return [
        file
        for file in files
        if file not in superseded
        and not file.name.startswith("._")  # What macOS leaves beside each file in an archive.
        and not (file.parent.name == "trajectories" and (file.parents[1] / _TRIALS).exists())
    ]


def _read_file(file: Path) -> Iterator[Log | Trajectory]:
    place = str(file)

    def records() -> Iterator[Any]:
        nonlocal place
        for line, value in read_values(file):
            is_many = isinstance(value, list) and not (value and _is_message(value[0]))
            for number, each in enumerate(value if is_many else [value], start=1):
                place = (
                    f"{file}, item {number} of line {line}" if is_many else f"{file}, line {line}"
                )
                yield {"messages": each} if isinstance(each, list) else each

    try:
        yield from _convert(file, records())
    except UserError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError) as error:
        raise UserError(
            f"{place} is damaged: {_cause(error):.200}. Correct or remove it."
        ) from None


def _cause(error: Exception) -> str:
    if isinstance(error, pydantic.ValidationError):
        first = error.errors()[0]
        return f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
    if isinstance(error, KeyError):
        return f"it lacks {error}"
    return str(error) if isinstance(error, ValueError) else f"a field is of a wrong kind ({error})"


def _is_message(value: Any) -> bool:
    return isinstance(value, dict) and "role" in value and not claude_code.is_event(value)


def _convert(file: Path, records: Iterator[Any]) -> Iterator[Log | Trajectory]:
    if not (opening := list(itertools.islice(records, 1))):
        return
    if not isinstance(first := opening[0], dict):
        raise UnknownFormatError(file)
    records = itertools.chain(opening, records)
    if file.name == _TRIALS:
        yield from _trials(file.parent, records)
    elif any(is_one(first) for is_one, _ in _EPISODES):
        yield from map(_episode, records)
    elif claude_code.is_event(first):
        yield from claude_code.session_logs(records)
    elif _is_message(first):
        yield chats.chat_log({"messages": list(records)})
    else:
        raise UnknownFormatError(file)


def _episode(record: Any) -> Log | Trajectory:
    for is_one, read in _EPISODES:
        if isinstance(record, dict) and is_one(record):
            return read(record)
    raise ValueError("it is no episode, unlike those before it")


def _trials(folder: Path, records: Iterator[Record]) -> Iterator[Log]:
    results = {each.get("task_id", each.get("instance_id")): each for each in records}
    transcripts = {file.stem: file for file in folder.glob("trajectories/*.json")}
    for task, result in results.items():
        file = transcripts.get(Path(str(task)).name)
        stored = next((value for _, value in read_values(file)), None) if file else None
        yield authors.trial_log(result, stored)
