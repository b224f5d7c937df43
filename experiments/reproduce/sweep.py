"""Running cells. A cell's result is one small file, and the sweep needs nothing else to go on."""

import dataclasses
import fnmatch
import json
import math
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import skillgate_jax as sg
from experiments.cell_files import FORMAT_VERSION, Result, cost, held_out, store
from experiments.reproduce.cells import RATE_FACTORS, SYSTEMS, Cell, plan, tuning
from skillgate_jax import hosts
from skillgate_jax.errors import UserError
from skillgate_jax.settings import TrainConfig
from skillgate_jax.settings.devices import DeviceConfig
from skillgate_jax.tasks.problem import Suite, fingerprint
from skillgate_jax.tasks.suites import split_as_set
from skillgate_jax.training.loop import learning_rate

# Replacing tied groups would give some arms more rollouts. An arm that never earns credit, as one
# without skills may not, is a result and no reason to stop. The start has its own cell.
_FAIR = {"tied_groups": "keep", "require_credit": False, "baselines": False}
_OF_THE_MACHINE = {
    *("out", "skills", "tasks", "slates", "warm_start_data", "micro_batch_tokens"),
    *(field.name for field in dataclasses.fields(DeviceConfig)),
}


def chosen_rate(tried: Sequence[Result]) -> float:
    """The best on validation tasks: by success, then by clean reads, then the lowest."""

    def merit(result: Result) -> tuple[float, ...]:
        rates = (result["means"][name] or 0 for name in ("success", "clean_oracle"))
        return *rates, -result["rate"]

    return max(tried, key=merit)["rate"]


@dataclasses.dataclass(frozen=True)
class Sweep:
    """A preset with `changes` to its settings, a folder for results, and one for the runs."""

    preset: str
    changes: Mapping[str, Any]
    folder: Path
    runs: Path

    def results(self) -> dict[str, Result]:
        """Those of the cells that have finished."""
        files = {cell.name: self._file(cell) for cell in plan(self.preset)}
        found = {name: json.loads(f.read_bytes()) for name, f in files.items() if f.exists()}
        for name, result in found.items():
            if (result["format_version"], result["changes"]) != (FORMAT_VERSION, self._changes()):
                raise UserError(f"{files[name]} is of another sweep. Choose other --results.")
        return found

    def pending(self, patterns: Sequence[str]) -> list[Cell]:
        """The unfinished cells that match a pattern, or that tune one which does."""
        cells, done = plan(self.preset), self.results()
        wanted = set[Cell]()
        for pattern in patterns:
            if not (matches := [cell for cell in cells if fnmatch.fnmatch(cell.name, pattern)]):
                raise UserError(f"No cell matches {pattern!r}; --list shows their names.")
            tuned = (tuning(self.preset, cell.system) for cell in matches if cell.grid is None)
            wanted.update(matches, *tuned)
        return [cell for cell in cells if cell in wanted and cell.name not in done]

    def run(self, patterns: Sequence[str], seconds: float = math.inf) -> Iterator[Cell]:
        """Yields each cell once its result is stored. None is begun after `seconds`."""
        config, deadline = self._config(self.preset), time.monotonic() + seconds
        hosts.join(config.hosts, config.host_index, config.coordinator)
        for cell in self.pending(patterns):
            if any(hosts.gathered(lambda: time.monotonic() >= deadline)):
                return
            store(self._file(cell), self._measure(cell))
            yield cell

    def _measure(self, cell: Cell) -> Result:
        system = SYSTEMS[cell.system]
        config = self._config(cell.preset).replace(seed=cell.seed)
        data = self._same_data(cell, suite := sg.load_suite(config))
        rate = self._rate(cell, config)
        if cell.grid is not None:
            config, suite = _for_validation(config, suite)
        model, trained = config.model, None
        if system.method:
            # A finished run is only read, so the systems that share a model train it once.
            out = self.runs / cell._replace(system=system.method).name
            trained = sg.train(_arm(config, system.method, rate).replace(out=out), suite)
            model = str(out)
        run = trained
        if system.evaluation is not None:
            where = {"model": model, "out": self.runs / cell.name, "greedy": "off"}
            run = sg.evaluate(config.for_evaluation(**where, **system.evaluation), suite)
        assert run is not None
        audited = cell.system == "outcome_only" and cell.grid is None
        return {
            **cell._asdict(),
            "changes": self._changes(),
            "data": data,
            "rate": rate,
            "rollouts": trained.summary["rollouts"] if trained else 0,
            **cost(run),
            **held_out(run),
            "audit": sg.audit(run.folder) if audited else None,
        }

    def _config(self, preset: str) -> TrainConfig:
        return sg.PRESETS[preset](**{**_FAIR, **self.changes})

    def _rate(self, cell: Cell, config: TrainConfig) -> float | None:
        if cell.grid is not None:
            centre = learning_rate(config)
            if self.preset == "paper":  # There the supervised systems have rates of their own.
                centre = {"selection_bc": 1e-4, "selskill_dpo": 5e-6}.get(cell.system, centre)
            return float(f"{centre * RATE_FACTORS[cell.grid]:.2g}")
        results = self.results()
        tried = [results[each.name] for each in tuning(self.preset, cell.system)]
        return chosen_rate(tried) if tried else None

    def _same_data(self, cell: Cell, suite: Suite) -> str:
        data = fingerprint(suite.train + suite.eval)
        if any(r["preset"] == cell.preset and r["data"] != data for r in self.results().values()):
            raise UserError(f"{self.folder} is of other tasks or skills. Choose other --results.")
        return data

    def _changes(self) -> dict[str, Any]:
        return {name: x for name, x in self.changes.items() if name not in _OF_THE_MACHINE}

    def _file(self, cell: Cell) -> Path:
        return self.folder / f"{cell.name}.json"


def _arm(config: TrainConfig, method: str, rate: float | None) -> TrainConfig:
    if method not in ("selection_bc", "selskill_dpo"):
        return config.replace(method=method, learning_rate=rate)
    # The paper trains these with adapters like those of its SFT stage.
    rank = config.warm_start_lora_rank or config.lora_rank
    return config.replace(method=method, supervised_rate=rate, lora_rank=config.lora_rank or rank)


def _for_validation(config: TrainConfig, suite: Suite) -> tuple[TrainConfig, Suite]:
    """The benchmark has validation tasks. A user's are taken from those for training."""
    if not config.tasks:
        config = config.replace(eval_split="validation")
        return config, sg.load_suite(config)
    tasks = [dataclasses.replace(problem.task, split=None) for problem in suite.train]
    split = split_as_set(tasks, config.replace(split="task"))
    sides = ({task.task_id for task in side} for side in (split.train, split.eval))
    return config, Suite(*(tuple(p for p in suite.train if p.task.task_id in s) for s in sides))
