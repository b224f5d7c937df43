"""Finding task folders, and loading each by its format."""

import dataclasses
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from skillgate_jax.errors import UserError
from skillgate_jax.settings.sources import SourceConfig
from skillgate_jax.skills.discovery import walk
from skillgate_jax.skills.findings import Findings
from skillgate_jax.skills.labels import library_names
from skillgate_jax.skills.loading import directory_name
from skillgate_jax.skills.skill import Library, Skill
from skillgate_jax.tasks.formats.bundled import add_to_library
from skillgate_jax.tasks.formats.claw import BENCHMARK as CLAW_EVAL
from skillgate_jax.tasks.formats.claw import load_claw_task
from skillgate_jax.tasks.formats.documents import Unsupported
from skillgate_jax.tasks.formats.harbor import load_harbor_task
from skillgate_jax.tasks.task import Task

# Each of these sets of entries marks a task. The last ones find a task that has lost a file.
_MARKS = (
    {"task.toml"},
    {"task.yaml"},
    *({"instruction.md", other} for other in ("tests", "environment", "solution")),
    {"environment", "solution"},
)


def find_task_folders(root: Path, findings: Findings) -> list[Path]:
    """`root` if it is a task, else the tasks at any depth under it, sorted."""
    folders = []
    for folder, entries in walk(root, "tasks", findings):
        if any(mark <= {entry.name for entry in entries} for mark in _MARKS):
            folders.append(folder)
            entries.clear()
    if not folders:
        raise UserError(
            f"{root} has no task. Put each in a folder with instruction.md, task.toml and "
            "tests/test.sh, or give --tasks a CSV or JSON Lines file."
        )
    return sorted(folders)


def load_task_folders(
    folders: Sequence[Path], config: SourceConfig, library: Library | None, findings: Findings
) -> tuple[dict[str, Skill], list[Task]]:
    """The library with the bundled skills, and the tasks that can run, each with its `folder`."""
    skills, tasks = dict(library or {}), dict[str, Task]()
    unsupported: dict[str, list[Path]] = defaultdict(list)
    for folder in folders:
        with findings.watching():
            if twin := tasks.get(directory_name(folder)):
                both = f"{twin.fields['folder']} and {folder}"
                raise UserError(f"Two tasks have the id {twin.task_id!r}: {both}. Rename one.")
            try:
                task, bundled = _load(folder, config, findings)
            except Unsupported as error:
                unsupported[str(error)].append(folder)
                continue
            if task is not None:
                labelled = _labelled(task, folder, bundled, skills, checked=library is not None)
                tasks[task.task_id] = labelled
    for need, paths in unsupported.items():
        findings.warn_of_all(f"A task is left out, as it needs {need}", paths)
    if sum(map(len, unsupported.values())) == len(folders):
        raise UserError(f"No task in {config.tasks} can run: they need {'; '.join(unsupported)}.")
    if config.judge is None and any(task.benchmark == CLAW_EVAL for task in tasks.values()):
        findings.warn(
            "Most Claw-Eval graders need a judge: give --judge_endpoint and --judge_model."
        )
    return dict(sorted(skills.items())), list(tasks.values())


def _load(folder: Path, config: SourceConfig, findings: Findings) -> tuple[Task | None, Library]:
    if (folder / "task.toml").exists() or not (folder / "task.yaml").exists():
        return load_harbor_task(folder, config, findings)
    if (folder / "run-tests.sh").exists():
        raise Unsupported("converting from Terminal-Bench 1's layout, with `harbor task migrate`")
    return load_claw_task(folder, config), {}


def _labelled(
    task: Task, folder: Path, bundled: Library, library: dict[str, Skill], *, checked: bool
) -> Task:
    """Adds the bundled skills to the library, and labels the task with the names they got."""
    names = {name: add_to_library(name, skill, library) for name, skill in bundled.items()}
    oracles = tuple(names.get(name, name) for name in task.skills)
    try:
        oracles = library_names(oracles, library) if checked else oracles
    except UserError as error:
        raise UserError(f"{folder / 'task.toml'}: {error}") from None
    return dataclasses.replace(task, skills=oracles, fields={**task.fields, "folder": str(folder)})
