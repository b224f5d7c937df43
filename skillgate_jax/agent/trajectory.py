"""The record of an episode, and its form on disk."""

import base64
import dataclasses
import enum
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int

from skillgate_jax.errors import UserError
from skillgate_jax.skills.slate import Category, Slate

Span = tuple[int, int]  # Half-open.
Message = dict[str, Any]
_ARRAYS = {"prompt": "<i4", "response": "<i4", "log_probs": "<f4"}


class Stop(enum.StrEnum):
    """Why an episode ended."""

    ANSWERED = "answered"  # A turn made no call.
    SELECTED = "selected"  # A selection task's turn read a skill.
    MAX_TURNS = "max_turns"
    TURN_TOKENS = "turn_tokens"
    EPISODE_TOKENS = "episode_tokens"
    TIMEOUT = "timeout"
    BROKEN = "broken"  # The workspace or verifier failed. The episode is never scored or trained.


@dataclasses.dataclass(frozen=True)
class ReadAction:
    """One opening of a skill. Spans count tokens of the response.

    Attributes:
        skill: The directory name; None for a wildcard.
        category: What that skill is to the task.
        exposed: The slate's skills that the read showed.
        turn: Which assistant turn made it, from 0.
    """

    skill: str | None
    category: Category
    exposed: tuple[str, ...]
    turn: int
    call_span: Span
    name_span: Span


@dataclasses.dataclass(frozen=True, eq=False)
class TokenRecord:
    """The very ids that the model saw and drew. Nothing is ever tokenised again.

    Attributes:
        prompt: Everything before the first sampled token.
        response: Everything after it, observations and template text included.
        turn_spans: The sampled runs of the response, each with its stop token.
        log_probs: The sampler's, at its temperature; 0 for tokens that it did not draw.
    """

    prompt: Int[np.ndarray, "P"]
    response: Int[np.ndarray, "S"]
    turn_spans: tuple[Span, ...]
    log_probs: Float[np.ndarray, "S"]

    @property
    def assistant_mask(self) -> Bool[np.ndarray, "S"]:
        mask = np.zeros(len(self.response), bool)
        for start, end in self.turn_spans:
            mask[start:end] = True
        return mask


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Trajectory:
    """Messages, reads and a score.

    Attributes:
        group: Equal for the rollouts of one draw of one task.
        slate: In the order in which it was listed.
        score: The verifier's, in [0, 1]. None without a verifier, or if the episode broke.
        malformed_calls: Calls that did not parse.
        error: What broke, if anything.
    """

    task_id: str
    group: int
    slate: Slate
    messages: list[Message] = dataclasses.field(repr=False)
    reads: tuple[ReadAction, ...]
    score: float | None
    stop: Stop
    malformed_calls: int = 0
    error: str | None = None
    tokens: TokenRecord = dataclasses.field(repr=False)

    @property
    def clean_oracle(self) -> bool:
        """Whether it made exactly one read, of an oracle."""
        return [read.category for read in self.reads] == [Category.ORACLE]

    def exposed_to(self, category: Category) -> bool:
        names = (name for read in self.reads for name in read.exposed)
        return any(self.slate.category(name) == category for name in names)


def to_lines(trajectories: Iterable[Trajectory]) -> str:
    """JSON Lines. Arrays are base64 of little-endian 32-bit numbers, which is quick to read."""
    return "".join(json.dumps(_to_record(trajectory)) + "\n" for trajectory in trajectories)


def load_trajectories(path: str | Path) -> list[Trajectory]:
    """Reads one file of trajectories, or all those of a run."""
    path = Path(path)
    files = sorted(path.glob("trajectories/*.jsonl")) if path.is_dir() else [path]
    if not files or not files[0].is_file():
        raise UserError(f"{path} is neither a run folder nor a file of trajectories.")
    trajectories = []
    for file in files:
        with file.open("rb") as lines:
            for number, line in enumerate(lines, start=1):
                try:
                    trajectories.append(_from_record(json.loads(line)))
                except (ValueError, KeyError, TypeError) as error:
                    raise UserError(f"{file}, line {number}: not a trajectory ({error}).") from None
    return trajectories


def _to_record(trajectory: Trajectory) -> dict[str, Any]:
    record = dataclasses.asdict(trajectory)
    for name, dtype in _ARRAYS.items():
        record["tokens"][name] = base64.b64encode(record["tokens"][name].astype(dtype)).decode()
    return record


def _from_record(record: dict[str, Any]) -> Trajectory:
    tokens, slate = record["tokens"], record["slate"]
    arrays = {
        name: np.frombuffer(base64.b64decode(tokens[name]), dtype)
        for name, dtype in _ARRAYS.items()
    }
    reads = tuple(
        ReadAction(
            read["skill"],
            Category(read["category"]),
            tuple(read["exposed"]),
            read["turn"],
            tuple(read["call_span"]),
            tuple(read["name_span"]),
        )
        for read in record["reads"]
    )
    typed = {
        "slate": Slate(tuple(slate["names"]), tuple(map(Category, slate["categories"]))),
        "reads": reads,
        "stop": Stop(record["stop"]),
        "tokens": TokenRecord(turn_spans=tuple(map(tuple, tokens["turn_spans"])), **arrays),
    }
    return Trajectory(**record | typed)
