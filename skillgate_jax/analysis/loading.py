"""Trajectories from our runs and from other tools' logs."""

import dataclasses
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from skillgate_jax.agent.trajectory import Trajectory
from skillgate_jax.analysis.importers.files import read_logs
from skillgate_jax.analysis.importers.log import to_trajectory
from skillgate_jax.analysis.labels import Labels
from skillgate_jax.analysis.stored_run import StoredRun
from skillgate_jax.errors import UserError
from skillgate_jax.models.policy import load_tokenizer
from skillgate_jax.skills.loading import load_skills

Location = str | Path
_NAMES_IN_WARNING = 5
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
        tasks: A task file that gives other tools' logs their oracles, and maybe their rewards. A
            log is matched by its task id, its first user message, or its file's or folder's name.
        skills: The library, to resolve nested folders, `plugin:name` and front-matter names.
        tokenizer: A model's name or folder, to count the tokens of other tools' logs.
    """
    path = Path(path).expanduser()
    if not path.exists():
        raise UserError(f"Nothing is at {path}. Give a run's folder, a log, or a folder of logs.")
    if (run := StoredRun(path)).exists():
        path = run.path / "trajectories"
    library = load_skills(skills) if skills else None
    labels, loaded = tasks and Labels(tasks, library), tokenizer and load_tokenizer(tokenizer)
    unlabelled, read = [], set[str]()
    for name, log in read_logs(path):
        if isinstance(log, Trajectory):  # Our groups are numbered anew in each file.
            yield dataclasses.replace(log, group=f"{name}/{log.group}") if path.is_dir() else log
            continue
        labelled = labels.labelled(log, name) if labels else log
        unlabelled += [log.task_id or name] if labelled is None else []
        log = labelled or log
        trajectory = to_trajectory(log, log.task_id or name, library, loaded)
        read.update(each.skill for each in trajectory.reads if each.skill)
        yield trajectory
    _warn(f"Logs that match no task of {tasks}, and so have no oracle", unlabelled)
    _warn(f"Skills that were read and are not in {skills}", sorted(read - set(library or read)))


def _warn(what: str, names: list[str]) -> None:
    if names:
        shown = ", ".join(f"{name!r:.100}" for name in names[:_NAMES_IN_WARNING])
        more = len(names) - _NAMES_IN_WARNING
        _logger.warning("%s: %s%s.", what, shown, f" and {more:,} more" if more > 0 else "")
