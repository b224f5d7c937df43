"""The slate manifests and ordered snapshots of the SkillGate paper's own code."""

import dataclasses
import hashlib
import logging
import os
import random
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Any, Literal

from skillgate_jax.errors import UserError
from skillgate_jax.skills.files import line_error
from skillgate_jax.skills.skill import Skill
from skillgate_jax.skills.slate import Category, Slate
from skillgate_jax.tasks.frozen import Entry, FrozenSlates, folder_name, read_skill
from skillgate_jax.tasks.records import read_records
from skillgate_jax.tasks.task import Task

_LISTS = (Category.ORACLE, Category.MISLEADING, Category.RELEVANT, Category.IRRELEVANT)
_SHUFFLE_TAGS = {"train": "slate-train-shuffle", "eval": "slate-shuffle"}
# How our name for a benchmark begins, where the authors' key does not.
_BENCHMARKS = {"sb": "skillsbench", "tb2": "terminal"}
_logger = logging.getLogger(__name__)


def read_manifests(path: Path, files: Sequence[Path]) -> FrozenSlates:
    """Their slates in the order of their prompts, and the skills that are found near the files.

    An entry's `task_id` is their `bench::task_id`.
    """
    entries: dict[str, Entry] = {}
    skills: dict[str, Skill] = {}
    for file in files:
        for line, row in read_records(file):
            try:
                entry, paths = (_snapshot if "reranked_top10" in row else _manifest)(row, file)
                for name in paths.keys() - skills.keys():
                    if folder := _find_skill(paths[name], file):
                        skill = dataclasses.replace(read_skill(folder), folder=folder)
                        skills[folder_name(name)] = skill
            except (LookupError, TypeError, ValueError, AttributeError) as error:
                cause = f"this is no slate of the authors' ({error!r:.200}). Check --slates."
                raise line_error(file, line, cause) from None
            # Their two evaluation sets overlap.
            if entries.setdefault(entry.task_id, entry).split != entry.split:
                raise line_error(file, line, f"{entry.task_id} is on both sides. Remove one.")
    return FrozenSlates(path, list(entries.values()), skills)


def match_manifests(frozen: FrozenSlates, tasks: Sequence[Task]) -> list[tuple[Task, Entry]]:
    """Pairs tasks with their entries. The manifests cover only part of each benchmark."""
    by_id = defaultdict(list)
    for entry in frozen.entries:
        by_id[entry.task_id.casefold()].append(entry)
        by_id[entry.task_id.partition("::")[2].casefold()].append(entry)
    matched = []
    for task in tasks:
        found = by_id[task.task_id.casefold()]
        if len(found) > 1 and len(found := list(_of_benchmark(found, task.benchmark))) != 1:
            raise UserError(
                f"{frozen.path} has the task {task.task_id!r} in several benchmarks. "
                "Give a file with one benchmark's slates."
            )
        matched += [(task, entry) for entry in found]
    if not matched:
        raise UserError(f"{frozen.path} has no slate for any of these tasks. Check --tasks.")
    if left_out := len(tasks) - len(matched):
        _logger.warning("%d tasks have no slate in %s, and are left out.", left_out, frozen.path)
    return matched


def _of_benchmark(entries: Sequence[Entry], benchmark: str) -> Iterator[Entry]:
    for entry in entries:
        key = entry.task_id.partition("::")[0].partition("_")[0]
        if benchmark.casefold().startswith((key, _BENCHMARKS.get(key, key))):
            yield entry


def _manifest(row: Mapping[str, Any], file: Path) -> tuple[Entry, dict[str, str]]:
    key = f"{row['bench']}::{row['task_id']}"
    side = str(row.get("split") or file.stem)
    split: Literal["train", "eval"] = "train" if "train" in side else "eval"
    lists = _LISTS if row.get("has_gold", True) else _LISTS[1:]
    listed = [(skill, category) for category in lists for skill in row[category]]
    seed = hashlib.sha256(f"{_SHUFFLE_TAGS[split]}::{key}".encode()).hexdigest()[:12]
    random.Random(int(seed, 16)).shuffle(listed)
    slate = Slate(tuple(skill["name"] for skill, _ in listed), tuple(each for _, each in listed))
    return Entry(key, split, slate), {skill["name"]: skill["path"] for skill, _ in listed}


def _snapshot(row: Mapping[str, Any], file: Path) -> tuple[Entry, dict[str, str]]:
    paths = {skill["skill_name"]: skill["skill_path"] for skill in row["reranked_top10"]}
    slate = Slate.of({name: Category(row["slate_categories"][name]) for name in paths})
    return Entry(f"{file.stem}::{row['task_id']}", "eval", slate), paths


def _find_skill(path: str, manifest: Path) -> Path | None:
    """Their paths begin on their machine, so the longest end that exists above the file counts."""
    parts = [part for part in PurePosixPath(path).parts if part not in ("/", "..")]
    roots = manifest.resolve().parents
    # The last part alone could be any skill of that name.
    folders = (root.joinpath(*parts[start:]) for start in range(len(parts) - 1) for root in roots)
    # Unlike `Path.is_file`, this takes a folder that we may not enter, such as /root, for a miss.
    return next((f for f in folders if os.path.isfile(f / "SKILL.md")), None)  # noqa: PTH113
