"""A run's folder: who may write to it, and what is in it."""

import contextlib
import dataclasses
import importlib.metadata
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import filelock

from skillgate_jax.agent.trajectory import Trajectory, load_trajectories, to_lines
from skillgate_jax.errors import UserError
from skillgate_jax.settings import EvalConfig, TrainConfig

FORMAT_VERSION = 1
_LIBRARIES = ("skillgate", "jax", "flax", "optax", "orbax-checkpoint", "transformers")
# These leave every step as it was, so a run may go on with other values. The data is compared by
# content, wherever it now lies.
_MAY_CHANGE = frozenset(
    {"out", "steps", "checkpoint_every", "micro_batch_tokens", "decode_rows", "skills", "tasks"}
)
_LOCK, _PARTIAL = ".lock", ".partial"


@dataclasses.dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def checkpoints(self) -> Path:
        return self.path / "checkpoints"

    def is_training_run(self) -> bool:
        return self.checkpoints.is_dir() and self.has("config.json")

    def config(self) -> TrainConfig:
        return TrainConfig(**self._header()["settings"])

    @contextlib.contextmanager
    def claim(self, config: EvalConfig, data_fingerprint: str) -> Iterator[None]:
        """Holds the folder for a run with these settings and data, unless it is another's."""
        self.require_same(config, data_fingerprint)
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            lock = filelock.FileLock(self.path / _LOCK).acquire(blocking=False)
        except filelock.Timeout:
            raise UserError(
                f"Another process is running in {self.path}. Choose another --out."
            ) from None
        with lock:
            self.require_same(config, data_fingerprint)
            header = {
                "format_version": FORMAT_VERSION,
                "settings": dataclasses.asdict(config),
                "data_fingerprint": data_fingerprint,
                "versions": {name: importlib.metadata.version(name) for name in _LIBRARIES},
            }
            self.write_json("config.json", header)
            yield

    def require_same(self, config: EvalConfig, data_fingerprint: str) -> None:
        """Passes if the folder is new or empty, or holds this same run."""
        if not self.has("config.json"):
            if self.path.is_file() or {p.name for p in self.path.glob("*")} - {_LOCK, _PARTIAL}:
                raise UserError(f"{self.path} is not empty and holds no run. Choose another --out.")
            return
        header, settings = self._header(), dataclasses.asdict(config)
        stored = header["settings"]
        differences = [
            f"--{name} was {stored[name]!r}, not {settings[name]!r}"
            for name in sorted((stored.keys() & settings.keys()) - _MAY_CHANGE)
            if stored[name] != settings[name]
        ]
        if ("method" in stored) != ("method" in settings):
            differences = ["one trains and the other evaluates"]
        if not differences and header["data_fingerprint"] != data_fingerprint:
            differences = ["its skills or tasks have changed"]
        if differences:
            raise UserError(
                f"{self.path} holds a different run: {'; '.join(differences)}. "
                "Repeat its settings to resume it, or choose another --out."
            )

    def has(self, name: str) -> bool:
        return (self.path / name).exists()

    def read_json(self, name: str) -> Any:
        try:
            return json.loads((self.path / name).read_bytes())
        except ValueError as error:
            raise UserError(f"{self.path / name} is damaged: {error}") from None

    def write_json(self, name: str, value: Any) -> None:
        self._write(name, json.dumps(value, indent=1) + "\n")

    def read_trajectories(self, name: str) -> list[Trajectory] | None:
        file = self.path / "trajectories" / f"{name}.jsonl"
        return load_trajectories(file) if file.exists() else None

    def write_trajectories(self, name: str, trajectories: Sequence[Trajectory]) -> None:
        self._write(f"trajectories/{name}.jsonl", to_lines(trajectories))

    def history(self, steps: int) -> list[dict[str, Any]]:
        """The metrics of the first `steps` steps. What follows them may be half written."""
        if not steps:
            return []
        file = self.path / "metrics.jsonl"
        try:
            lines = file.read_bytes().splitlines()
            return [json.loads(lines[step]) for step in range(steps)]
        except (ValueError, IndexError):
            raise UserError(f"{file} is damaged: it should hold {steps} steps.") from None

    def log_step(self, metrics: dict[str, Any], trajectories: Sequence[Trajectory]) -> None:
        self.write_trajectories(f"step-{metrics['step']:06d}", trajectories)
        with (self.path / "metrics.jsonl").open("a", encoding="utf-8") as file:
            file.write(json.dumps(metrics) + "\n")

    def rewind(self, step: int) -> None:
        """Drops what was written after a step, because training is about to go on from there."""
        self._write("metrics.jsonl", "".join(json.dumps(m) + "\n" for m in self.history(step)))
        later = [p for p in self.path.glob("trajectories/step-*.jsonl") if int(p.stem[5:]) > step]
        for path in [*later, self.path / "trajectories/after.jsonl", self.path / "summary.json"]:
            path.unlink(missing_ok=True)

    def _header(self) -> dict[str, Any]:
        header = self.read_json("config.json")
        if not isinstance(header, dict) or "format_version" not in header:
            raise UserError(f"{self.path} is not empty and holds no run. Choose another --out.")
        if header["format_version"] > FORMAT_VERSION:
            raise UserError(f"{self.path} was written by a newer SkillGate. Upgrade to open it.")
        return header

    def _write(self, name: str, text: str) -> None:
        target, partial = self.path / name, self.path / _PARTIAL
        target.parent.mkdir(exist_ok=True)
        partial.write_text(text, encoding="utf-8")
        partial.replace(target)
