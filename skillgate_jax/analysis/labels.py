"""What a task file knows of other tools' logs: their right skills, and maybe their rewards."""

import dataclasses
import math
from pathlib import Path, PurePosixPath

from skillgate_jax.analysis.importers.log import Log
from skillgate_jax.errors import UserError
from skillgate_jax.skills.skill import Library
from skillgate_jax.skills.slate import Category
from skillgate_jax.tasks.selection import load_selection_tasks


class Labels:
    """The rows of a task file, by id and by instruction."""

    def __init__(self, file: str | Path, library: Library | None):
        self._file, tasks = file, load_selection_tasks(file, library, by_id=True)
        self._tasks = {task.instruction: task for task in tasks}
        self._tasks |= {task.task_id: task for task in tasks}

    def labelled(self, log: Log, name: str) -> Log | None:
        """The log with what its row adds; None without a row. `name` is its file's, as a path."""
        own, path = log.task_id or name, PurePosixPath(name)
        keys = [own, own.rpartition("::")[2], log.instruction, *reversed(path.parts)]
        task = next((self._tasks[key] for key in keys if key in self._tasks), None)
        if task is None:
            return None
        log = dataclasses.replace(
            log,
            task_id=task.task_id,
            categories=log.categories | dict.fromkeys(task.skills, Category.ORACLE),
            benchmark=log.benchmark or task.benchmark,
        )
        cells = {key.strip().casefold(): value for key, value in task.fields.items()}
        if log.score is not None or cells.get("reward") in (None, ""):
            return log
        log.score = self._reward(cells["reward"], task.task_id)
        if cells.get("group") not in (None, ""):  # Its rows are rollouts of one task.
            log.task_id = log.group = str(cells["group"])
        return log

    def _reward(self, cell: object, task_id: str) -> float:
        try:
            reward = float(str(cell).replace(",", "."))  # A spreadsheet may have decimal commas.
        except ValueError:
            reward = math.nan
        if not math.isfinite(reward):
            raise UserError(f"{self._file}: the reward of {task_id!r} is {cell!r}. Give a number.")
        return reward
