"""Every setting, checked when it is made. Imports nothing heavy, so that `--help` is quick."""

import dataclasses
import math
import os
from collections.abc import Collection
from typing import Any, Self

from skillgate_jax.errors import UserError, nearest

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def _setting(
    default: Any,
    help: str,
    *,
    least: float | None = None,
    above: float | None = None,
    most: float | None = None,
    choices: Collection[str] = (),
    own_data: Any = None,
) -> Any:
    """A field with its help and limits. `own_data` is its default when a task file is given."""
    if own_data is not None:
        help += f" [{default}; {own_data} with your own tasks]"
        default, by_data = None, (default, own_data)
    else:
        help, by_data = help + ("" if default is None else f" [{default}]"), None
    limits = {"least": least, "above": above, "most": most, "choices": choices}
    return dataclasses.field(default=default, metadata={"help": help, "by_data": by_data, **limits})


def _check(field: dataclasses.Field, value: Any) -> None:
    least, above, most, choices = map(field.metadata.get, ("least", "above", "most", "choices"))
    if value is None and field.default is None:
        return
    if choices and value in choices:
        return
    fix = None
    if least is None and above is None:
        fix = choices and f"choose one of {', '.join(choices)}.{nearest(str(value), choices)}"
    elif not isinstance(value, int | float) or not math.isfinite(value):
        fix = f"give a number{''.join(f' or {choice!r}' for choice in choices or ())}."
    elif isinstance(least, int) and not isinstance(value, int):
        fix = "give a whole number."
    elif least is not None and value < least:
        fix = f"it must be at least {least}."
    elif above is not None and value <= above:
        fix = f"it must be above {above}."
    elif most is not None and value > most:
        fix = f"it must be at most {most}."
    if fix:
        raise UserError(f"{field.name}={value!r}; {fix}")


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Settings:
    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if isinstance(value, os.PathLike):
                value = os.fspath(value)
            if value is None and (by_data := field.metadata["by_data"]):
                value = by_data[getattr(self, "tasks", None) is not None]
            object.__setattr__(self, field.name, value)
            _check(field, value)

    def replace(self, **changes: Any) -> Self:
        """A copy with some settings changed."""
        return dataclasses.replace(self, **changes)


@dataclasses.dataclass(frozen=True, kw_only=True)
class EpisodeConfig(_Settings):
    """What the agent is shown, and its budgets."""

    system_prompt: str | None = _setting(
        None, "Text to use as the system prompt. The slate goes at {skills}, or else at the end."
    )
    description_chars: int = _setting(120, "Longer descriptions are cut to this.", least=20)
    instruction_chars: int = _setting(600, "Longer tasks keep their head and tail.", least=50)
    observation_chars: int = _setting(4000, "Longer tool results keep head and tail.", least=50)
    max_turns: int = _setting(30, "Assistant turns in an episode.", least=1)
    max_turn_tokens: int = _setting(128, "Sampled tokens in one turn.", least=1)
    max_episode_tokens: int = _setting(2048, "Tokens after the prompt, observed ones too.", least=1)
    max_seconds: float = _setting(850.0, "Wall-clock time for an episode.", above=0)
    retries: int = _setting(2, "Further tries when a verifier breaks.", least=0)


@dataclasses.dataclass(frozen=True, kw_only=True)
class BenchmarkConfig(_Settings):
    """The built-in benchmark."""

    horizon: int = _setting(1, "Benchmark: steps after the read.", least=1, most=40)
    difficulty: float = _setting(
        0.0,
        "Benchmark: at 0 names share the task's words, at 0.5 half do, at 1 none.",
        least=0.0,
        most=1.0,
    )
    eval_split: str = _setting(
        "test", "Benchmark: the held-out tasks. Tune on validation.", choices=("test", "validation")
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class DataConfig(BenchmarkConfig):
    """Where skills, tasks and slates come from."""

    skills: str | None = _setting(None, "A folder of skills. Without it, the built-in benchmark.")
    tasks: str | None = _setting(None, "A JSON Lines or CSV file of tasks for those skills.")
    slate_size: int | str = _setting(16, "Skills listed, or 'all'.", least=2, choices=("all",))
    split: str = _setting("task", "Hold out tasks, or whole skills.", choices=("task", "skill"))
    held_out: float = _setting(0.2, "The share of your tasks to hold out.", above=0, most=0.9)
    eval_tasks: int = _setting(50, "The most tasks to hold out.", least=1, own_data=200)
    data_seed: int = _setting(0, "Fixes the benchmark, slates, split and warm start.", least=0)

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.skills is None) != (self.tasks is None):
            raise UserError(
                "Give both --skills and --tasks, or neither for the built-in benchmark."
            )


@dataclasses.dataclass(frozen=True, kw_only=True)
class EvalConfig(DataConfig, EpisodeConfig):
    """An evaluation."""

    out: str | None = _setting(None, "The folder for results.")
    model: str = _setting(DEFAULT_MODEL, "A Hugging Face model's name or folder.")
    dtype: str = _setting("auto", "Of matrix products.", choices=("auto", "float32", "bfloat16"))
    seed: int = _setting(0, "Fixes sampling and the order of tasks.", least=0)
    eval_repeats: int = _setting(4, "Trials of each evaluated task.", least=1)
    eval_temperature: float = _setting(0.6, "Of sampling in evaluation.", above=0)
    decode_rows: int = _setting(32, "Episodes that decode in one batch.", least=1)


@dataclasses.dataclass(frozen=True, kw_only=True)
class TrainConfig(EvalConfig):
    """A training run. The defaults are the `demo` preset."""

    method: str = _setting("skillgate", "The credit rule: skillgate or outcome_only.")
    steps: int = _setting(50, "Steps of RL.", least=0, own_data=180)
    groups_per_step: int = _setting(2, "Tasks in a step.", least=1)
    group_size: int = _setting(8, "Rollouts of each task.", least=2, own_data=16)
    training_turns: int = _setting(30, "Turns in training, if below max_turns.", least=1, own_data=1)
    temperature: float = _setting(1.0, "Of sampling in training, and so of the loss.", above=0)
    lora_rank: int = _setting(8, "Of the adapters; 0 trains all weights.", least=0)
    learning_rate: float | None = _setting(
        None, "Of Adam; by default 2e-4 with adapters and 1e-5 without.", above=0
    )
    weight_decay: float = _setting(0.0, "Decoupled from the gradient.", least=0.0)
    max_grad_norm: float = _setting(1.0, "Larger gradients are scaled down.", above=0)
    selector_coef: float = _setting(0.2, "The weight of the selector's term.", least=0.0)
    kl_coef: float = _setting(3e-5, "The weight of the KL term.", least=0.0, own_data=0.02)
    micro_batch_tokens: int | None = _setting(
        None, "Tokens in a backward pass on each device. Changes memory, not results.", least=1
    )
    warm_start: str = _setting(
        "auto", "SFT before RL; auto, if the model makes no reads.", choices=("auto", "on", "off")
    )
    warm_start_steps: int = _setting(80, "Steps of the warm start.", least=1, own_data=50)
    warm_start_temperature: float = _setting(
        1.0, "Softens the preferences that its reads are drawn from.", above=0, own_data=2.0
    )
    warm_start_rate: float | None = _setting(
        None, "Its peak learning rate; by default 1e-3 with adapters and 5e-5 without.", above=0
    )
    checkpoint_every: int = _setting(10, "Steps between checkpoints.", least=1)

    def for_evaluation(self) -> EvalConfig:
        """These settings without those of training."""
        return EvalConfig(**{f.name: getattr(self, f.name) for f in dataclasses.fields(EvalConfig)})
