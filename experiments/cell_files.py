"""A sweep's result for one cell: a small file, which is all that its page needs."""

import json
import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from skillgate_jax import hosts
from skillgate_jax.analysis.metrics import tallies
from skillgate_jax.analysis.stored_run import StoredRun
from skillgate_jax.storage import write_whole
from skillgate_jax.training.job import Run

Result = dict[str, Any]
FORMAT_VERSION = 1
_CURVES = ("clean_oracle", "misleading_exposure", "success")


def held_out(run: Run, block: str = "after") -> Result:
    """Each measure overall and for each task, which is all that intervals need."""
    assert run.folder is not None
    found = tallies(list(StoredRun(run.folder).trajectories(block)))
    ids = sorted(found["turns"])
    return {
        "means": {name: run.summary[block][name] for name in found},
        "selector": run.summary.get("selector"),
        "task_ids": ids,
        "tasks": {
            name: [_rounded(tally[t][0] / tally[t][1]) if t in tally else None for t in ids]
            for name, tally in found.items()
        },
    }


def training(run: Run | None) -> Result:
    """The curves and the cost of a run's RL steps, if it has any, and the cores of this process."""
    steps = run.metrics if run else []
    return {
        "rollouts": run.summary["rollouts"] if run else 0,
        "seconds": round(sum(step["seconds/rollout"] + step["seconds/update"] for step in steps)),
        "cores": len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count(),
        "curves": {name: [_rounded(step[name]) for step in steps] for name in _CURVES},
    }


@hosts.once
def store(file: Path, result: Mapping[str, Any]) -> None:
    """A line for each key."""
    versioned = {"format_version": FORMAT_VERSION, **result}
    lines = (f"{json.dumps(name)}: {json.dumps(value)}" for name, value in versioned.items())
    write_whole(file, "{\n" + ",\n".join(lines) + "\n}\n")


def _rounded(value: float | None) -> float | None:
    return None if value is None else round(value, 4)
