"""Searching a tree of folders, for skills or for tasks."""

import os
import re
from collections import deque
from collections.abc import Iterator
from pathlib import Path

from skillgate_jax.errors import UserError
from skillgate_jax.skills.findings import STRICT, Findings

MAX_FOLDERS = 1_000_000

_NOT_SEARCHED = (".git", "__MACOSX")  # A zip file from a Mac has the second: a shadow of its tree.
# What an editor, a download or a slip makes of the name, and a skill that is still packed.
_NEARLY_SKILL = re.compile(r"skills?[\W\d]*(\.(md|markdown|txt))+|.+\.skill", re.IGNORECASE)

Entries = list[os.DirEntry[str]]


def find_skill_files(root: Path, findings: Findings = STRICT) -> Iterator[Path]:
    """Every SKILL.md under `root`, in any letter case."""
    skills, nearly = set[Path](), list[Path]()
    for folder, entries in walk(root, "skills", findings):
        for name in (entry.name for entry in entries if entry.is_file()):
            if name.lower() == "skill.md":
                skills.add(folder)
                yield folder / name
            elif _NEARLY_SKILL.fullmatch(name):
                nearly.append(folder / name)
    if missed := [path for path in nearly if skills.isdisjoint(path.parents)]:
        findings.warn_of_all("A skill is not loaded unless its file is NAME/SKILL.md", missed)


def walk(root: Path, sought: str, findings: Findings) -> Iterator[tuple[Path, Entries]]:
    """Each folder once, through symbolic links, with its entries. Clear those to go no deeper."""
    searched: dict[tuple[int, int], Path] = {}
    waiting = deque([root])
    while waiting:
        folder = waiting.pop()
        try:
            identity, entries = _list_folder(folder)
        except OSError as error:
            cause = f"{folder} cannot be searched for {sought}: {error.strerror}"
            findings.problem(UserError(f"{cause}. Name a readable folder that holds {sought}."))
            continue
        if identity in searched:
            if folder.name != searched[identity].name:
                findings.warn(f"{folder} is {searched[identity]} again; it is loaded once.")
            continue
        searched[identity] = folder
        if len(searched) > MAX_FOLDERS:
            raise UserError(f"{root} has over {MAX_FOLDERS:,} folders. Name the {sought}' own.")
        entries = [entry for entry in entries if _can_follow(entry, findings)]
        yield folder, entries
        for entry in entries:
            if entry.is_dir() and entry.name not in _NOT_SEARCHED:
                # Links go last, so that a folder is known by its own name.
                (waiting.appendleft if entry.is_symlink() else waiting.append)(folder / entry.name)


def _list_folder(folder: Path) -> tuple[tuple[int, int], Entries]:
    """What identifies a folder however it was reached, and its entries by name."""
    status = folder.stat()
    return (status.st_dev, status.st_ino), sorted(os.scandir(folder), key=lambda each: each.name)


def _can_follow(entry: os.DirEntry[str], findings: Findings) -> bool:
    if not entry.is_symlink():
        return True
    link = Path(entry)
    if not link.exists():
        findings.warn(f"{link} is a broken link and was skipped. Mend or remove it.")
        return False
    if link.parent.resolve().is_relative_to(link.resolve()):  # It could draw in the whole disk.
        findings.warn(f"{link} leads to a folder above itself, and was not followed.")
        return False
    return True
