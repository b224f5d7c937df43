"""Finding the SKILL.md files under a folder."""

import logging
import os
from collections import deque
from collections.abc import Iterator
from pathlib import Path

from skillgate_jax.errors import UserError

MAX_FOLDERS = 1_000_000

_logger = logging.getLogger(__name__)


def find_skill_files(root: Path) -> Iterator[Path]:
    """Every SKILL.md under `root`, in any letter case. Each folder is searched once."""
    searched: dict[tuple[int, int], Path] = {}
    waiting = deque([root])
    while waiting:
        folder = waiting.pop()
        identity, entries = _list_folder(folder)
        if identity in searched:
            if folder.name != searched[identity].name:
                _logger.warning("%s is %s again; it is loaded once.", folder, searched[identity])
            continue
        searched[identity] = folder
        if len(searched) > MAX_FOLDERS:
            raise UserError(f"{root} has over {MAX_FOLDERS:,} folders. Name the skills' own.")
        for entry in entries:
            if entry.is_symlink() and not _can_follow(folder / entry.name):
                continue
            if entry.name.lower() == "skill.md" and entry.is_file():
                yield folder / entry.name
            elif entry.is_dir() and entry.name != ".git":
                # Links go last, so that a skill is known by its own directory's name.
                (waiting.appendleft if entry.is_symlink() else waiting.append)(folder / entry.name)


def _list_folder(folder: Path) -> tuple[tuple[int, int], list[os.DirEntry[str]]]:
    """What identifies a folder however it was reached, and its entries by name."""
    try:
        status = folder.stat()
        entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
    except OSError as error:
        raise UserError(
            f"{folder} cannot be searched for skills: {error.strerror}. "
            "Name a readable folder that holds NAME/SKILL.md files."
        ) from error
    return (status.st_dev, status.st_ino), entries


def _can_follow(link: Path) -> bool:
    if not link.exists():
        _logger.warning("%s is a broken link and was skipped. Mend or remove it.", link)
        return False
    # A link to a folder above it is a loop, and could draw in the whole disk.
    return not link.parent.resolve().is_relative_to(link.resolve())
