"""The work that every contender does. Peers import this too, so it needs only Python itself."""

import dataclasses
import json
import random
import resource
import sys
from typing import Any

GROUP_SIZE, KL_COEF, LEARNING_RATE = 8, 3e-5, 1e-6
_WORDS = ("the", "a", "skill", "task", "file", "table", "read", "write", "merge", "sort", "check")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Workload:
    """Steps of one group each, with all weights trained. The first `warm_up` are timed apart."""

    model: str
    prompt_tokens: int
    new_tokens: int
    steps: int
    warm_up: int = 1
    variant: str = ""

    @classmethod
    def from_command_line(cls) -> "Workload":
        return cls(**json.loads(sys.argv[1]))

    def prompt(self, step: int, tokenizer: Any) -> str:
        """Text of exactly `prompt_tokens` tokens, new at each step."""
        words = random.Random(step).choices(_WORDS, k=self.prompt_tokens)
        ids = tokenizer.encode(" ".join(words), add_special_tokens=False)
        return tokenizer.decode(ids[: self.prompt_tokens])


def rewards(count: int) -> list[float]:
    """Never tied, so that no contender can skip the update."""
    return [index / count for index in range(count)]


def report(seconds: list[float], **details: Any) -> None:
    """Prints a contender's result, as the last line of its output."""
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    gigabytes = peak / 1e9 * (1 if sys.platform == "darwin" else 1024)
    print(json.dumps({"seconds": seconds, "peak_gb": gigabytes, **details}))
