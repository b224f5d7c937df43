"""The record of an episode: one of ours, or one from another tool's log."""

import dataclasses
import enum
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from skillgate_jax.skills.slate import Category, Slate
lazy from skillgate_jax.agent.display import notebook_html

Span = tuple[int, int]  # Half-open.
Message = dict[str, Any]


class Stop(enum.StrEnum):
    """Why an episode ended."""

    ANSWERED = "answered"  # A turn made no call.
    SELECTED = "selected"  # A selection task's turn read a skill.
    MAX_TURNS = "max_turns"
    TURN_TOKENS = "turn_tokens"
    EPISODE_TOKENS = "episode_tokens"
    TIMEOUT = "timeout"
    LOOP = "loop"  # It kept taking the same turn.
    UNKNOWN = "unknown"  # Another tool's log does not say.
    BROKEN = "broken"  # A workspace, verifier or endpoint failed. Never scored or trained.


@dataclasses.dataclass(frozen=True)
class ReadAction:
    """One opening of a skill.

    Attributes:
        skill: The directory name; None for a wildcard.
        category: What that skill is to the task.
        exposed: The slate's skills that the read showed.
        turn: Which assistant turn made it, from 0.
        call_chars: The call, in characters of that turn; `name_chars` is the name in it.
        call_span: The call, in tokens of the response, if those are known; so is `name_span`.
    """

    skill: str | None
    category: Category
    exposed: tuple[str, ...]
    turn: int
    call_chars: Span
    name_chars: Span
    call_span: Span | None
    name_span: Span | None


class CreditSpan(NamedTuple):
    """Characters of a turn whose tokens one channel, "task" or "selector", trained alike."""

    turn: int
    start: int
    end: int
    channel: str
    advantage: float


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
        group: Equal for the rollouts of one draw of one task; None if a log does not say.
        slate: In the order in which it was listed. Of a log, only its labelled skills.
        messages: Each has a `role` and its `content`. Calls stand in an assistant's text.
        score: The verifier's, in [0, 1]. None without a verifier, or if the episode broke.
        pass_score: The least score that counts as a success.
        malformed_calls: Calls that did not parse or, in our own episodes, named no tool on offer.
        error: What broke, if anything.
        input_tokens: Summed over turns, so that the history counts again at each.
        tokens: None unless we sampled it, or tokenised its log.
        credit: What training made of it.
    """

    task_id: str
    instruction_hash: str = ""
    benchmark: str = ""
    group: int | str | None
    slate: Slate
    messages: list[Message] = dataclasses.field(repr=False)
    reads: tuple[ReadAction, ...]
    score: float | None
    pass_score: float = 1.0
    stop: Stop
    malformed_calls: int = 0
    error: str | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    tokens: TokenRecord | None = dataclasses.field(default=None, repr=False)
    credit: tuple[CreditSpan, ...] = dataclasses.field(default=(), repr=False)

    @property
    def turns(self) -> list[str]:
        """What the assistant said."""
        return [message["content"] for message in self.messages if message["role"] == "assistant"]

    @property
    def passed(self) -> bool | None:
        return None if self.score is None else self.score >= self.pass_score

    @property
    def clean_oracle(self) -> bool:
        """Whether it made exactly one read, of an oracle."""
        return [read.category for read in self.reads] == [Category.ORACLE]

    @property
    def needs_no_skill(self) -> bool:
        return self.slate.fits_none(graded=self.score is not None)

    def exposed_to(self, category: Category) -> bool:
        names = (name for read in self.reads for name in read.exposed)
        return any(self.slate.category(name) == category for name in names)

    def _repr_html_(self) -> str:
        return notebook_html(self)
