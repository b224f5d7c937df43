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
from experiments.cell_files import FORMAT_VERSION, Result, held_out, store, training
from experiments.reproduce.cells import RATE_FACTORS, SYSTEMS, Cell, plan, tuning
from skillgate_jax import hosts
from skillgate_jax.errors import UserError
from skillgate_jax.settings import TrainConfig
from skillgate_jax.settings.devices import DeviceConfig
from skillgate_jax.tasks.problem import Suite, fingerprint
from skillgate_jax.tasks.suites import split_as_set
from skillgate_jax.training.job import Run
from skillgate_jax.training.loop import learning_rate

# Replacing tied groups would give some arms more rollouts. An arm that never earns credit, as one
# without skills may not, is a result and no reason to stop. The start has its own cell.
_FAIR = {"tied_groups": "keep", "require_credit": False, "baselines": False}
_SUPERVISED = {"selection_bc": 1e-4, "selskill_dpo": 5e-6}  # With their rates in the paper.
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
        trained = self._train(cell, config, suite, rate) if system.method else None
        run = trained
        if system.evaluation is not None or self._tuned_as(cell, config, rate):
            model = str(trained.folder) if trained else config.model
            where = {"model": model, "out": self.runs / f"{cell.name}-test", "greedy": "off"}
            run = sg.evaluate(config.for_evaluation(**where, **system.evaluation or {}), suite)
        assert run is not None
        audited = cell.system == "outcome_only" and cell.grid is None
        return {
            **cell._asdict(),
            "changes": self._changes(),
            "data": data,
            "rate": rate,
            **training(trained),
            **held_out(run),
            "audit": sg.audit(trained.folder) if audited and trained and trained.folder else None,
        }

    def _train(self, cell: Cell, config: TrainConfig, suite: Suite, rate: float | None) -> Run:
        """A finished run is only read, so the cells that share a model train it once."""
        method = SYSTEMS[cell.system].method or ""
        owner = cell._replace(system=method) if method in SYSTEMS else cell
        cell = self._tuned_as(cell, config, rate) or owner
        if cell.grid is not None:
            config, suite = _for_validation(config, suite)
        config = config.replace(method=method, out=self.runs / cell.name)
        if method not in _SUPERVISED:
            return sg.train(config.replace(learning_rate=rate), suite)
        # The paper trains these with adapters like those of its SFT stage.
        rank = config.lora_rank or config.warm_start_lora_rank or 0
        config = config.replace(supervised_rate=rate, lora_rank=rank)
        return sg.train(config if self.preset == "paper" else on_rls_prompts(config, suite), suite)

    def _tuned_as(self, cell: Cell, config: TrainConfig, rate: float | None) -> Cell | None:
        """The tuning cell, if any, that trains the very model which a test cell needs."""
        system = SYSTEMS[cell.system]
        # Validation takes some of a user's training tasks, so there the two runs differ.
        if (
            cell != Cell(self.preset, cell.system)
            or system.rate_of != system.method
            or config.tasks
        ):
            return None
        tried = tuning(self.preset, cell.system)
        return next((each for each in tried if self._rate(each, config) == rate), None)

    def _config(self, preset: str) -> TrainConfig:
        return sg.PRESETS[preset](**{**_FAIR, **self.changes})

    def _rate(self, cell: Cell, config: TrainConfig) -> float | None:
        if cell.grid is not None:
            centre = learning_rate(config)
            centre = _SUPERVISED.get(cell.system, centre) if self.preset == "paper" else centre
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


def on_rls_prompts(config: TrainConfig, suite: Suite) -> TrainConfig:
    """Gives a supervised method the prompts that RL would draw, and as many in an update."""
    prompts, examples = config.steps * config.groups_per_step, config.groups_per_step
    if config.method == "selskill_dpo":
        examples *= max(p.slate.categories.count(sg.Category.MISLEADING) for p in suite.train)
    return config.replace(
        supervised_epochs=prompts / len(suite.train), supervised_batch=max(1, examples)
    )


def _for_validation(config: TrainConfig, suite: Suite) -> tuple[TrainConfig, Suite]:
    """The benchmark has validation tasks. A user's are taken from those for training."""
    if not config.tasks:
        config = config.replace(eval_split="validation")
        return config, sg.load_suite(config)
    tasks = [dataclasses.replace(problem.task, split=None) for problem in suite.train]
    split = split_as_set(tasks, config.replace(split="task"))
    sides = ({task.task_id for task in side} for side in (split.train, split.eval))
    return config, Suite(*(tuple(p for p in suite.train if p.task.task_id in s) for s in sides))
