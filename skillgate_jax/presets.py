"""Named settings for training. Each takes changes: `smoke(out="runs/smoke", seed=1)`."""

from collections.abc import Callable
from typing import Any

from skillgate_jax.settings import TrainConfig


def demo(**changes: Any) -> TrainConfig:
    """The default: one step of work after the read, and names that share the task's words."""
    return TrainConfig(**changes)


def smoke(**changes: Any) -> TrainConfig:
    """The whole pipeline in about a minute. Too short to learn the choice."""
    sizes = {"steps": 2, "groups_per_step": 1, "group_size": 4, "eval_tasks": 2, "eval_repeats": 2}
    return demo(**{**sizes, "warm_start_steps": 12, "max_turn_tokens": 64, **changes})


def long(**changes: Any) -> TrainConfig:
    """Eight steps of work after the read, where outcomes say least about the choice."""
    return demo(**{"horizon": 8, **changes})


def hard(**changes: Any) -> TrainConfig:
    """Names that hide what a skill does, so that the oracle is seldom sampled."""
    return demo(**{"difficulty": 0.5, **changes})


PRESETS: dict[str, Callable[..., TrainConfig]] = {
    preset.__name__: preset for preset in (smoke, demo, long, hard)
}
