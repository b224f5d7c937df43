"""Settings of whole jobs: training and evaluation."""

import dataclasses
from typing import Any, Self

from skillgate_jax.errors import UserError
from skillgate_jax.settings.data import DataConfig
from skillgate_jax.settings.devices import DeviceConfig
from skillgate_jax.settings.endpoint import DEFAULT_MODEL, EndpointConfig
from skillgate_jax.settings.episode import EpisodeConfig
from skillgate_jax.settings.fields import setting
from skillgate_jax.settings.warm_start import WarmStartConfig

SYSTEMS = ("slate", "read_one", "router", "reranker", "bm25", "oracle_only", "preload", "no_skills")
_WITH_THE_METHOD = ("method", "steps", "groups_per_step", "group_size")


@dataclasses.dataclass(frozen=True, kw_only=True)
class JobConfig(DataConfig, EpisodeConfig, DeviceConfig):
    """What training and evaluation share."""

    out: str | None = setting(None, "The folder for results.")
    model: str = setting(DEFAULT_MODEL, "A Hugging Face model's name or folder.")
    dtype: str = setting("auto", "Of matrix products.", choices=("auto", "float32", "bfloat16"))
    seed: int = setting(0, "Fixes sampling and the order of tasks.", least=0)
    eval_repeats: int = setting(4, "Trials of each evaluated task.", least=1)
    baselines: bool = setting(True, "Also measures the yardsticks and, in training, RL's start.")
    eval_temperature: float = setting(0.6, "Of sampling in evaluation.", above=0)
    presence_penalty: float = setting(
        0.0, "In evaluation, taken off the logits of a turn's tokens so far.", least=-2.0, most=2.0
    )
    eval_max_turn_tokens: int | None = setting(
        None, "Replaces --max_turn_tokens in evaluation.", least=1
    )
    eval_max_episode_tokens: int | None = setting(
        None, "Replaces --max_episode_tokens in evaluation.", least=1
    )
    eval_loop: str = setting(
        "training", "Evaluate in training's loop or the paper's.", choices=("training", "paper")
    )

    def in_evaluation(self) -> Self:
        """The settings of the agent loop, as held-out trials have them."""
        paper = {"double_check": True, "skip_repeated_calls": True, "loop_turns": 3}
        return self.replace(
            max_turn_tokens=self.eval_max_turn_tokens or self.max_turn_tokens,
            max_episode_tokens=self.eval_max_episode_tokens or self.max_episode_tokens,
            **(paper if self.eval_loop == "paper" else {}),
        )


@dataclasses.dataclass(frozen=True, kw_only=True)
class EvalConfig(JobConfig, EndpointConfig):
    """An evaluation of a model, a run or an endpoint."""

    checkpoint: int | None = setting(
        None, "A run's step; 0 is RL's start. The last by default.", least=0
    )
    greedy: str = setting("on", "Adds a greedy trial of each task.", choices=("on", "off"))
    tool_calls: str = setting("native", "How it makes calls.", choices=("native", "text"))
    system: str = setting("slate", "How skills reach it.", choices=SYSTEMS)
    router_model: str | None = setting(None, "For --system=router; by default the evaluated one.")
    reranker: str | None = setting(None, "For --system=reranker: a cross-encoder.")
    preload_skills: int = setting(1, "For --system=preload: how many, by BM25.", least=1)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.system == "reranker" and not self.reranker:
            raise UserError("--system=reranker needs --reranker, a cross-encoder's name or folder.")
        given = {
            "router": ("router_model", self.router_model),
            "reranker": ("reranker", self.reranker),
            "preload": ("preload_skills", self.preload_skills != 1),
        }
        for system, (name, value) in given.items():
            if value and self.system != system:
                raise UserError(f"--{name} is for --system={system}. Give that too.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class TrainConfig(JobConfig, WarmStartConfig):
    """A training run. The defaults are the `demo` preset."""

    __slots__ = ("_unset",)  # So that `vars` gives the settings alone.

    method: str = setting(
        "skillgate",
        "skillgate, exact, abstain, practice, label_free, outcome_only, another of those in "
        "docs/methods.md, or your own as file.py:name.",
        executable="skillgate",
        tasks="practice",
    )
    steps: int = setting(50, "Steps of RL.", least=0, executable=100, practises=120, tasks=180)
    groups_per_step: int = setting(2, "Tasks in a step.", least=1, has_lessons=1)
    group_size: int = setting(
        8, "Rollouts of each task.", least=2, executable=8, has_lessons=4, tasks=16
    )
    practice_lessons: int = setting(3, "For practice and abstain: lessons in a step.", least=0)
    training_turns: int = setting(
        30, "Turns in training, if below max_turns.", least=1, executable=30, tasks=1
    )
    temperature: float = setting(1.0, "Of sampling in training, and so of the loss.", above=0)
    lora_rank: int = setting(8, "Of the adapters; 0 trains all weights.", least=0)
    learning_rate: float | None = setting(
        None,
        "Of Adam; by default 2e-4 with adapters (5e-4 with lessons) and 1e-5 without.",
        above=0,
    )
    weight_decay: float = setting(0.0, "Decoupled from the gradient.", least=0.0)
    max_grad_norm: float = setting(1.0, "Larger gradients are scaled down.", above=0)
    selector_coef: float = setting(0.2, "The weight of the selector's term.", least=0.0)
    kl_coef: float = setting(
        3e-5, "The weight of the KL term.", least=0.0, executable=3e-5, tasks=0.02
    )
    clip_low: float = setting(0.2, "How far below 1 a ratio may be pushed.", above=0, most=1)
    clip_high: float = setting(0.28, "How far above.", above=0)
    tied_groups: str = setting(
        "keep",
        "A group whose rewards tie is kept if it has any credit, or replaced by another task's.",
        choices=("keep", "replace"),
    )
    max_replaced_groups: int = setting(64, "The most that a step replaces.", least=0)
    require_credit: bool = setting(True, "Stop if the first 50 groups all earn nothing.")
    supervised_rate: float | None = setting(
        None, "The peak rate of selection_bc (1e-4) or selskill_dpo (5e-6).", above=0
    )
    supervised_epochs: float | None = setting(
        None, "Their epochs, or a fraction of one; by default 2 and 1.", above=0
    )
    supervised_batch: int = setting(16, "Their examples or pairs in an update.", least=1)
    dpo_beta: float = setting(0.1, "Scales the margins of selskill_dpo.", above=0)
    task_order: str = setting("shuffled", "Of each epoch's tasks.", choices=("shuffled", "fixed"))
    slate_order: str = setting("shuffled", "At each draw of a task.", choices=("shuffled", "fixed"))
    micro_batch_tokens: int | None = setting(
        None, "Tokens in a backward pass on each device. Changes memory, not results.", least=1
    )
    checkpoint_every: int = setting(10, "Steps between checkpoints.", least=1)
    checkpoint_folder: str | None = setting(
        None, "A folder or gs:// address for checkpoints, in place of the run's own folder."
    )
    tensorboard: str | None = setting(None, "A folder that also gets the metrics, for TensorBoard.")

    def __post_init__(self) -> None:
        unset = frozenset(name for name in _WITH_THE_METHOD if getattr(self, name) is None)
        object.__setattr__(self, "_unset", unset)
        super().__post_init__()

    @property
    def practises(self) -> bool:
        return self.method == "practice"

    @property
    def has_lessons(self) -> bool:
        return self.method in ("abstain", "practice")

    @property
    def unset(self) -> frozenset[str]:
        """Of the method and the sizes that go with it, those that were left to their defaults."""
        return getattr(self, "_unset", frozenset())

    def __getstate__(self) -> dict[str, Any]:
        return vars(self)

    def replace(self, **changes: Any) -> Self:
        """A copy with some settings changed. Another method brings its own default sizes."""
        unset = self.unset - changes.keys()
        copy = super().replace(**(dict.fromkeys(unset) if "method" in changes else {}), **changes)
        object.__setattr__(copy, "_unset", unset)
        return copy

    def for_evaluation(self, **changes: Any) -> EvalConfig:
        """These settings without those of training."""
        shared = {field.name: getattr(self, field.name) for field in dataclasses.fields(JobConfig)}
        return EvalConfig(**shared | changes)
