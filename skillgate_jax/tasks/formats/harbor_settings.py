"""The keys of a Harbor task.toml that bear on a run. Others are ignored, as Harbor does."""

import os
import re
from collections.abc import Collection, Mapping
from typing import Annotated, Any, Literal

from pydantic import AliasChoices, BaseModel, BeforeValidator, Field

from skillgate_jax.tasks.selection import MAX_REPEATS

_SIZE = re.compile(r"([\d.]+)\s*([GMK])I?B?")
_MEGABYTES = {"G": 1024, "M": 1, "K": 1 / 1024}
_VARIABLE = re.compile(r"\$\{(?P<name>[^}:]+)(?::-(?P<default>.*))?\}")


def _megabytes(size: Any) -> Any:
    """Older tasks write `memory = "2G"`."""
    match = _SIZE.fullmatch(size.strip().upper()) if isinstance(size, str) else None
    return int(float(match[1]) * _MEGABYTES[match[2]]) if match else size


def _listed(names: Any) -> Any:
    return [names] if isinstance(names, str) else names


Names = Annotated[tuple[str, ...], BeforeValidator(_listed)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Megabytes = Annotated[int, Field(gt=0), BeforeValidator(_megabytes)]


class Phase(BaseModel, coerce_numbers_to_str=True):
    """`[agent]`, `[verifier]` or `[solution]`."""

    timeout_sec: Positive | None = None
    env: dict[str, str] = {}
    network_mode: str | None = None
    environment_mode: str | None = None
    environment: dict[str, Any] | None = None


class Machine(BaseModel, coerce_numbers_to_str=True):
    """`[environment]`."""

    docker_image: str | None = None
    workdir: str | None = None
    skills_dir: str | None = None
    env: dict[str, str] = {}
    build_timeout_sec: Positive = 600.0
    cpus: Positive | None = None
    memory_mb: Megabytes | None = Field(
        default=None, validation_alias=AliasChoices("memory_mb", "memory")
    )
    storage_mb: Megabytes | None = Field(
        default=None, validation_alias=AliasChoices("storage_mb", "storage")
    )
    allow_internet: bool = True
    network_mode: str | None = None
    os: str = "linux"
    gpus: int = 0
    mcp_servers: list[Any] = []


class Ours(BaseModel, extra="forbid"):
    """`[metadata.skillgate]`, for what Harbor has no key for."""

    skills: Names | None = None
    benchmark: str | None = None
    split: Literal["train", "eval"] | None = None
    repeats: int | None = Field(default=None, ge=1, le=MAX_REPEATS)
    pass_score: float = Field(default=1.0, gt=0, le=1)
    keep_processes: bool | None = None


class Metadata(BaseModel):
    """`[metadata]`."""

    distractor_skills: Names = ()  # SkillsBench's key.
    skillgate: Ours = Ours()


class Compose(BaseModel):
    """A docker-compose.yaml."""

    services: dict[str, Any] = {}


class HarborSettings(BaseModel):
    """A task.toml."""

    metadata: Metadata = Metadata()
    agent: Phase = Phase()
    verifier: Phase = Phase()
    solution: Phase = Phase()
    environment: Machine = Machine()
    steps: list[Any] = []

    @property
    def offline(self) -> bool:
        """A list of allowed hosts cannot be enforced here, so it allows none."""
        mode = self.agent.network_mode or self.environment.network_mode
        return mode != "public" if mode else not self.environment.allow_internet

    @property
    def unmet_need(self) -> str | None:
        """What the task asks for that no sandbox here gives."""
        needs = {
            "several steps": self.steps,
            "Windows": self.environment.os.lower() != "linux",
            "a GPU": self.environment.gpus,
            "MCP servers": self.environment.mcp_servers,
            "a separate machine for its verifier": self.verifier.environment_mode == "separate"
            or self.verifier.environment is not None,
        }
        return next((need for need, asked in needs.items() if asked), None)


def resolve_variables(
    wanted: Mapping[str, str], allowed: Collection[str]
) -> tuple[dict[str, str], list[str]]:
    """Fills in `${NAME}` and `${NAME:-default}`, from the host only where the user allows it.

    Returns:
        The variables that have a value, and the host's variables that are lacking.
    """
    values, lacking = {}, []
    for key, value in wanted.items():
        if not (match := _VARIABLE.fullmatch(value)):
            values[key] = value
        elif match["name"] in allowed and match["name"] in os.environ:
            values[key] = os.environ[match["name"]]
        elif match["default"] is not None:
            values[key] = match["default"]
        else:
            lacking.append(match["name"])
    return values, lacking


def how_to_pass(variables: Collection[str]) -> str:
    return f"Set them, and give --task_variables={','.join(variables)}."
