"""95% intervals that resample tasks, because the trials of one task are not independent."""

from collections.abc import Iterator, Sequence

import numpy as np
import scipy.stats

_DRAWS = 10_000
_BLOCK_ENTRIES = 2**16  # Few enough to stay in the cache.


def mean_interval(
    totals: Sequence[float], counts: Sequence[int], *, is_rate: bool = True
) -> tuple[float, float]:
    """The interval of sum(totals) / sum(counts), given one total and one count for each task.

    Where all tasks agree the bootstrap sees no spread, so a rate gets Wilson's interval, with
    each task as one observation.
    """
    means = np.divide(totals, counts)
    if np.ptp(means) == 0:
        return wilson(float(means[0]), len(means)) if is_rate else (float(means[0]),) * 2
    result = scipy.stats.bootstrap(
        (totals, counts),
        lambda totals, counts, axis: totals.sum(axis) / counts.sum(axis),
        paired=True,
        n_resamples=_DRAWS,
        batch=1000,
        method="percentile",
        rng=0,
    )
    return float(result.confidence_interval.low), float(result.confidence_interval.high)


def resample(clusters: int, draws: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """How often each cluster is drawn in each bootstrap sample, in blocks of [draws, clusters]."""
    block = max(1, _BLOCK_ENTRIES // clusters)
    for start in range(0, draws, block):
        rows = min(block, draws - start)
        drawn = rng.integers(clusters, size=(rows, clusters)) + clusters * np.arange(rows)[:, None]
        yield np.bincount(drawn.ravel(), minlength=drawn.size).reshape(drawn.shape).astype(float)


def percentile_interval(samples: np.ndarray) -> list[float] | None:
    """The middle 95% of the bootstrap samples for which the statistic is defined."""
    defined = samples[np.isfinite(samples)]
    return np.quantile(defined, [0.025, 0.975]).tolist() if len(defined) else None


def wilson(rate: float, count: int) -> tuple[float, float]:
    """The interval of a rate over `count` observations. It has a width at 0 and 1 too."""
    spread = scipy.stats.norm.ppf(0.975) ** 2 / count
    centre, half = rate + spread / 2, np.sqrt(spread * (rate * (1 - rate) + spread / 4))
    low, high = np.clip([(centre - half) / (1 + spread), (centre + half) / (1 + spread)], 0, 1)
    return float(low), float(high)
