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
    """Eight steps of work after the read, where outcomes say least about the choice.

    Its warm start is short, so that the work still fails at times, as it did in the paper. A step
    takes several times as long as the demo's, so it has half as many.
    """
    return demo(**{"horizon": 8, "steps": 25, "warm_start_steps": 30, **changes})


def hard(**changes: Any) -> TrainConfig:
    """Names that hide what a skill does, so that the oracle is seldom sampled.

    `exact` does not wait to sample it, and gets a quarter of the steps.
    """
    steps = 70 if changes.get("method") == "exact" else 280
    return demo(**{"difficulty": 0.5, "steps": steps, **changes})


_PAPER_EPISODES = {
    "model": "Qwen/Qwen3.5-9B",
    "dtype": "bfloat16",
    "prompt_style": "paper",
    "thinking": "off",
    "slate_size": 16,
    "slate_mix": "1:1:1",
    "description_chars": 300,
    "instruction_chars": 100_000,
    "observation_chars": 16_000,
    "max_turns": 30,
    "training_turns": 30,
    "max_seconds": 850.0,
    "command_seconds": 120.0,
    "count_prompt": True,
    "max_episode_tokens": 71_680,
    "max_turn_tokens": 71_680,  # A turn may use all that is left.
}
_PAPER_SFT = {
    "warm_start_lora_rank": 32,
    "warm_start_lora_alpha": 64.0,
    "warm_start_dropout": 0.05,
    "warm_start_rate": 1e-4,
    "warm_start_schedule": "cosine",
    "warm_start_warmup": 0.03,
    "warm_start_epochs": 5,
    "warm_start_batch": 16,
    "warm_start_tokens": 49_152,
}
_PAPER_RL = {
    "method": "skillgate",
    "steps": 100,
    "groups_per_step": 16,
    "group_size": 8,
    "decode_rows": 8,  # A group's caches take up to 27 GB.
    "temperature": 1.0,
    "lora_rank": 0,
    "learning_rate": 1e-6,
    "weight_decay": 0.1,
    "max_grad_norm": 1.0,
    "selector_coef": 0.2,
    "kl_coef": 3e-5,
    "clip_low": 0.2,
    "clip_high": 0.28,
    "tied_groups": "replace",
    "task_order": "fixed",
    "slate_order": "fixed",
}
_PAPER_EVALUATION = {
    "split": "skill",
    "eval_tasks": 70,
    "eval_repeats": 4,
    "eval_loop": "paper",
    "eval_temperature": 0.6,
    "presence_penalty": 1.5,
    "eval_max_turn_tokens": 8192,
    "eval_max_episode_tokens": 65_536,
}


def paper(**changes: Any) -> TrainConfig:
    """Qwen3.5-9B with the paper's SFT, RL and evaluation. Tasks, skills and SFT data are yours."""
    return demo(**{**_PAPER_EPISODES, **_PAPER_SFT, **_PAPER_RL, **_PAPER_EVALUATION, **changes})


PRESETS: dict[str, Callable[..., TrainConfig]] = {
    preset.__name__: preset for preset in (smoke, demo, long, hard, paper)
}
