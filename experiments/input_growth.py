"""Times the reading of skills and tasks at a usual size, and with ten times as many of each.

python -m experiments.input_growth

The files are those of `experiments.slate_speed`. Each size has a process of its own.
"""

import multiprocessing
import resource
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from absl import app
from absl.testing import flagsaver

from experiments.slate_speed import write_data
from experiments.timing import time_command
from skillgate_jax.skills.loading import load_skills
from skillgate_jax.skills.ranking import Ranker
from skillgate_jax.skills.slate_building import build_slates
from skillgate_jax.tasks.selection import load_selection_tasks
from skillgate_jax.tasks.splits import split_tasks

_SIZES = ((2_000, 1_000), (20_000, 1_000), (2_000, 10_000), (20_000, 10_000))  # Skills and tasks.


def timed(stage: str, call: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    """Prints the call's CPU time, and how far it raised the process's peak memory."""
    began, peak = time.process_time(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    result = call(*arguments, **options)
    more = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - peak
    print(f"{stage}: {time.process_time() - began:.2f} s of CPU, {more / 1e3:.0f} MB", flush=True)
    return result


def time_stages(folder: Path) -> None:
    Ranker({})  # Imports what it needs.
    library = timed("skills", load_skills, folder / "skills")
    tasks = timed("tasks", load_selection_tasks, folder / "tasks.jsonl", library)
    timed("split", split_tasks, tasks, by="task")
    instructions, labels = [task.instruction for task in tasks], [task.skills for task in tasks]
    timed("slates", build_slates, library, instructions, labels)


def main(_: Sequence[str]) -> None:
    for skills, tasks in _SIZES:
        print(f"{skills:,} skills, {tasks:,} tasks", flush=True)
        with (
            tempfile.TemporaryDirectory() as scratch,
            flagsaver.flagsaver(skills=skills, tasks=tasks),
        ):
            write_data(Path(scratch), np.random.default_rng(0))
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                pool.submit(time_stages, Path(scratch)).result()
            time_command("check", f"--skills={scratch}/skills", f"--tasks={scratch}/tasks.jsonl")


if __name__ == "__main__":
    app.run(main)
