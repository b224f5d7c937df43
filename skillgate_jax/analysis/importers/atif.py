"""The Agent Trajectory Interchange Format, versions 1.0 to 1.8."""

from collections.abc import Mapping, Sequence
from typing import Any

from skillgate_jax.agent.calls import format_turn
from skillgate_jax.analysis.importers.log import Log, as_score, text_of

_SKILL_BODY = "Base directory for this skill: "


def is_atif(record: Mapping[str, Any]) -> bool:
    return str(record.get("schema_version", "")).startswith("ATIF")


def atif_log(record: Mapping[str, Any]) -> Log:
    """The format has no reward or task id; they are taken from `extra` if it has them."""
    messages, failed, turn = [], set(), -1
    for step in record["steps"]:
        calls = step.get("tool_calls") or []
        messages.append(_message(step, calls))
        turn += step["source"] == "agent"
        places = {call["tool_call_id"]: place for place, call in enumerate(calls)}
        for result in (step.get("observation") or {}).get("results") or []:
            messages.append({"role": "tool", "content": text_of(result.get("content"))})
            place = places.get(result.get("source_call_id"))
            if place is not None and (result.get("extra") or {}).get("tool_result_is_error"):
                failed.add((turn, place))
    extra, totals = record.get("extra") or {}, record.get("final_metrics") or {}
    return Log(
        messages=messages,
        failed=failed,
        task_id=str(extra.get("task_id") or "") or None,
        score=as_score(extra.get("reward")),
        input_tokens=totals.get("total_prompt_tokens"),
        output_tokens=totals.get("total_completion_tokens"),
    )


def _message(step: Mapping[str, Any], calls: Sequence[Mapping[str, Any]]) -> dict[str, str]:
    role, text = step["source"], text_of(step.get("message"))
    if role == "agent":
        prose = text_of([step.get("reasoning_content"), text])
        named = [(call["function_name"], call["arguments"]) for call in calls]
        return {"role": "assistant", "content": format_turn(prose, named)}
    # Converted from Claude Code, a skill's body and a sub-agent's brief pass for the user's words.
    injected = text.startswith(_SKILL_BODY) or (step.get("extra") or {}).get("is_sidechain")
    return {"role": "tool" if injected or role not in ("system", "user") else role, "content": text}
