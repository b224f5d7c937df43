"""The work that every side does. Peers import this too, so it needs only Python itself."""

import dataclasses
import random
from collections.abc import Callable, Mapping, Sequence
from typing import Any

GROUP_SIZE, KL_COEF, LEARNING_RATE, LORA_RANK = 8, 3e-5, 1e-6, 16
Figures = dict[str, Any]
Rows = list[list[int]]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Workload:
    """What a step does, and how many are timed.

    Attributes:
        model: A Hugging Face folder.
        new_tokens: Sampled in each turn.
        observed_tokens: Appended between two turns.
        lora_rank: Of adapters on every linear map of every layer. With 0, all weights train.
        steps: The most that are timed after the first.
        settings: The side's own.
    """

    model: str = ""
    prompt_tokens: int
    new_tokens: int
    turns: int = 1
    observed_tokens: int = 0
    lora_rank: int = LORA_RANK
    groups: int = 1
    steps: int = 3
    settings: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    @property
    def rows(self) -> int:
        return self.groups * GROUP_SIZE

    @property
    def response_tokens(self) -> int:
        return self.turns * self.new_tokens + (self.turns - 1) * self.observed_tokens

    @property
    def sampled_mask(self) -> list[int]:
        """1 on the sampled tokens of a response."""
        turn = [1] * self.new_tokens + [0] * self.observed_tokens
        return (turn * self.turns)[: self.response_tokens]

    def replace(self, **changes: Any) -> Workload:
        return dataclasses.replace(self, **changes)

    def scaled(self, factor: float) -> Workload:
        lengths = ("prompt_tokens", "new_tokens", "observed_tokens")
        return self.replace(**{name: round(getattr(self, name) * factor) for name in lengths})

    def require_done(self, prompts: Sequence[Any], responses: Sequence[Any]) -> None:
        """Refuses a step that had other token counts than these."""
        lengths = [(len(p), len(r)) for p, r in zip(prompts, responses, strict=True)]
        if lengths != [(self.prompt_tokens, self.response_tokens)] * self.rows:
            raise RuntimeError(f"Prompts and responses of {lengths} tokens are not {self}.")


SHAPES = {
    "short": Workload(prompt_tokens=1024, new_tokens=64, lora_rank=0),
    "agentic": Workload(prompt_tokens=2048, new_tokens=48, turns=6, observed_tokens=128),
    "long": Workload(prompt_tokens=256, new_tokens=768),
}


def rewards(count: int) -> list[float]:
    """Never tied, and never a group's mean, so that no side can skip a rollout."""
    return [index % GROUP_SIZE / GROUP_SIZE for index in range(count)]


def random_tokens(count: int, seed: object) -> list[int]:
    """Ordinary tokens of any vocabulary: the first ids are often special."""
    return random.Random(str(seed)).choices(range(20, 256), k=count)


def play(
    work: Workload, seeds: Sequence[str], generate: Callable[[Rows], Rows]
) -> tuple[Rows, Rows]:
    """A peer's prompts and responses. As in their own loops, a turn is given the whole history."""
    prompts = [random_tokens(work.prompt_tokens, seed) for seed in seeds]
    responses: Rows = [[] for _ in prompts]
    for turn in range(work.turns):
        for row, response in enumerate(responses):
            response += random_tokens(work.observed_tokens * (turn > 0), (row, turn))
        histories = [prompt + response for prompt, response in zip(prompts, responses, strict=True)]
        for response, tokens in zip(responses, generate(histories), strict=True):
            response += tokens
    work.require_done(prompts, responses)
    return prompts, responses
