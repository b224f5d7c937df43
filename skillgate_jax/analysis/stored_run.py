"""Reading a run's folder."""

import dataclasses
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from skillgate_jax.agent.trajectory import Trajectory
from skillgate_jax.analysis.importers.files import read_logs
from skillgate_jax.errors import UserError

FORMAT_VERSION = 1


@dataclasses.dataclass(frozen=True)
class StoredRun:
    """The folder of a training run or of an evaluation, finished or not."""

    path: Path

    def exists(self) -> bool:
        """Whether the folder is a run's. A model's folder has a config.json too."""
        return self.has("config.json") and "format_version" in self.read_json("config.json")

    def is_training_run(self) -> bool:
        return self.exists() and "method" in self.settings()

    def has(self, name: str) -> bool:
        return (self.path / name).exists()

    def read_json(self, name: str) -> Any:
        try:
            return json.loads((self.path / name).read_bytes())
        except ValueError as error:
            raise UserError(f"{self.path / name} is damaged: {error}") from None

    def header(self) -> dict[str, Any]:
        if not self.exists():
            raise UserError(f"{self.path} holds no run.")
        header = self.read_json("config.json")
        if header["format_version"] > FORMAT_VERSION:
            raise UserError(f"{self.path} was written by a newer SkillGate. Upgrade to open it.")
        return header

    def settings(self) -> dict[str, Any]:
        return self.header()["settings"]

    def descriptions(self) -> dict[str, str]:
        """Of every skill that was listed, by its directory name."""
        return self.read_json("skills.json") if self.has("skills.json") else {}

    def history(self, steps: int | None = None) -> list[dict[str, Any]]:
        """The metrics of the first `steps` steps, or of all whose line is complete."""
        file = self.path / "metrics.jsonl"
        lines = file.read_bytes().split(b"\n")[:-1] if file.exists() else []
        try:
            return [
                json.loads(lines[step]) for step in range(len(lines) if steps is None else steps)
            ]
        except (ValueError, IndexError):
            raise UserError(f"{file} is damaged, or lacks steps that were trained.") from None

    def trajectories(self, pattern: str) -> Iterator[Trajectory]:
        """Those of the files "before", "after", "greedy" or "step-*"."""
        for file in sorted(self.path.glob(f"trajectories/{pattern}.jsonl")):
            yield from (each for _, each in read_logs(file) if isinstance(each, Trajectory))
