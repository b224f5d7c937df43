"""Settings of the commands that make data: tasks, slates and records for SFT."""

import dataclasses
from typing import Any

from skillgate_jax.errors import UserError
from skillgate_jax.settings.data import DataConfig
from skillgate_jax.settings.endpoint import EndpointConfig
from skillgate_jax.settings.episode import EpisodeConfig
from skillgate_jax.settings.fields import Settings, setting
from skillgate_jax.settings.jobs import EvalConfig


@dataclasses.dataclass(frozen=True, kw_only=True)
class WriterConfig(EndpointConfig):
    """A model that writes, here or behind an endpoint."""

    dtype: str = setting("auto", "Of matrix products.", choices=("auto", "float32", "bfloat16"))
    decode_rows: int = setting(16, "Texts or episodes that decode together.", least=1)
    seed: int = setting(0, "Fixes the model's sampling.", least=0)
    writer_temperature: float = setting(0.55, "Of what the model writes.", above=0)
    writer_tokens: int = setting(4096, "The most tokens in a text that it writes.", least=1)
    writer_chars: int = setting(
        4000, "Of each task, skill or attempt that it is shown.", least=50, endpoint=16_000
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class DraftConfig(WriterConfig):
    """Labelled tasks, from skills or from logs."""

    out: str = setting("tasks.csv", "The CSV file to write. It must not exist.")
    skills: str | None = setting(None, "A folder of skills.")
    logs: str | None = setting(None, "Agent logs to take requests from, in place of a model.")
    tasks_per_skill: int = setting(5, "Requests to draft for each skill.", least=1, most=1000)
    writer_temperature: float = setting(0.8, "Of what the model writes.", above=0)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.skills:
            raise UserError("Give --skills, the folder of skills that the tasks are for.")
        if not self.out.lower().endswith(".csv"):
            raise UserError(f"--out={self.out}; name a .csv file.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class RetrievalConfig(Settings):
    """How the skills that are near to a text are found."""

    embedder: str | None = setting(None, "A sentence-transformers model, in place of BM25.")
    reranker: str | None = setting(None, "A cross-encoder that ranks the nearest skills again.")
    rerank_depth: int = setting(50, "How many it sees.", least=1)


@dataclasses.dataclass(frozen=True, kw_only=True)
class AttemptConfig(DataConfig, RetrievalConfig, EpisodeConfig, WriterConfig):
    """A model that both writes and attempts tasks."""

    out: str | None = setting(None, "The folder for the result.")
    attempts: int = setting(4, "Episodes each time that a task is attempted.", least=1)
    temperature: float = setting(0.6, "Of sampling in those episodes.", above=0)
    tool_calls: str = setting("native", "How an endpoint makes calls.", choices=("native", "text"))

    def for_episodes(self) -> EvalConfig:
        """The settings that episodes are played with."""
        groups = (EpisodeConfig, EndpointConfig)
        names = {field.name for group in groups for field in dataclasses.fields(group)}
        shared: dict[str, Any] = {name: getattr(self, name) for name in names}
        return EvalConfig(**shared, tool_calls=self.tool_calls)


@dataclasses.dataclass(frozen=True, kw_only=True)
class SlateConfig(AttemptConfig):
    """Slates to build and freeze."""

    model: str = setting(None, "A model that writes oracles and misleading skills.")
    split: str = setting("skill", "Hold out whole skills, or tasks.", choices=("task", "skill"))
    write: str = setting("both", "What --model writes.", choices=("both", "oracles", "misleading"))
    unverified_oracles: str = setting(
        "drop", "A written oracle with which no attempt passed.", choices=("drop", "keep")
    )
    writer_tries: int = setting(6, "Tries at a skill that passes its checks.", least=1)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.model and (self.endpoint or self.write != "both"):
            raise UserError("Give --model, the model that is to write skills.")
        if self.slates and (self.model or self.out):
            raise UserError("--slates only reports on slates that exist. Drop --model and --out.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class SftConfig(AttemptConfig):
    """Successful episodes to collect, for a warm start."""

    retrieved_skills: int = setting(
        0, "List this many nearest skills and no oracle; with 0, the task's own slate.", least=0
    )
    nudges: str = setting(
        "both",
        "Hidden advice to use a skill, or to skip them.",
        choices=("both", "use", "skip", "none"),
    )
    keep: int = setting(2, "Shortest successes for each task, nudge, and read or not.", least=1)
    loop_turns: int = setting(3, "Drop an episode with this many like turns in a row.", least=2)
    teacher: str | None = setting(None, "A model that tries where every attempt failed.")
    teacher_endpoint: str | None = setting(None, "An OpenAI-compatible base URL that serves it.")
    teacher_key_variable: str = setting("TEACHER_API_KEY", "The environment variable with its key.")
    reasoning_tokens: int = setting(
        0, "The most in an explanation of each read or skip, written afterwards; 0 none.", least=0
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.teacher_endpoint and not self.teacher:
            raise UserError("With --teacher_endpoint, give --teacher: the model that it serves.")
        if self.teacher:
            self.for_teacher()  # Checks its address before any work is done.

    def for_teacher(self) -> SftConfig:
        """These settings with the teacher as the model."""
        return self.replace(
            model=self.teacher,
            endpoint=self.teacher_endpoint,
            api_key_variable=self.teacher_key_variable,
            teacher=None,
            teacher_endpoint=None,
        )
