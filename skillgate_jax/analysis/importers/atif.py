"""The Agent Trajectory Interchange Format, versions 1.0 to 1.8."""

from collections.abc import Mapping
from typing import Any

from skillgate_jax.agent.calls import format_turn
from skillgate_jax.analysis.importers.log import Log, as_score, text_of


def is_atif(record: Mapping[str, Any]) -> bool:
    return str(record.get("schema_version", "")).startswith("ATIF")


def atif_log(record: Mapping[str, Any]) -> Log:
    """The format has no reward or task id; they are taken from `extra` if it has them."""
    extra, totals = record.get("extra") or {}, record.get("final_metrics") or {}
    log = Log(
        messages=[],
        task_id=extra.get("task_id") and str(extra["task_id"]),
        score=as_score(extra.get("reward")),
        input_tokens=totals.get("total_prompt_tokens"),
        output_tokens=totals.get("total_completion_tokens"),
    )
    turn = -1
    for step in record["steps"]:
        calls, text = step.get("tool_calls") or [], text_of(step.get("message"))
        if step["source"] == "agent":
            turn += 1
            prose = text_of([step.get("reasoning_content"), text])
            text = format_turn(
                prose, [(call["function_name"], call["arguments"]) for call in calls]
            )
        role = "assistant" if step["source"] == "agent" else step["source"]
        log.messages.append({"role": role, "content": text})
        places = {call["tool_call_id"]: place for place, call in enumerate(calls)}
        for result in (step.get("observation") or {}).get("results", []):
            log.messages.append({"role": "tool", "content": text_of(result.get("content"))})
            place = places.get(result.get("source_call_id"))
            if place is not None and (result.get("extra") or {}).get("tool_result_is_error"):
                log.failed.add((turn, place))
    return log
