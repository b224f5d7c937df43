"""Statistics of weighted observations, with intervals from resampling their clusters."""

from collections.abc import Callable
from typing import Any

import numpy as np

from skillgate_jax.analysis.intervals import percentile_interval, resample

Estimator = Callable[[np.ndarray, np.ndarray], float]  # Of sorted values and their weights.


def mean(values: np.ndarray, weights: np.ndarray) -> float:
    return (weights * values).sum() / weights.sum()


def median(values: np.ndarray, weights: np.ndarray) -> float:
    running = weights.cumsum()
    middle = [np.searchsorted(running, running[-1] / 2, side) for side in ("left", "right")]
    return values[middle].mean()


def signal_to_noise(values: np.ndarray, weights: np.ndarray) -> float:
    """The mean over the sample standard deviation; NaN without any spread."""
    centre = mean(values, weights)
    spread = np.sqrt((weights * (values - centre) ** 2).sum() / max(weights.sum() - 1, 1))
    return centre / spread if spread > 1e-5 else np.nan


def clustered(
    estimator: Estimator, values: np.ndarray, weights: np.ndarray, clusters: np.ndarray, draws: int
) -> dict[str, Any] | None:
    """The `value`, `interval` and count `n`; None where the statistic is undefined.

    Clusters are numbered from 0. There is no interval with only one, or with so few that over 5% of
    the draws leave the statistic undefined: the rest would make it look certain.
    """
    order = np.argsort(values)
    values, weights, clusters = values[order], weights[order], clusters[order]
    if not len(values) or not np.isfinite(value := estimator(values, weights)):
        return None
    count = int(clusters.max()) + 1
    blocks = resample(count, draws if count > 1 else 0, np.random.default_rng(0))
    samples = [estimator(values, drawn[clusters] * weights) for block in blocks for drawn in block]
    defined = np.isfinite(samples).sum() >= 0.95 * draws
    interval = percentile_interval(np.array(samples)) if defined else None
    return {"value": float(value), "interval": interval, "n": len(values)}
