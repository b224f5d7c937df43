"""The training rollouts and evaluation records of the SkillGate paper's own code."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from skillgate_jax.agent.episode import MAX_CALLS_PER_TURN
from skillgate_jax.agent.trajectory import Stop
from skillgate_jax.analysis.importers.chats import chat_log
from skillgate_jax.analysis.importers.log import Log, as_score
from skillgate_jax.skills.slate import Category

_CLAW_PASS_SCORE = 0.75


def is_rollout(record: Mapping[str, Any]) -> bool:
    return "group_index" in record and isinstance(record.get("reward"), dict)


def rollout_log(record: Mapping[str, Any]) -> Log:
    """A line of `rollout_result/train/STEP.jsonl`. Only a selector run labels what was read."""
    reward = record["reward"]
    actions = (record.get("selector_action_credit") or {}).get("actions", [])
    labels = {action["skill_name"]: Category(action["category"]) for action in actions}
    broken = record.get("status") == "aborted" or reward.get("missing_score")
    return _with_task(
        chat_log(record),
        reward.get("bench"),
        reward.get("task_id"),
        group=f"{record.get('rollout_id')}/{record['group_index']}",
        score=as_score(reward.get("score")),
        stop=Stop.BROKEN if broken else Stop.UNKNOWN,
        categories={name: each for name, each in labels.items() if each != Category.UNADVERTISED},
    )


def trial_log(result: Mapping[str, Any], transcript: Mapping[str, Any] | None) -> Log:
    """The last line of a trial's `incremental.jsonl`, with its `trajectories/TASK.json`.

    As in the paper, a trial that ended in an error keeps its recorded verdict.
    """
    score = as_score(result.get("score"))
    return _with_task(
        chat_log(transcript or {"messages": []}),
        result.get("dataset"),
        result.get("task_id", result.get("instance_id")),
        group=None,
        score=float(bool(result.get("resolved"))) if score is None else score,
        error=str(result.get("error") or "") or None,
        input_tokens=result.get("input_tokens"),
        output_tokens=result.get("output_tokens"),
    )


def _with_task(log: Log, benchmark: Any, task_id: Any, **fields: Any) -> Log:
    benchmark = str(benchmark or "")
    return dataclasses.replace(
        log,
        task_id=log.task_id if task_id is None else f"{benchmark}::{task_id}",
        benchmark=benchmark,
        pass_score=_CLAW_PASS_SCORE if benchmark.startswith("claw") else 1.0,
        calls_run=MAX_CALLS_PER_TURN,
        **fields,
    )
