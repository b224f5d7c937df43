"""Remembering a model's work, so that an interrupted command never pays for it twice."""

import contextlib
import hashlib
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock

from skillgate_jax.errors import UserError
from skillgate_jax.storage import append_lines

FORMAT_VERSION = 1


def key_of(*parts: Any) -> str:
    """Names a piece of work by all that decides its result."""
    return hashlib.sha256(json.dumps([FORMAT_VERSION, *parts]).encode()).hexdigest()[:32]


class Journal:
    """JSON values by key, in a file that is only ever appended to. Values stay on the disk.

    Resuming is simply running again: whatever was asked before is answered from here.
    """

    def __init__(self, path: Path):
        self.path = path
        self._offsets: dict[str, int] = {}
        path.touch()
        end = 0
        with path.open("rb") as file:
            for line in file:
                if line.endswith(b"\n"):  # An interruption may have left half of a line.
                    self._offsets[self._parse(line)[0]] = end
                    end += len(line)
        os.truncate(path, end)

    def __contains__(self, key: str) -> bool:
        return key in self._offsets

    def __getitem__(self, key: str) -> Any:
        with self.path.open("rb") as file:
            file.seek(self._offsets[key])
            return self._parse(file.readline())[1]

    def __setitem__(self, key: str, value: Any) -> None:
        line = json.dumps({"format_version": FORMAT_VERSION, "key": key, "value": value})
        offset = self.path.stat().st_size
        append_lines(self.path, f"{line}\n")
        self._offsets[key] = offset

    def _parse(self, line: bytes) -> tuple[str, Any]:
        try:
            record = json.loads(line)
            return record["key"], record["value"]
        except ValueError, LookupError, TypeError:
            raise UserError(f"{self.path} is damaged. Remove it to start again.") from None


@contextlib.contextmanager
def open_journal(path: Path) -> Iterator[Journal]:
    """Holds a journal for this process alone."""
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(_lock_of(path)).acquire(blocking=False)
    except filelock.Timeout:
        raise UserError(f"Another process is writing {path}. Choose another --out.") from None
    with lock:
        yield Journal(path)


def remove_journal(path: Path) -> None:
    for file in (path, _lock_of(path)):
        file.unlink(missing_ok=True)


def _lock_of(path: Path) -> Path:
    return path.with_name(f".{path.name}.lock")
