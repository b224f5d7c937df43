"""Loading a folder of skills as a library."""

import dataclasses
import itertools
import os
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from skillgate_jax.errors import UserError
from skillgate_jax.skills.discovery import find_skill_files
from skillgate_jax.skills.files import read_text
from skillgate_jax.skills.findings import STRICT, Findings
from skillgate_jax.skills.front_matter import Fault, parse_skill
from skillgate_jax.skills.skill import Skill
from skillgate_jax.text import visible

MAX_SKILL_BYTES = 4 * 2**20
MAX_SKILLS = 100_000
MAX_LIBRARY_BYTES = 2 * 2**30


def load_skills(folder: str | os.PathLike[str], findings: Findings = STRICT) -> dict[str, Skill]:
    """Loads every SKILL.md under a folder, at any depth and through symbolic links.

    Faulty front matter is repaired, with one warning for each kind of fault.

    Returns:
        Skills by directory name, sorted.

    Raises:
        UserError: There is no skill, a file is unreadable or past a limit, or two different
            skills share a directory name.
    """
    root = Path(folder).expanduser()
    paths = list(itertools.islice(find_skill_files(root, findings), MAX_SKILLS + 1))
    if len(paths) > MAX_SKILLS:
        raise UserError(f"{root} has over {MAX_SKILLS:,} skills. Name a part of it.")
    # A file that is too large by itself gets its own message.
    if sum(min(path.stat().st_size, MAX_SKILL_BYTES) for path in paths) > MAX_LIBRARY_BYTES:
        raise UserError(f"{root} has over {MAX_LIBRARY_BYTES:,} bytes of skills. Name a part.")
    if not paths and root.is_dir():
        raise UserError(f"{root} has no SKILL.md. Put each skill in {root / 'NAME' / 'SKILL.md'}.")
    return load_skill_files(paths, findings)


def load_skill_files(paths: Iterable[Path], findings: Findings = STRICT) -> dict[str, Skill]:
    """The skills in these files by directory name, sorted."""
    library: dict[str, Skill] = {}
    firsts: dict[str, tuple[Path, Skill]] = {}
    faulty: dict[Fault, list[Path]] = defaultdict(list)
    for directory, path in sorted((directory_name(path.parent), path) for path in paths):
        with findings.watching():
            skill, faults = _load(path, directory)
            composed = unicodedata.normalize("NFC", directory)
            origin, first = firsts.setdefault(composed, (path, skill))
            if first is not skill:
                _check_copy(path, origin, skill == first, findings)
                continue
            library[directory] = skill
            for fault in faults:
                faulty[fault].append(path)
    for fault, files in faulty.items():
        findings.warn_of_all(fault.value, files)
    return library


def directory_name(folder: Path) -> str:
    """A folder's name, even if it was given as `.` or `..`."""
    return folder.resolve().name if folder.name in ("", "..") else folder.name


def _load(path: Path, directory: str) -> tuple[Skill, list[Fault]]:
    if visible(directory) != directory or "\n" in directory:  # The name goes into prompts.
        raise UserError(
            f"{path}: the directory's name, {directory!a}, has a control character or is not "
            "UTF-8. Rename it."
        )
    text = read_text(path, MAX_SKILL_BYTES)
    try:
        skill, faults = parse_skill(text, directory)
    except UserError as error:
        raise UserError(f"{path}: {error}") from None
    return dataclasses.replace(skill, folder=path.parent.absolute()), faults


def _check_copy(copy: Path, original: Path, same: bool, findings: Findings) -> None:
    """Allows a second skill of one name if it is the same, as when two agents each have a copy."""
    if not same:
        raise UserError(
            f"Two different skills have the directory name {directory_name(copy.parent)!r}: "
            f"{original} and {copy}. Rename or remove one."
        )
    findings.warn(f"{copy} is a copy of {original}; it is loaded once.")
