"""Settings of the problems: tasks, their slates and their split."""

import dataclasses
import re

from skillgate_jax.errors import UserError
from skillgate_jax.settings.fields import Settings, setting
from skillgate_jax.settings.sources import SourceConfig


@dataclasses.dataclass(frozen=True, kw_only=True)
class BenchmarkConfig(Settings):
    """The built-in benchmark."""

    horizon: int = setting(1, "Benchmark: steps after the read.", least=1, most=40)
    min_horizon: int | None = setting(
        None, "Benchmark: mixes horizons, from this one up to --horizon.", least=1
    )
    difficulty: float = setting(
        0.0,
        "Benchmark: at 0 names share the task's words, at 0.5 half do, at 1 none.",
        least=0.0,
        most=1.0,
    )
    no_oracle: float = setting(
        0.0, "Benchmark: the share of tasks to which no listed skill applies.", least=0.0, most=0.9
    )
    eval_split: str = setting(
        "test", "Benchmark: the held-out tasks. Tune on validation.", choices=("test", "validation")
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class DataConfig(BenchmarkConfig, SourceConfig):
    """Where skills, tasks and slates come from."""

    slate_size: int | str = setting(16, "Skills listed, or 'all'.", least=2, choices=("all",))
    slate_mix: str = setting("1:1:1", "Misleading to relevant to irrelevant skills on a slate.")
    slates: str | None = setting(
        None, "Frozen slates and their split: from `skillgate slates`, or the paper's manifests."
    )
    split: str = setting("task", "Hold out tasks, or whole skills.", choices=("task", "skill"))
    held_out: float = setting(0.2, "The share of your tasks to hold out.", above=0, most=0.9)
    eval_tasks: int = setting(50, "The most tasks to hold out.", least=1, tasks=200)
    data_seed: int = setting(0, "Fixes the benchmark, slates, split and warm start.", least=0)

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.min_horizon or 1) > self.horizon:
            raise UserError(f"min_horizon={self.min_horizon}; it must not exceed --horizon.")
        if not re.fullmatch(r"[0-9]{1,6}([:,/][0-9]{1,6}){2}", self.slate_mix) or not any(self.mix):
            raise UserError(
                f"slate_mix={self.slate_mix!r}; give the shares of misleading, relevant and "
                "irrelevant skills as three whole numbers, such as 5:5:5 or 1:0:2."
            )
        brings_skills = self.skills or self.slates or self.executable
        if (self.skills and not self.tasks) or (self.tasks and not brings_skills):
            raise UserError(
                "Give both --skills and --tasks, or neither for the built-in benchmark. "
                "Only task folders need no --skills."
            )
        if not self.tasks and (self.slates or len(set(self.mix)) > 1):
            raise UserError("The built-in benchmark has its own slates. Give --tasks too.")

    @property
    def mix(self) -> tuple[int, int, int]:
        """`slate_mix` as numbers."""
        misleading, relevant, irrelevant = map(int, re.findall("[0-9]+", self.slate_mix))
        return misleading, relevant, irrelevant
