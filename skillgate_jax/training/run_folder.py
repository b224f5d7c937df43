"""Writing a run's folder, and deciding who may."""

import contextlib
import dataclasses
import importlib.metadata
import json
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import filelock
from etils import epath

from skillgate_jax import hosts, storage
from skillgate_jax.agent.records import to_lines
from skillgate_jax.agent.trajectory import Trajectory
from skillgate_jax.analysis.stored_run import FORMAT_VERSION, HEADER, METRICS, StoredRun
from skillgate_jax.errors import UserError
from skillgate_jax.settings import JobConfig, TrainConfig
from skillgate_jax.settings.devices import DeviceConfig
from skillgate_jax.tasks.problem import Problem
from skillgate_jax.training import checkpoints

_LIBRARIES = ("skillgate", "jax", "flax", "optax", "orbax-checkpoint", "transformers")
# These leave every step as it was, so a run may go on with other values. The data is compared by
# content, wherever it now lies.
_MAY_CHANGE = frozenset(
    {
        "out",
        "steps",
        "checkpoint_every",
        "micro_batch_tokens",
        *(field.name for field in dataclasses.fields(DeviceConfig)),
        "slates",
        "require_credit",
        "baselines",
        "max_sandboxes",
        "skills",
        "tasks",
        "tensorboard",
        "concurrency",
        "request_seconds",
        "api_key_variable",
    }
)
# A setting that a run lacks came later, and the run behaved as its default does, or else as these.
_AS_BEFORE: dict[str, Any] = {"tool_prompt": "plain", "thinking": "model"}
_RESULTS = ("summary.json", "trajectories/after.jsonl", "report.html")
_LOCK = ".lock"
_write, _append = hosts.once(storage.write_whole), hosts.once(storage.append_lines)
_drop_half_line = hosts.once(storage.drop_half_line)


class RunFolder(StoredRun):
    """A stored run that this job writes. Of several hosts, all read it and the first writes."""

    @property
    def checkpoints(self) -> epath.Path:
        elsewhere = self.exists() and self.settings().get("checkpoint_folder")
        return checkpoints.located(elsewhere or self.path / "checkpoints")

    def config(self) -> TrainConfig:
        return self._stored(TrainConfig)

    def resuming[Config: JobConfig](self, config: Config) -> Config:
        """The settings, with any that the stored run predates left as that run had them."""
        stored = self.settings() if self.exists() else _AS_BEFORE
        return config.replace(**{name: x for name, x in _AS_BEFORE.items() if name not in stored})

    @contextlib.contextmanager
    def claim(self, config: JobConfig, data_fingerprint: str) -> Iterator[None]:
        """Holds the folder for a run with these settings and data, unless it is another's."""
        self.require_same(config, data_fingerprint)
        with contextlib.ExitStack() as held:
            self._lock(held)
            self.require_same(config, data_fingerprint)
            if not self.exists() and (elsewhere := getattr(config, "checkpoint_folder", None)):
                checkpoints.reserve(elsewhere, owner=str(self.path.resolve()))
            header = {
                "format_version": FORMAT_VERSION,
                "settings": dataclasses.asdict(config),
                "data_fingerprint": data_fingerprint,
                "versions": {name: importlib.metadata.version(name) for name in _LIBRARIES},
            }
            self.write_json(HEADER, header)
            yield

    @hosts.once
    def _lock(self, held: contextlib.ExitStack) -> None:
        with storage.writing(self.path):
            self.path.mkdir(parents=True, exist_ok=True)
            try:
                held.enter_context(filelock.FileLock(self.path / _LOCK).acquire(blocking=False))
            except filelock.Timeout:
                raise UserError(
                    f"Another process is running in {self.path}. Wait for it to end, or choose "
                    "another --out."
                ) from None

    def require_same(self, config: JobConfig, data_fingerprint: str) -> None:
        """Passes if the folder is new or empty, or holds this same run."""
        if not self.exists():
            self._require_unused(config)
        elif differences := self._differences(config):
            raise UserError(
                f"{self.path} holds a different run: {'; '.join(differences)}. "
                "Repeat its settings to resume it, or choose another --out."
            )
        elif self.header().get("data_fingerprint") != data_fingerprint:
            raise UserError(
                f"{self.path} holds a different run: its skills or tasks have changed. "
                "Put them back as they were to resume it, or choose another --out."
            )

    def _require_unused(self, config: JobConfig) -> None:
        names = {path.name for path in self.path.glob("*")} - {_LOCK}
        if self.path.is_file() or any(not name.endswith(storage.PARTIAL) for name in names):
            raise UserError(f"{self.path} is not empty and holds no run. Choose another --out.")
        elsewhere = getattr(config, "checkpoint_folder", None)
        if elsewhere and checkpoints.saved_steps(elsewhere):
            raise UserError(f"{elsewhere} holds another run's checkpoints. Choose another folder.")

    def _differences(self, config: JobConfig) -> list[str]:
        if self.is_training_run() != isinstance(config, TrainConfig):
            return ["one trains and the other evaluates"]
        was, now = (dataclasses.asdict(each) for each in (self._stored(type(config)), config))
        names = sorted(name for name in now.keys() - _MAY_CHANGE if was[name] != now[name])
        return [f"--{name} was {was[name]!r}, not {now[name]!r}" for name in names]

    def _stored[Config: JobConfig](self, kind: type[Config]) -> Config:
        settings = _AS_BEFORE | self.settings()
        if unknown := settings.keys() - {field.name for field in dataclasses.fields(kind)}:
            raise UserError(
                f"{self.path / HEADER} has the unknown setting {min(unknown)!r}. It is damaged, or "
                "was written by a newer SkillGate: upgrade to open it."
            )
        try:
            return kind(**settings)
        except (UserError, TypeError, AttributeError) as error:
            raise UserError(f"{self.path / HEADER} has an unusable setting: {error}") from None

    def write_json(self, name: str, value: Any) -> None:
        _write(self.path / name, json.dumps(value, indent=1) + "\n")

    def kept(self, name: str, compute: Callable[[], Any]) -> Any:
        """What is stored under this name, computed and stored first if need be."""
        if not self.has(name):
            self.write_json(name, compute())
        return self.read_json(name)

    def write_descriptions(self, problems: Sequence[Problem]) -> None:
        listed = {name: p.library[name].description for p in problems for name in p.slate.names}
        self.write_json("skills.json", dict(sorted(listed.items())))

    def append_trajectories(self, name: str, trajectories: Sequence[Trajectory]) -> None:
        _append(self._episodes(name), to_lines(trajectories))

    def recover_trajectories(self, name: str) -> list[Trajectory]:
        """What was appended before an interruption, which may have left half of a line."""
        _drop_half_line(self._episodes(name))
        try:
            return list(self.trajectories(name))
        except UserError as error:
            raise UserError(f"{error} Remove that line, and its task is played again.") from None

    def write_trajectories(self, name: str, trajectories: Sequence[Trajectory]) -> None:
        _write(self._episodes(name), to_lines(trajectories))

    def log_step(self, metrics: dict[str, Any], trajectories: Sequence[Trajectory]) -> None:
        self.write_trajectories(f"step-{metrics['step']:06d}", trajectories)
        _append(self.path / METRICS, json.dumps(metrics) + "\n")

    def rewind(self, step: int) -> None:
        """Drops what was written after a step, because training is about to go on from there."""
        _write(self.path / METRICS, "".join(json.dumps(m) + "\n" for m in self.history(step)))
        later = [p for p in self.path.glob("trajectories/step-*.jsonl") if int(p.stem[5:]) > step]
        _remove([*later, *(self.path / name for name in _RESULTS)])

    def _episodes(self, name: str) -> Path:
        return self.path / f"trajectories/{name}.jsonl"


@hosts.once
def _remove(paths: Sequence[Path]) -> None:
    for path in paths:
        path.unlink(missing_ok=True)
