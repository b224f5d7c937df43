"""What the agent is told: its tools, its slate and its task."""

import re
from collections.abc import Sequence

from skillgate_jax.agent.trajectory import Message
from skillgate_jax.settings import EpisodeConfig
from skillgate_jax.skills.shortening import shorten, shorten_middle
from skillgate_jax.tasks.problem import Problem
from skillgate_jax.tasks.workspace import SKILLS_ROOT

# For a model whose API is told of the tools.
NATIVE_PROMPT = (
    "Read SKILL.md in the one skill that fits the task, then follow it. Skills:\n{skills}"
)
SYSTEM_PROMPT = (
    """\
Tools: read(path), write(path, content), edit(path, edits), exec(command). Call one as \
<tool_call>{"name": ..., "arguments": {...}}</tool_call>
"""
    + NATIVE_PROMPT
)


def skill_path(name: str) -> str:
    return f"{SKILLS_ROOT}/{name}/SKILL.md"


def opening_messages(problem: Problem, config: EpisodeConfig) -> list[Message]:
    """The system prompt with one line for each skill, and the task."""
    # The path comes last, so that a model which has matched a description can copy what follows.
    listing = "\n".join(
        f"{shorten(problem.library[name].description, config.description_chars)} "
        f"{SKILLS_ROOT}/{name}/"
        for name in problem.slate.names
    )
    template = SYSTEM_PROMPT if config.system_prompt is None else config.system_prompt
    if "{skills}" not in template:
        template += "\n{skills}"
    instruction = shorten_middle(problem.task.instruction, config.instruction_chars)
    return [
        {"role": "system", "content": template.replace("{skills}", listing)},
        {"role": "user", "content": instruction},
    ]


def tool_responses(results: Sequence[str]) -> str:
    """A turn's tool results as the text of one message. A result cannot close its own tag."""
    defused = (re.sub("<(?=/?tool_response>)", "<\u200b", result) for result in results)
    return "\n".join(f"<tool_response>\n{result}\n</tool_response>" for result in defused)


def count_shortened(problems: Sequence[Problem], config: EpisodeConfig) -> dict[str, int]:
    """How many tasks, and how many listed skills' descriptions, a prompt shows only in part."""
    listed = {name: problem.library[name] for problem in problems for name in problem.slate.names}
    return {
        "tasks": sum(len(p.task.instruction) > config.instruction_chars for p in problems),
        "descriptions": sum(len(s.description) > config.description_chars for s in listed.values()),
    }
