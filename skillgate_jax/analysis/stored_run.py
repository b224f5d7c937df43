"""Reading a run's folder. The version in its config.json stands for every file in it."""

import dataclasses
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pydantic

from skillgate_jax.agent.trajectory import Trajectory
from skillgate_jax.analysis.importers.files import read_logs
from skillgate_jax.errors import UserError, cause_of
from skillgate_jax.storage import require_known_version

FORMAT_VERSION = 1
HEADER, METRICS = "config.json", "metrics.jsonl"
# The files that a run's command writes anew if they are missing.
_SHAPES: dict[str, Any] = {
    "summary.json": pydantic.create_model("Summary", after=(dict, ...)),
    "yardsticks.json": dict[str, list[float | None]],
    "trained_on.json": list[str],
    "skills.json": dict[str, str],
    "tools.json": list[dict],
    "picks.json": list[list[str]],
    "method.json": pydantic.create_model("Method", source=(str, ...)),
}


@dataclasses.dataclass(frozen=True)
class StoredRun:
    """The folder of a training run or of an evaluation, finished or not."""

    path: Path

    def exists(self) -> bool:
        """Whether the folder is a run's. One of a newer format is refused."""
        header = self.read_json(HEADER) if self.has(HEADER) else None
        if not isinstance(header, dict) or "format_version" not in header:
            return False  # A model's folder has a config.json too.
        require_known_version(self.path, header["format_version"], FORMAT_VERSION)
        if not isinstance(header.get("settings"), dict):
            raise self._damaged(HEADER, "it has no settings")
        return True

    def is_training_run(self) -> bool:
        return self.exists() and "method" in self.settings()

    def has(self, name: str) -> bool:
        return (self.path / name).exists()

    def read_json(self, name: str) -> Any:
        try:
            value = json.loads((self.path / name).read_bytes())
            if name in _SHAPES:
                pydantic.TypeAdapter(_SHAPES[name]).validate_python(value)
        except FileNotFoundError:
            raise self._damaged(name, "it is missing") from None
        except pydantic.ValidationError as error:
            raise self._damaged(name, error.errors()[0]["msg"]) from None
        except (ValueError, RecursionError) as error:
            raise self._damaged(name, cause_of(error)) from None
        return value

    def header(self) -> dict[str, Any]:
        if not self.exists():
            raise UserError(f"{self.path} holds no run.")
        return self.read_json(HEADER)

    def settings(self) -> dict[str, Any]:
        return self.header()["settings"]

    def descriptions(self) -> dict[str, str]:
        """Of every skill that was listed, by its directory name."""
        return self.read_json("skills.json") if self.has("skills.json") else {}

    def history(self, steps: int | None = None) -> list[dict[str, Any]]:
        """The metrics of the first `steps` steps, or of all whose line is complete."""
        lines = (self.path / METRICS).read_bytes().split(b"\n")[:-1] if self.has(METRICS) else []
        history: list[dict[str, Any]] = []
        for index in range(len(lines) if steps is None else steps):
            try:
                history.append({**json.loads(lines[index])})
            except ValueError, IndexError, TypeError, RecursionError:
                raise UserError(
                    f"{self.path / METRICS} is damaged: line {index + 1} is missing or holds no "
                    f"metrics. Restore it from a copy, or remove the checkpoints after step "
                    f"{index} and run the run's command again."
                ) from None
        return history

    def trajectories(self, pattern: str) -> Iterator[Trajectory]:
        """Those of the files "before", "after", "greedy" or "step-*"."""
        for file in sorted(self.path.glob(f"trajectories/{pattern}.jsonl")):
            yield from (each for _, each in read_logs(file) if isinstance(each, Trajectory))

    def _damaged(self, name: str, cause: str) -> UserError:
        if name in _SHAPES:
            fix = "Remove it, and the run's command writes it anew"
        elif (step := Path(name).stem).isdecimal():  # A method's state at a checkpoint.
            fix = f"Remove the checkpoint {step}, and the run goes on from the one before"
        else:
            fix = "Restore it from a copy"
        return UserError(f"{self.path / name} is damaged ({cause}). {fix}.")
