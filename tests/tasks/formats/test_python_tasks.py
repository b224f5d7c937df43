import re
import subprocess
import sys
from pathlib import Path

import pytest

from skillgate_jax.errors import UserError
from skillgate_jax.settings.sources import SourceConfig
from skillgate_jax.tasks.sources import load_sources
from tests.task_folders import checked, needs_bubblewrap

MANUAL = Path(__file__).parents[3] / "docs" / "tasks.md"
HEAD = "from skillgate_jax import Task\none = Task(task_id='a', instruction='Go.', skills=())\n"


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))


@needs_bubblewrap
def test_the_manuals_example_passes_its_check():
    example = re.search(r"## A task in Python.*?```python\n(.*?)```", MANUAL.read_text(), re.S)[1]
    assert len(example.splitlines()) <= 30
    Path("invoices.py").write_text(example)
    result = checked("invoices.py")
    assert (result.problems, result.skills) == ([], 1)
    assert (set(result.solution.values()), set(result.idle.values())) == ({1}, {0})


@pytest.mark.parametrize("source", ["my_jobs.py", "my_jobs.py:one", "my_jobs:make"])
def test_a_file_or_a_module_gives_a_list_a_task_or_a_function(source):
    Path("my_jobs.py").write_text(f"{HEAD}tasks = [one]\ndef make(): yield one")
    config = SourceConfig(tasks=source)
    assert config.executable
    assert [task.task_id for task in load_sources(config)[1]] == ["a"]


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("", "`tasks` cannot be loaded from bad.py"),
        ("1 / 0", r"ZeroDivisionError in .*bad\.py, line 3"),
        ("tasks = [one, 3]", "Make it a list of `Task`s"),
        ("tasks = [one, one]", "used twice"),
        ("tasks = Task(task_id='b', instruction='Go.', skills=('x',))", "no skill is called 'x'"),
        ("tasks = Task(task_id='b', instruction='Go.', skills='xy')", "no skill is called 'xy'"),
        ("tasks = Task(task_id=1, instruction='Go.', skills=())", "must be strings"),
        ("tasks, skills = one, ['x']", "Make it a dict"),
    ],
)
def test_a_mistake_names_the_file(code, message):
    Path("bad.py").write_text(HEAD + code)
    with pytest.raises(UserError, match=message):
        load_sources(SourceConfig(tasks="bad.py"))


@needs_bubblewrap
def test_the_manuals_folder_passes_its_check():
    example = re.search(r"## A task in a folder.*?```sh\n(.*?)```", MANUAL.read_text(), re.S)[1]
    subprocess.run(["sh", "-ec", example], check=True)
    result = checked("my-tasks")
    assert (result.problems, result.warnings) == ([], [])
    assert (result.solution, result.idle) == ({"invoice-1": 1}, {"invoice-1": 0})


def test_a_verifier_that_is_not_async_is_told_so():
    task = "Task(task_id='b', instruction='Go.', skills=(), verifier=grade)"
    Path("plain.py").write_text(f"{HEAD}def grade(workspace): return 0.0\ntasks = {task}")
    [problem] = checked("plain.py").problems
    assert "Write the verifier with `async def`" in problem
