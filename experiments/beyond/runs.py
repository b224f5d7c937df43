"""Running one cell."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import skillgate_jax as sg
from experiments.beyond import real
from experiments.beyond.arms import Arm
from experiments.cell_files import Result, held_out, training
from experiments.reproduce.sweep import on_rls_prompts
from skillgate_jax.analysis.stored_run import StoredRun
from skillgate_jax.tasks.problem import Suite
from skillgate_jax.training.job import Run


def measure(arm: Arm, changes: Mapping[str, Any], sets: Path | None) -> Result:
    """Trains and evaluates an arm. `changes` give its seed, its folder and the real skills."""
    data = {"tasks": sets / f"{arm.task_set}.jsonl"} if sets and arm.task_set else {"skills": None}
    config = sg.PRESETS[arm.preset](**{**arm.settings, **changes, **data})
    suite = real.suite_of(arm, config)
    run = sg.train(on_rls_prompts(config, suite) if arm.supervised else config, suite)
    result = {**training(run), "before": held_out(run, "before")}
    if not arm.task_set or arm.negatives:
        return result | {"after": held_out(run)}
    # A retriever that chose the distractors is at a disadvantage among them.
    drawn = config.for_evaluation(
        model=config.out, out=f"{config.out}-random", slate_mix="0:0:1", greedy="off"
    )
    among_random = real.suite_of(arm, drawn)
    return result | {
        "after": _with_yardsticks(run, suite),
        "random": _with_yardsticks(sg.evaluate(drawn, among_random), among_random),
    }


def _with_yardsticks(run: Run, suite: Suite) -> Result:
    assert run.folder is not None
    result, ids = held_out(run), [problem.task.task_id for problem in suite.eval]
    yardsticks = StoredRun(run.folder).read_json("yardsticks.json") | real.retrievers(suite.eval)
    for name, values in yardsticks.items():
        by_task = dict(zip(ids, values, strict=True))
        result["tasks"][name] = [round(by_task[task], 4) for task in result["task_ids"]]
    return result
