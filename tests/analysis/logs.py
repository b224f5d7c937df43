"""Trajectories made from numbers, for the tests of statistics."""

import numpy as np

from skillgate_jax.agent.records import to_lines
from skillgate_jax.agent.trajectory import ReadAction, Stop, TokenRecord, Trajectory
from skillgate_jax.skills.slate import Category, Slate

SLATE = Slate(("right", "wrong"), (Category.ORACLE, Category.MISLEADING))


def trial(task, score, reads=(), *, group=0, length=100, text="x", **fields):
    """Each read is a call of 20 tokens with a name of 4."""
    actions = tuple(
        ReadAction(
            name,
            SLATE.category(name),
            (name,),
            0,
            (len(text) - 1, len(text)),
            (0, 0),
            (20 * at, 20 * at + 20),
            (20 * at + 8, 20 * at + 12),
        )
        for at, name in enumerate(reads)
    )
    ids = np.zeros(length, np.int32)
    settings = {
        "slate": SLATE,
        "messages": [{"role": "assistant", "content": text}],
        "stop": Stop.ANSWERED,
        "tokens": TokenRecord(ids[:1], ids, ((0, length),), ids.astype("f4")),
    }
    return Trajectory(task_id=task, group=group, reads=actions, score=score, **settings | fields)


def write(path, trials):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(to_lines(trials))
    return path
