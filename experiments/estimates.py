"""Means and differences of arms, with intervals that resample both tasks and seeds."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from experiments.cell_files import Result
from skillgate_jax.analysis.compare import paired_bootstrap
from skillgate_jax.analysis.intervals import percentile_interval, wilson
from skillgate_jax.analysis.metrics import COUNTS

_DRAWS = 10_000


class Estimate(NamedTuple):
    """A value with its bootstrap samples, and with `bounds` if those show no spread."""

    value: float
    samples: np.ndarray
    bounds: tuple[float, float] | None = None

    def minus(self, other: Estimate) -> Estimate:
        """The difference from an estimate that rests on other runs."""
        shuffled = np.random.default_rng(1).permutation(other.samples)
        return Estimate(self.value - other.value, self.samples - shuffled)

    @property
    def interval(self) -> Sequence[float]:
        return self.bounds or percentile_interval(self.samples) or [np.nan, np.nan]

    @property
    def verdict(self) -> str:
        """On the claim that it is above zero."""
        low, high = self.interval
        return "held" if low > 0 else "reversed" if high < 0 else "not shown"


def estimate(
    arm: Sequence[Result], measure: str, baseline: Sequence[Result] = ()
) -> Estimate | None:
    """The arm's mean over tasks, less any baseline's on the same tasks. None without a value."""
    runs = [dict(zip(r["task_ids"], r["tasks"][measure], strict=True)) for r in (*arm, *baseline)]
    shared = (
        [task for task in runs[0] if all(run.get(task) is not None for run in runs)] if arm else []
    )
    if not shared:
        return None
    scores = np.array([[[run[task]] for task in shared] for run in runs], float)
    ours, theirs = scores[: len(arm)], scores[len(arm) :] if baseline else 0 * scores[:1]
    samples = paired_bootstrap(theirs, ours, np.random.default_rng(0), _DRAWS)
    value = float(ours.mean() - theirs.mean())
    unanimous = not baseline and measure not in COUNTS and np.ptp(ours) == 0
    return Estimate(value, samples[:, 0], wilson(value, len(shared)) if unanimous else None)


def ratio(arm: Sequence[Result], above: str, below: str) -> Estimate | None:
    """Of two measures that every task has. Their samples drew the same tasks and seeds."""
    top, bottom = estimate(arm, above), estimate(arm, below)
    if not (top and bottom and bottom.value):
        return None
    with np.errstate(invalid="ignore", divide="ignore"):
        return Estimate(top.value / bottom.value, top.samples / bottom.samples)


def shown(found: Estimate | None, measure: str, sign: str = "") -> str:
    if found is None:
        return "-"
    scale, digits = (1, 0 if measure.endswith("tokens") else 2) if measure in COUNTS else (100, 1)
    value, low, high = (f"{scale * x:{sign}.{digits}f}" for x in (found.value, *found.interval))
    return f"{value} [{low}, {high}]"
