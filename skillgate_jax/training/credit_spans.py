"""Per-token credit as spans of text, which a stored trajectory can show without a tokeniser."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np

import skillgate_kernels as sk
from skillgate_jax.agent.chat import decode
from skillgate_jax.agent.trajectory import CreditSpan, Trajectory
from skillgate_jax.training.batch import sampled_tokens


def credit_spans(
    trajectories: Sequence[Trajectory], credit: sk.Credit, tokenizer: Any
) -> Iterator[tuple[CreditSpan, ...]]:
    """For each row of the batch, the runs of tokens that have an advantage."""
    credit = jax.device_get(credit)
    by_selector = credit.selector_weight != 0
    by_task = (credit.task_weight != 0) * credit.task_advantage[:, None]
    advantages = np.where(by_selector, credit.selector_advantage, by_task)
    for row, trajectory in enumerate(trajectories):
        yield tuple(
            _spans(trajectory, by_selector[row].tolist(), advantages[row].tolist(), tokenizer)
        )


def _spans(
    trajectory: Trajectory, by_selector: list[bool], advantages: list[float], tokenizer: Any
) -> Iterator[CreditSpan]:
    record = sampled_tokens(trajectory)
    for turn, ((first, end), text) in enumerate(
        zip(record.turn_spans, trajectory.turns, strict=True)
    ):
        decoded = decode(tokenizer, record.response[first:end].tolist())
        runs = itertools.groupby(range(first, end), lambda at: (by_selector[at], advantages[at]))
        for (selected, advantage), run in runs:
            tokens = [at - first for at in run]
            # The stop token is trained, and is no part of the text.
            start, stop = decoded.starts[tokens[0]], min(decoded.ends[tokens[-1]], len(text))
            if advantage and start < stop:
                yield CreditSpan(turn, start, stop, "selector" if selected else "task", advantage)
