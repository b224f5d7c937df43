"""Trajectories from our runs and from other tools' logs."""

import dataclasses
import logging
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from skillgate_jax.agent.trajectory import Trajectory
from skillgate_jax.analysis.importers.files import read_logs
from skillgate_jax.analysis.importers.log import Log, to_trajectory
from skillgate_jax.analysis.stored_run import StoredRun
from skillgate_jax.models.policy import load_tokenizer
from skillgate_jax.skills.loading import load_skills
from skillgate_jax.skills.slate import Category
from skillgate_jax.tasks.selection import load_selection_tasks
from skillgate_jax.tasks.task import Task

Location = str | Path
_logger = logging.getLogger(__name__)


def load_trajectories(path: Location, **options: Any) -> list[Trajectory]:
    """All that `iter_trajectories` yields, as a list."""
    return list(iter_trajectories(path, **options))


def iter_trajectories(
    path: Location,
    *,
    tasks: Location | None = None,
    skills: Location | None = None,
    tokenizer: Location | None = None,
) -> Iterator[Trajectory]:
    """Reads a run, a log or a folder of logs, one trajectory at a time.

    Args:
        path: Its format is recognised by its content.
        tasks: A task file that gives other tools' logs their oracles. A log is matched by its task
            id, its first user message or its file's name.
        skills: The library, to resolve nested folders, `plugin:name` and front-matter names.
        tokenizer: A model's name or folder, to count the tokens of other tools' logs.
    """
    path = Path(path).expanduser()
    if (run := StoredRun(path)).exists():
        path = run.path / "trajectories"
    library = load_skills(skills) if skills else None
    labelled = load_selection_tasks(tasks, library) if tasks else []
    by_key = {key: task for task in labelled for key in (task.instruction, task.task_id)}
    loaded, unlabelled, unknown = tokenizer and load_tokenizer(tokenizer), 0, set()
    for name, log in read_logs(path):
        if isinstance(log, Log):
            task_id, matched = _label(log, name, by_key)
            unlabelled += not matched
            log = to_trajectory(log, task_id, library, loaded)
            unknown |= {
                r.skill for r in log.reads if r.skill and library and r.skill not in library
            }
        elif path.is_dir():  # Our groups are numbered anew in each file.
            log = dataclasses.replace(log, group=f"{name}/{log.group}")
        yield log
    if tasks and unlabelled:
        _logger.warning("%d logs match no task of %s, and have no oracle.", unlabelled, tasks)
    if unknown:
        _logger.warning("These were read and are not in %s: %s", skills, ascii(sorted(unknown)))


def _label(log: Log, file_name: str, tasks: Mapping[str, Task]) -> tuple[str, bool]:
    """Marks a log's oracles. Returns its task's id, and whether the task file has that task."""
    own = log.task_id or file_name
    keys = (own, own.rpartition("::")[2], log.instruction, Path(file_name).name)
    task = next((tasks[key] for key in keys if key in tasks), None)
    if task is None:
        return own, False
    log.categories |= dict.fromkeys(task.skills, Category.ORACLE)
    log.benchmark = log.benchmark or task.benchmark
    return task.task_id, True
