"""Frozen slates: the stored format, and giving each task its slate again.

`slates.jsonl` has a header line and then a line for each task. Skills that a model wrote lie
beside it, in `skills/NAME/SKILL.md`.
"""

import dataclasses
import json
import logging
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Literal

from skillgate_jax.errors import UserError
from skillgate_jax.skills.files import line_error
from skillgate_jax.skills.loading import load_skill_files
from skillgate_jax.skills.skill import Library, Skill
from skillgate_jax.skills.slate import Category, Slate
from skillgate_jax.storage import require_known_version
from skillgate_jax.tasks.problem import Problem
from skillgate_jax.tasks.records import read_records
from skillgate_jax.tasks.splits import require_disjoint_oracles, with_untrainable_held_out
from skillgate_jax.tasks.task import Task

FORMAT_VERSION = 1
SLATES_FILE, SKILLS_FOLDER = "slates.jsonl", "skills"

_REBUILD = "Build slates for these tasks with `skillgate slates`, or do without: --slates=''."
_logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Entry:
    """What is frozen for one task. The authors' files give no hash and no labels."""

    task_id: str
    split: Literal["train", "eval"]
    slate: Slate
    instruction_hash: str | None = None
    labels: tuple[str, ...] | None = None

    def __post_init__(self) -> None:
        if self.split not in ("train", "eval"):
            raise ValueError(f"the split {self.split!r} is neither 'train' nor 'eval'")


@dataclasses.dataclass(frozen=True)
class FrozenSlates:
    """Slates, the skills that come with them, and whether the sides may share oracles."""

    path: Path
    entries: Sequence[Entry]
    skills: Library
    disjoint: bool = True


def to_lines(entries: Iterable[Entry], written: Iterable[str], *, disjoint: bool) -> str:
    """The text of `slates.jsonl`."""
    header = {
        "format_version": FORMAT_VERSION,
        "disjoint_oracles": disjoint,
        "model_written": sorted(written),
    }
    rows = (
        vars(entry) | {"slate": dict(zip(entry.slate.names, entry.slate.categories, strict=True))}
        for entry in entries
    )
    return "".join(json.dumps(line) + "\n" for line in (header, *rows))


def read_slates(file: Path) -> FrozenSlates:
    """Reads a `slates.jsonl`, and the skills beside it."""
    records, line = read_records(file), 1
    try:
        header = next(records).fields
        require_known_version(file, header["format_version"], FORMAT_VERSION)
        folder = file.parent / SKILLS_FOLDER
        # Without its folder an agent gets the text alone, and not the mark that gives it away.
        skills = {name: read_skill(folder / folder_name(name)) for name in header["model_written"]}
        disjoint, entries = header["disjoint_oracles"], []
        for line, row in records:  # noqa: B007 (the handler below reports it)
            slate = Slate.of({name: Category(each) for name, each in row["slate"].items()})
            task = row["instruction_hash"], tuple(row["labels"])
            entries.append(Entry(row["task_id"], row["split"], slate, *task))
    except UserError:
        raise
    except (StopIteration, LookupError, TypeError, ValueError, AttributeError) as error:
        raise line_error(file, line, f"this is no slate ({error!r:.200}). {_REBUILD}") from None
    return FrozenSlates(file, entries, skills, disjoint)


def read_skill(folder: Path) -> Skill:
    """The text of the one skill in this very folder."""
    [skill] = load_skill_files([folder / "SKILL.md"]).values()
    return dataclasses.replace(skill, folder=None)


def folder_name(name: str) -> str:
    """A name from a file, once it is known to be no path."""
    if not re.fullmatch(r"\w[\w.@+ -]{0,127}", name):
        raise ValueError(f"{name!r} cannot be a skill's directory")
    return name


def frozen_problems(
    frozen: FrozenSlates, matched: Sequence[tuple[Task, Entry]], library: Library
) -> list[Problem]:
    """Each task with its slate. The task's `split` and right skills are the frozen ones."""
    tasks = []
    for task, entry in matched:
        if missing := [name for name in entry.slate.names if name not in library]:
            raise UserError(
                f"{frozen.path} lists the skill {missing[0]!r} for task {task.task_id!r}, and the "
                "library lacks it. Give --skills, the folder that the slates were built from."
            )
        right = tuple(dict.fromkeys([*(entry.labels or ()), *entry.slate.oracles]))
        tasks.append(dataclasses.replace(task, split=entry.split, skills=right))
    tasks = with_untrainable_held_out(tasks)
    if frozen.disjoint:
        require_disjoint_oracles(tasks)
    if unused := len(frozen.entries) - len(tasks):
        _logger.warning("%d slates of %s are for other tasks, and unused.", unused, frozen.path)
    slates = (entry.slate for _, entry in matched)
    return [Problem(task, slate, library) for task, slate in zip(tasks, slates, strict=True)]


def match_tasks(frozen: FrozenSlates, tasks: Sequence[Task]) -> Iterator[tuple[Task, Entry]]:
    """Pairs every task with its entry, provided that the task is still what it was."""
    entries = {entry.task_id: entry for entry in frozen.entries}
    for task in tasks:
        if (entry := entries.get(task.task_id)) is None:
            raise UserError(f"{frozen.path} has no slate for task {task.task_id!r}. {_REBUILD}")
        same_labels = set(entry.labels or ()) == set(task.skills)
        if entry.instruction_hash != task.instruction_hash or not same_labels:
            raise UserError(
                f"The instruction or the skills of task {task.task_id!r} have changed since "
                f"{frozen.path} was built. {_REBUILD}"
            )
        yield task, entry
