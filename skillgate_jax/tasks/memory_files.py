"""A bounded file system in memory, laid over a mapping that it never changes."""

import errno
import fnmatch
import functools
import math
import os
import posixpath
import re
from collections.abc import Iterator, Mapping

from skillgate_jax.tasks.allowance import Allowance

MAX_FILE_CHARS = 1_000_000
MAX_TOTAL_CHARS = 16_000_000
MAX_NEW_ENTRIES = 10_000
_MAX_PATH_CHARS = 1024  # As written. From the root it may be four times as long.
_ENTRY_WORK, _MATCH_WORK = 16, 128  # For each path that a walk passes, and that a pattern finds.


def os_error(code: int, path: str) -> OSError:
    """The error that a real file system would raise."""
    return OSError(code, os.strerror(code), path)


def _join(directory: str, path: str) -> str:
    return "/" + posixpath.normpath(posixpath.join(directory, path)).lstrip("/")


def _ancestors(path: str) -> Iterator[str]:
    while path != "/":
        path = path.rpartition("/")[0] or "/"
        yield path


class MemoryFiles:
    """Files, folders and a current directory. Mistakes raise `OSError`, as on a disk.

    Attributes:
        allowance: What the running command may still do. Walks and patterns spend it.
    """

    def __init__(self, files: Mapping[str, str], cwd: str):
        self.cwd = self.home = _join("/", cwd)
        self.allowance = Allowance(math.inf)
        self._given = files
        self._written: dict[str, str] = {}
        self._removed: set[str] = set()
        self._chars_written = self._entries_made = 0

    @functools.cached_property
    def _keys(self) -> dict[str, str]:
        # Lazy, like `_folders`: an episode that only reads a skill never walks the library.
        return {_join(self.home, key): key for key in self._given}

    @functools.cached_property
    def _folders(self) -> set[str]:
        return {
            self.home,
            *(each for path in [self.home, *self._keys] for each in _ancestors(path)),
        }

    def absolute(self, path: str) -> str:
        if not path or len(path) > _MAX_PATH_CHARS:
            raise os_error(errno.ENAMETOOLONG if path else errno.ENOENT, path)
        if len(full := _join(self.cwd, path)) > 4 * _MAX_PATH_CHARS:
            raise os_error(errno.ENAMETOOLONG, path)
        return full

    def is_file(self, path: str) -> bool:
        return not path.endswith("/") and self._holds(self.absolute(path))

    def _holds(self, full: str) -> bool:
        if full in self._written:
            return True
        return full not in self._removed and (full in self._given or full in self._keys)

    def is_folder(self, path: str) -> bool:
        return self.absolute(path) in self._folders

    def exists(self, path: str) -> bool:
        return self.is_file(path) or self.is_folder(path)

    def read(self, path: str) -> str:
        if not self.is_file(path):
            raise os_error(errno.EISDIR if self.is_folder(path) else errno.ENOENT, path)
        full = self.absolute(path)
        if full in self._written:
            return self._written[full]
        return self._given[full if full in self._given else self._keys[full]]

    def write(self, path: str, content: str, *, parents: bool = False) -> None:
        full = self.absolute(path)
        if self.is_folder(path) or path.endswith("/"):
            raise os_error(errno.EISDIR, path)
        if len(content) > MAX_FILE_CHARS:
            raise os_error(errno.EFBIG, path)
        total = self._chars_written + len(content) - len(self._written.get(full, ""))
        if total > MAX_TOTAL_CHARS:
            raise os_error(errno.ENOSPC, path)
        if not self._holds(full):
            self._make_room(path, parents)
        self._written[full], self._chars_written = content, total

    def make_folder(self, path: str, *, parents: bool = False) -> None:
        if self._holds(self.absolute(path)) or (self.is_folder(path) and not parents):
            raise os_error(errno.EEXIST, path)
        self._make_room(path, parents)
        self._folders.add(self.absolute(path))

    def _make_room(self, path: str, parents: bool) -> None:
        """Sees that a new entry has a folder to go into."""
        missing = [each for each in _ancestors(self.absolute(path)) if each not in self._folders]
        if any(map(self._holds, missing)):
            raise os_error(errno.ENOTDIR, path)
        if missing and not parents:
            raise os_error(errno.ENOENT, path)
        if self._entries_made + len(missing) >= MAX_NEW_ENTRIES:
            raise os_error(errno.ENOSPC, path)
        self._entries_made += len(missing) + 1
        self._folders.update(missing)

    def remove(self, path: str) -> None:
        """Removes a file, or a folder with all that it holds."""
        full = self.absolute(path)
        if full == "/" or not self.exists(path):
            raise os_error(errno.EPERM if full == "/" else errno.ENOENT, path)
        for each in [full, *(f"{full}/{below}" for below in self.walk(path))]:
            self._chars_written -= len(self._written.pop(each, ""))
            self._folders.discard(each)
            self._removed.add(each)

    def walk(self, folder: str) -> list[str]:
        """Everything below a folder, relative to it, with parents before their children."""
        if not self.is_folder(folder):
            return []
        prefix = self.absolute(folder).rstrip("/") + "/"
        paths = (self._keys.keys() - self._removed) | self._written.keys() | self._folders
        below = sorted(x.removeprefix(prefix) for x in paths if x.startswith(prefix) and x != "/")
        self.allowance.spend(_ENTRY_WORK * len(paths) + sum(map(len, below)))
        return below

    def names(self, folder: str) -> list[str]:
        return [path for path in self.walk(folder) if "/" not in path]

    def glob(self, pattern: str) -> list[str]:
        """The paths that match. As in a shell, wildcards pass over hidden files."""
        if len(pattern) > _MAX_PATH_CHARS:
            return []
        fixed, _, _ = re.split(r"[*?\[]", pattern)[0].rpartition("/")
        start = fixed + "/" if fixed or pattern.startswith("/") else ""
        parts = [part for part in pattern[len(start) :].split("/") if part]
        found = [start + x for x in self.walk(start or ".") if _matches(x.split("/"), parts)]
        self.allowance.spend(len(pattern) ** 2 + sum(_MATCH_WORK + len(path) for path in found))
        return [x + "/" for x in found if self.is_folder(x)] if pattern.endswith("/") else found


def _matches(names: list[str], patterns: list[str]) -> bool:
    return len(names) == len(patterns) and all(
        fnmatch.fnmatchcase(name, pattern) and (pattern[0] == "." or name[0] != ".")
        for name, pattern in zip(names, patterns, strict=True)
    )
