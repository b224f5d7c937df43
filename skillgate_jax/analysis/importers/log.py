"""What all logs have in common, and how that becomes a trajectory."""

import dataclasses
import math
from typing import Annotated, Any

import numpy as np
import pydantic

from skillgate_jax.agent.attribution import attribute
from skillgate_jax.agent.chat import Decoded
from skillgate_jax.agent.conversation import Turn
from skillgate_jax.agent.reads import ReadContext
from skillgate_jax.agent.trajectory import Stop, TokenRecord, Trajectory
from skillgate_jax.skills.skill import Library
from skillgate_jax.skills.slate import Category, Slate

_Count = Annotated[int, pydantic.Field(ge=0, lt=2**53)]


@pydantic.dataclasses.dataclass(kw_only=True)  # So that a field of a wrong kind is caught here.
class Log:
    """One episode as another tool recorded it. None stands for what it did not record.

    Attributes:
        messages: Each has a `role` and text `content`, with an assistant's calls written into it.
        failed: The turn and the place in it of each call that returned an error.
        categories: Of the skills that the log labels.
        calls_run: How many calls of a turn the tool executed.
    """

    messages: list[dict[str, str]]
    failed: set[tuple[int, int]] = dataclasses.field(default_factory=set)
    categories: dict[str, Category] = dataclasses.field(default_factory=dict)
    task_id: str | None = None
    benchmark: str = ""
    group: str | None = None
    score: float | None = None
    pass_score: float = 1.0
    stop: Stop = Stop.UNKNOWN
    error: str | None = None
    cwd: str = "/"
    calls_run: int | None = None
    input_tokens: _Count | None = None
    output_tokens: _Count | None = None

    @property
    def instruction(self) -> str:
        return next((m["content"].strip() for m in self.messages if m["role"] == "user"), "")


def text_of(content: Any) -> str:
    """A message's text, whether that is a string or a list of parts."""
    if isinstance(content, list):
        return "\n".join(filter(None, map(text_of, content)))
    return text_of(content.get("text")) if isinstance(content, dict) else str(content or "")


def as_score(value: Any) -> float | None:
    """A finite number, or None."""
    return float(value) if isinstance(value, int | float) and math.isfinite(value) else None


def to_trajectory(log: Log, task_id: str, library: Library | None, tokenizer: Any) -> Trajectory:
    """Attributes a log's reads and, given a tokeniser, counts its assistant's tokens."""
    slate = Slate.of(log.categories)
    context, reads, malformed = ReadContext(library, log.cwd), [], 0
    texts = [message["content"] for message in log.messages if message["role"] == "assistant"]
    turns, record = _tokenised(texts, tokenizer) if tokenizer else (map(Turn, texts), None)
    for index, turn in enumerate(turns):
        for place, call in enumerate(turn.calls[: log.calls_run]):
            succeeded = (index, place) not in log.failed
            found, context = attribute(call, succeeded, context, slate, turn, index)
            reads += found
            malformed += call.error is not None
    return Trajectory(
        task_id=task_id,
        benchmark=log.benchmark,
        group=log.group,
        slate=slate,
        messages=log.messages,
        reads=tuple(reads),
        score=None if log.stop == Stop.BROKEN else log.score,
        pass_score=log.pass_score,
        stop=log.stop,
        malformed_calls=malformed,
        error=log.error,
        input_tokens=log.input_tokens,
        output_tokens=log.output_tokens,
        tokens=record,
    )


def _tokenised(texts: list[str], tokenizer: Any) -> tuple[list[Turn], TokenRecord]:
    """The turns, and a record of their tokens alone, each with a stop token as when sampled."""
    turns, ids, spans = [], list[int](), []
    for text in texts:
        encoded = tokenizer(
            text, add_special_tokens=False, return_offsets_mapping=True, verbose=False
        )
        starts, ends = ([offsets[side] for offsets in encoded["offset_mapping"]] for side in (0, 1))
        turns.append(Turn(text, decoded=Decoded(text, starts, ends), start=len(ids)))
        ids += [*encoded["input_ids"], tokenizer.eos_token_id or 0]
        spans.append((turns[-1].start, len(ids)))
    response = np.array(ids, np.int32)
    return turns, TokenRecord(response[:0], response, tuple(spans), np.zeros(len(ids), np.float32))
