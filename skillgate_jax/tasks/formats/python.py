"""Tasks that the user wrote in Python."""

import dataclasses
import importlib
import importlib.util
import sys
import traceback
from collections.abc import Iterable, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

from skillgate_jax.errors import UserError
from skillgate_jax.settings.sources import PYTHON_SOURCE
from skillgate_jax.skills.findings import Findings
from skillgate_jax.skills.labels import library_names
from skillgate_jax.skills.skill import Library, Skill
from skillgate_jax.tasks.task import Task


def load_python_tasks(
    source: str, library: Library | None, findings: Findings
) -> tuple[dict[str, Skill], list[Task]]:
    """Imports `file.py`, `file.py:name` or `module:name`.

    The name, by default `tasks`, is a task, several, or a function that returns them. A mapping
    called `skills` in the same module joins the library.
    """
    own_skills, found = _run(source)
    skills = dict(library or {})
    for name, skill in own_skills.items():
        if not isinstance(skill, Skill) or skills.setdefault(name, skill) != skill:
            fix = "Give a `Skill`, under a name that --skills does not use."
            findings.problem(UserError(f"{source}: skills[{name!r}] cannot be added. {fix}"))
    tasks: dict[str, Task] = {}
    for task in found:
        try:
            if task.task_id in tasks:
                raise UserError("its id is used twice. Give each task its own.")
            tasks[task.task_id] = _labelled(task, None if library is None else skills)
        except UserError as error:
            findings.problem(UserError(f"{source}, task {task.task_id!r}: {error}"))
    return skills, list(tasks.values())


def _labelled(task: Task, library: Library | None) -> Task:
    if not isinstance(task.task_id, str) or not isinstance(task.instruction, str):
        raise UserError("its `task_id` and `instruction` must be strings.")
    names = (task.skills,) if isinstance(task.skills, str) else tuple(task.skills or ())
    if not all(isinstance(name, str) for name in names):
        raise UserError("its `skills` must be names. Put each `Skill` in the mapping `skills`.")
    names = names if library is None else library_names(names, library)
    return dataclasses.replace(task, skills=names)


def _run(source: str) -> tuple[Mapping[str, Any], list[Task]]:
    name = "tasks" if source.endswith(".py") else source.rpartition(":")[2]
    try:
        module = import_source(source)
        value = getattr(module, name)
        value = value() if callable(value) else value
        tasks = list(value) if isinstance(value, Iterable) else [value]
        skills = getattr(module, "skills", {})
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        theirs = [f for f in frames if f.filename != __file__ and "importlib" not in f.filename]
        place = f" in {theirs[0].filename}, line {theirs[0].lineno}" if theirs else ""
        cause = f"{type(error).__name__}{place}: {error}"
        raise UserError(f"`{name}` cannot be loaded from {source} ({cause}). Correct it.") from None
    if not tasks or not all(isinstance(task, Task) for task in tasks):
        raise UserError(f"{source}: `{name}` is {value!r:.60}. Make it a list of `Task`s.")
    if not isinstance(skills, Mapping):
        raise UserError(f"{source}: `skills` is {skills!r:.60}. Make it a dict of name to `Skill`.")
    file = (Path(module.__file__),) if module.__file__ else ()
    return skills, [
        dataclasses.replace(task, sources=(*task.sources, *file)) if task.verifier else task
        for task in tasks
    ]


def import_source(source: str) -> ModuleType:
    parts = PYTHON_SOURCE.fullmatch(source)
    assert parts is not None
    # Like `python file.py` and `python -m module`, so that the code can import its neighbours.
    path = Path(parts["file"] or "").expanduser().absolute()
    if (folder := str(path.parent if parts["file"] else path)) not in sys.path:
        sys.path.append(folder)
    if parts["module"]:
        return importlib.import_module(parts["module"])
    spec = importlib.util.spec_from_file_location(f"skillgate_tasks_{path.stem}", path)
    assert spec is not None and spec.loader is not None
    sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
