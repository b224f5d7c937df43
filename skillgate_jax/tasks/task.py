"""What an agent is asked to do."""

import dataclasses
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, Literal

from skillgate_jax.tasks.workspace import Workspace

Verifier = Callable[[Workspace], Awaitable[float]]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Task:
    """An instruction, the skills that are right for it and, optionally, a way to grade it.

    Attributes:
        task_id: Unique among the tasks of a run.
        instruction: The user's message.
        skills: Directory names of the right skills. Any one is an oracle; empty if none applies.
        files: Path to text, put in the workspace before the episode.
        verifier: Scores the workspace in [0, 1] once the agent has stopped. A task without one
            is a selection task: its episode ends with the first turn that reads or answers.
        split: The user's own choice of side, if they made one.
        fields: The task file's other fields, kept as they came.
    """

    task_id: str
    instruction: str
    skills: tuple[str, ...]
    files: Mapping[str, str] = dataclasses.field(default_factory=dict)
    verifier: Verifier | None = None
    split: Literal["train", "eval"] | None = None
    fields: Mapping[str, Any] = dataclasses.field(default_factory=dict)
