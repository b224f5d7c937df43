"""Paired differences between arms, with a bootstrap over tasks and seeds."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import rich.console
import rich.jupyter
from jaxtyping import Float

from skillgate_jax.agent.trajectory import Trajectory
from skillgate_jax.analysis.arms import Arm, Source, find_arm
from skillgate_jax.analysis.intervals import percentile_interval, resample
from skillgate_jax.analysis.loading import load_trajectories
from skillgate_jax.analysis.metrics import Tally, tallies
from skillgate_jax.analysis.results import comparison_tables
from skillgate_jax.analysis.stored_run import StoredRun
from skillgate_jax.errors import UserError

DRAWS = 50_000
Scores = Float[np.ndarray, "seeds tasks measures"]  # NaN where a measure does not apply.
_INCIDENTAL = {"out", "seed", "checkpoint_every", "tensorboard", "concurrency", "decode_rows"}


@dataclasses.dataclass(frozen=True)
class _Results:
    arm: Arm
    seeds: list[dict[str, Tally]]
    tasks: dict[str, Trajectory]  # One trial of each.
    broken: int


class Comparisons(rich.jupyter.JupyterMixin, list[dict[str, Any]]):
    """JSON that shows itself as tables, in a notebook and through `rich.print`."""

    def __rich__(self) -> rich.console.RenderableType:
        return rich.console.Group(*comparison_tables(self))


def compare(baseline: Source, *others: Source, seed: int = 0, **options: Any) -> Comparisons:
    """Each other arm minus the baseline, on the held-out trials that followed training.

    Args:
        baseline: A run, a log, or several seeds' runs: see `find_arm`. So are `others`.
        seed: Of the bootstrap.
        **options: For `load_trajectories`, to label other tools' logs.

    Returns:
        For each other arm: `measures` (both means, the `difference` and its `interval`), the same
        `by_benchmark` if there are several, and in words what else `differs`.
    """
    first = _results(find_arm(baseline), options)
    return Comparisons(
        _comparison(first, _results(find_arm(other), options), seed) for other in others
    )


def paired_bootstrap(
    baseline: Scores, other: Scores, rng: np.random.Generator, draws: int = DRAWS
) -> Float[np.ndarray, "draws measures"]:
    """Samples of the mean difference. Both arms get the same tasks, and each draws its own seeds.

    A task counts for a measure only if every seed of both arms has a value for it.
    """
    both = np.concatenate([baseline, other])
    paired = np.isfinite(both).all(axis=0)
    columns = np.concatenate([np.where(paired, both, 0), paired[None]]).swapaxes(0, 1)
    tasks = len(columns)
    sums = np.concatenate(
        [block @ columns.reshape(tasks, -1) for block in resample(tasks, draws, rng)]
    )
    sums = sums.reshape(draws, len(both) + 1, -1)
    weights = [
        sign * np.concatenate(list(resample(len(arm), draws, rng))) / len(arm)
        for sign, arm in ((-1, baseline), (1, other))
    ]
    with np.errstate(invalid="ignore"):
        return np.einsum("ds,dsm->dm", np.hstack(weights), sums[:, :-1]) / sums[:, -1]


def _results(arm: Arm, options: Mapping[str, Any]) -> _Results:
    seeds, tasks, broken = [], dict[str, Trajectory](), 0
    for path in arm.paths:
        run = StoredRun(path)
        if run.exists() and not run.has("summary.json"):
            raise UserError(f"{path} has not finished. Run its command again to resume it.")
        trials = (
            list(run.trajectories("after")) if run.exists() else load_trajectories(path, **options)
        )
        own = {trial.task_id: trial for trial in trials}
        _require_same_tasks(tasks or own, own, str(arm.paths[0]), str(path))
        seeds.append(tallies(trials))
        tasks, broken = own, broken + len(trials) - sum(n for _, n in seeds[-1]["turns"].values())
    return _Results(arm, seeds, tasks, broken)


def _require_same_tasks(
    first: Mapping[str, Trajectory], second: Mapping[str, Trajectory], *names: str
) -> None:
    def differs(task: str) -> bool:
        if task not in first or task not in second:
            return True
        return len({first[task].instruction_hash, second[task].instruction_hash} - {""}) > 1

    if different := sorted(filter(differs, first.keys() | second.keys())):
        raise UserError(
            f"{' and '.join(names)} cannot be paired: {len(different)} tasks, such as "
            f"{different[0]!r}, are not the same in both. Evaluate them on one task file."
        )


def _comparison(baseline: _Results, other: _Results, seed: int) -> dict[str, Any]:
    _require_same_tasks(baseline.tasks, other.tasks, baseline.arm.name, other.arm.name)
    tasks, rng = sorted(baseline.tasks), np.random.default_rng(seed)
    result = {
        "baseline": baseline.arm.name,
        "other": other.arm.name,
        "seeds": [len(baseline.seeds), len(other.seeds)],
        "broken": [baseline.broken, other.broken],
        "differs": _what_differs(baseline, other),
        "measures": _differences(baseline, other, tasks, rng),
    }
    benchmarks = {task: baseline.tasks[task].benchmark for task in tasks}
    if len(names := sorted(set(benchmarks.values()))) > 1:
        result["by_benchmark"] = {
            name: _differences(baseline, other, [t for t in tasks if benchmarks[t] == name], rng)
            for name in names
        }
    return result


def _differences(
    baseline: _Results, other: _Results, tasks: Sequence[str], rng: np.random.Generator
) -> dict[str, Any]:
    names = list(baseline.seeds[0])

    def scores(results: _Results) -> Scores:
        pairs = [
            [[seed[n].get(t, (np.nan, 1)) for n in names] for t in tasks] for seed in results.seeds
        ]
        return np.divide(*np.moveaxis(np.array(pairs), -1, 0))

    first, second = scores(baseline), scores(other)
    samples = paired_bootstrap(first, second, rng)
    paired = np.isfinite(np.concatenate([first, second])).all(axis=0)
    differences = {}
    for index, name in enumerate(names):
        if (chosen := paired[:, index]).any():
            means = [float(arm[:, chosen, index].mean()) for arm in (first, second)]
            differences[name] = {
                "tasks": int(chosen.sum()),
                "baseline": means[0],
                "other": means[1],
                "difference": means[1] - means[0],
                "interval": percentile_interval(samples[:, index]),
            }
    return differences


def _what_differs(baseline: _Results, other: _Results) -> list[str]:
    notes, pairs = [], [(trial, other.tasks[task]) for task, trial in baseline.tasks.items()]
    if count := sum(a.slate != b.slate for a, b in pairs):
        notes.append(f"the slates of {count} of {len(pairs)} tasks")
    if baseline.arm.runs and other.arm.runs:
        first, second = baseline.arm.runs[0], other.arm.runs[0]
        if changed := _changed(first.descriptions(), second.descriptions()):
            notes.append(f"the descriptions of {len(changed)} skills ({', '.join(changed[:5])})")
        for part in ("settings", "versions"):
            old, new = first.header()[part], second.header()[part]
            notes += [
                f"{n}: {old[n]!r} → {new[n]!r}" for n in _changed(old, new) if n not in _INCIDENTAL
            ]
    for arm in (baseline.arm, other.arm):
        settings = [run.settings() for run in arm.runs]
        if mixed := {n for each in settings for n in _changed(settings[0], each)} - _INCIDENTAL:
            notes.append(f"within {arm.name}, more than the seed: {', '.join(sorted(mixed))}")
    return notes


def _changed(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
    return sorted(name for name in old.keys() & new.keys() if old[name] != new[name])
