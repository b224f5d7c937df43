"""The starvation audit: how much of the outcome's credit reaches the choice, and with what sign.

Share   the median share of an episode's sampled tokens that spell a skill's name
Sign    the share of oracle readers whose outcome advantage is negative
SNR     mean over spread, across groups, of the oracle readers' lead in advantage
Value   how much more often oracle readers score above 0 than the others of their group
"""

import collections
import functools
import itertools
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import rich.console
import rich.jupyter

import skillgate_kernels as sk
from skillgate_jax.agent.trajectory import ReadAction, Span, Stop, Trajectory
from skillgate_jax.analysis.estimators import clustered, mean, median, signal_to_noise
from skillgate_jax.analysis.loading import iter_trajectories
from skillgate_jax.analysis.read_counts import Choice, count_reads
from skillgate_jax.analysis.results import audit_tables
from skillgate_jax.analysis.stored_run import StoredRun
from skillgate_jax.errors import UserError
from skillgate_jax.skills.slate import Category

PAPER_EDGES = (3000, 6000, 10_000, 16_000)
_DRAWS = 2000


class Row(NamedTuple):
    """All that the audit keeps of a trajectory. Token counts are NaN without a tokeniser."""

    task: str
    group: str | None
    score: float
    characters: int
    tokens: float
    name_tokens: float
    call_tokens: float
    oracle_name_tokens: float
    reads: int
    named_earlier: int
    choice: Choice


class Sample(NamedTuple):
    """A statistic's observations, each with the task that it is resampled with and its length."""

    tasks: np.ndarray
    lengths: np.ndarray
    values: np.ndarray
    weights: np.ndarray


class Audit(rich.jupyter.JupyterMixin, dict[str, Any]):
    """JSON that shows itself as tables, in a notebook and through `rich.print`."""

    def __rich__(self) -> rich.console.RenderableType:
        return rich.console.Group(*audit_tables(self))


def audit(
    source: str | Path | Iterable[Trajectory], *, bins: int | Sequence[int] = 5, **options: Any
) -> Audit:
    """Audits a run's training episodes, another tool's logs, or trajectories.

    Args:
        source: A path as for `load_trajectories`, which gets `options`; or trajectories.
        bins: How many quantiles of length, or the bins' upper edges, such as `PAPER_EDGES`.

    Returns:
        The statistics of `all` episodes and of the `bins`, each with its `value`, `interval` and
        count `n`, or None; counts of the `reads`; and what the source is `missing`.
    """
    trajectories = (
        audited_trajectories(source, **options) if isinstance(source, str | Path) else source
    )
    return audit_rows([row for each in trajectories if (row := row_of(each))], bins)


def audited_trajectories(path: str | Path, **options: Any) -> Iterator[Trajectory]:
    """A run's training episodes, or its evaluation's if it has none; or all that logs hold."""
    run = StoredRun(Path(path).expanduser())
    if not run.exists():
        return iter_trajectories(path, **options)
    return run.trajectories("step-*" if any(run.path.glob("trajectories/step-*")) else "after")


def audit_rows(rows: Sequence[Row], bins: int | Sequence[int] = 5) -> Audit:
    if not rows:
        raise UserError("There is no episode with an assistant's turn to audit.")
    table = _columns(rows)
    samples, lengths = _samples(table), table["length"]
    if isinstance(bins, int):
        bins = np.unique(np.quantile(lengths, np.arange(1, bins) / bins, method="lower")).tolist()
    edges = [0, *sorted(bins), np.inf]
    return Audit(
        unit="tokens" if np.isfinite(table["tokens"]).all() else "characters",
        missing=_missing(table),
        reads=count_reads([row.choice for row in rows]),
        all=_block(samples, lengths, 0, np.inf),
        bins=[
            _block(samples, lengths, low, high)
            for low, high in itertools.pairwise(edges)
            if ((low < lengths) & (lengths <= high)).any()
        ],
    )


def share_and_sign(trajectories: Iterable[Trajectory]) -> dict[str, float | None]:
    """The two statistics that one step is enough for."""
    rows = [row for each in trajectories if (row := row_of(each))]
    samples = _samples(_columns(rows)) if rows else {}
    found = {
        name: name in samples and _estimate(name, samples[name], 0) for name in ("share", "sign")
    }
    return {f"audit/{name}": each["value"] if each else None for name, each in found.items()}


def row_of(trajectory: Trajectory) -> Row | None:
    """None for an episode that broke or said nothing."""
    turns, reads, record = trajectory.turns, trajectory.reads, trajectory.tokens
    if trajectory.stop == Stop.BROKEN or not any(turns):
        return None

    def size(spans: Iterable[Span | None]) -> float:
        return sum(end - start for start, end in filter(None, set(spans))) if record else np.nan

    return Row(
        task=trajectory.task_id,
        group=None if trajectory.group is None else f"{trajectory.task_id}/{trajectory.group}",
        score=np.nan if trajectory.score is None else trajectory.score,
        characters=sum(map(len, turns)),
        tokens=size(record.turn_spans if record else ()),
        name_tokens=size(read.name_span for read in reads),
        call_tokens=size(read.call_span for read in reads),
        oracle_name_tokens=size(r.name_span for r in reads if r.category == Category.ORACLE),
        reads=len(reads),
        named_earlier=_named_earlier(reads, turns),
        choice=Choice.of(trajectory),
    )


def _named_earlier(reads: Sequence[ReadAction], turns: Sequence[str]) -> int:
    """The reads whose turn had spelt the name before the call: the choice was then already made."""

    @functools.cache
    def first_mention(skill: str, turn: int) -> float:
        found = re.search(rf"(?<![\w-]){re.escape(skill)}(?![\w-])", turns[turn], re.IGNORECASE)
        return found.end() if found else math.inf

    return sum(first_mention(r.skill, r.turn) <= r.call_chars[0] for r in reads if r.skill)


def _columns(rows: Sequence[Row]) -> dict[str, np.ndarray]:
    plain = (name for name in Row._fields if name not in ("group", "choice"))
    table = {name: np.array([getattr(row, name) for row in rows]) for name in plain}
    table["has_oracle"] = np.array([bool(row.choice.oracles) for row in rows])
    table["read_oracle"] = np.array([row.choice.read_oracle for row in rows])
    keys = [row.group or f"alone {index}" for index, row in enumerate(rows)]
    groups = np.unique(keys, return_inverse=True)[1]
    scored = np.isfinite(table["score"])
    advantages = np.asarray(sk.group_advantages(table["score"], groups))
    return table | {
        "group": groups,
        "length": table["tokens"] if np.isfinite(table["tokens"]).all() else table["characters"],
        # A score alone in its group has no advantage, which is not the same as one of 0.
        "advantage": np.where(
            scored & (np.bincount(groups, scored)[groups] > 1), advantages, np.nan
        ),
    }


def _samples(table: dict[str, np.ndarray]) -> dict[str, Sample]:
    def sample(chosen: np.ndarray, values: np.ndarray, weights: np.ndarray | float = 1.0) -> Sample:
        weights = np.broadcast_to(weights, values.shape)
        chosen = chosen & np.isfinite(values) & (weights > 0)
        return Sample(
            table["task"][chosen], table["length"][chosen], values[chosen], weights[chosen]
        )

    readers, tokens = table["reads"] > 0, table["tokens"]
    oracle_readers = table["read_oracle"] & np.isfinite(table["advantage"])
    negative = (table["advantage"] < 0).astype(float)
    return {
        "share": sample(readers, table["name_tokens"] / tokens),
        "call_share": sample(readers, table["call_tokens"] / tokens),
        "sign": sample(oracle_readers, negative),
        "token_sign": sample(oracle_readers, negative, table["oracle_name_tokens"]),
        **_mixed_groups(table),
        "named_earlier": sample(
            readers, table["named_earlier"] / np.maximum(table["reads"], 1), table["reads"]
        ),
    }


def _mixed_groups(table: dict[str, np.ndarray]) -> dict[str, Sample]:
    """The oracle readers' lead over the others, in each group that has both."""
    members = collections.defaultdict(list)
    for index in np.flatnonzero(np.isfinite(table["advantage"])):
        members[table["group"][index]].append(index)
    groups = [np.array(each) for each in members.values() if np.ptp(table["read_oracle"][each] + 0)]

    def leads(values: np.ndarray) -> Sample:
        sides = [(values[rows], table["read_oracle"][rows]) for rows in groups]
        return Sample(
            np.array([table["task"][rows[0]] for rows in groups]),
            np.array([np.floor(np.median(table["length"][rows])) for rows in groups]),
            np.array([own[read].mean() - own[~read].mean() for own, read in sides], float),
            np.ones(len(groups)),
        )

    return {"snr": leads(table["advantage"]), "value": leads(table["score"] > 0)}


def _block(
    samples: dict[str, Sample], lengths: np.ndarray, low: float, high: float
) -> dict[str, Any]:
    def within(sample: Sample) -> Sample:
        chosen = (low < sample.lengths) & (sample.lengths <= high)
        return Sample._make(column[chosen] for column in sample)

    return {
        "above": int(low),
        "up_to": None if high == np.inf else int(high),
        "trajectories": int(((low < lengths) & (lengths <= high)).sum()),
        **{name: _estimate(name, within(sample), _DRAWS) for name, sample in samples.items()},
    }


def _estimate(name: str, sample: Sample, draws: int) -> dict[str, Any] | None:
    estimator = {"share": median, "call_share": median, "snr": signal_to_noise}.get(name, mean)
    _, tasks, sizes = np.unique(sample.tasks, return_inverse=True, return_counts=True)
    weights = sample.weights / (sizes[tasks] if name == "value" else 1)  # A mean of task means.
    return clustered(estimator, sample.values, weights, tasks, draws)


def _missing(table: dict[str, np.ndarray]) -> list[str]:
    scored, total = np.isfinite(table["score"]), len(table["score"])
    lacks = {
        "token counts, so no Share; give --tokenizer": ~np.isfinite(table["tokens"]),
        "rewards, so no Sign, SNR or Value; a `reward` column in --tasks gives them": ~scored,
        "group of two or more rollouts, so no Sign, SNR or Value": scored
        & np.isnan(table["advantage"]),
        "known oracle, so no Sign, SNR or Value; --tasks gives the labels": ~table["has_oracle"],
    }
    return [
        f"{rows.sum():,} of {total:,} episodes have no {what}."
        for what, rows in lacks.items()
        if rows.any()
    ]
