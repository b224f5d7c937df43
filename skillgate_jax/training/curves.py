"""Showing a run's metrics while it trains."""

import contextlib
import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

lazy from tensorboardX.proto.event_pb2 import Event, SessionLog
lazy from tensorboardX.record_writer import RecordWriter

from skillgate_jax.storage import writing

_RECENT_STEPS = 10


@contextlib.contextmanager
def tensorboard(folder: str | None, done: int) -> Iterator[Callable[[Mapping[str, Any]], None]]:
    """Yields a function that logs a step's metrics there. Steps after `done` are superseded."""
    if folder is None:
        yield lambda metrics: None
        return
    # On a full disk, SummaryWriter waits for ever and EventsWriter leaves its file open.
    with writing(folder):
        if "://" not in folder:
            Path(folder).mkdir(parents=True, exist_ok=True)
        writer = RecordWriter(f"{folder}/events.out.tfevents.{time.time():.0f}.{os.getpid()}")

    def write(**fields: Any) -> None:
        with writing(folder):
            writer.write(Event(wall_time=time.time(), **fields).SerializeToString())
            writer.flush()

    def log(metrics: Mapping[str, Any]) -> None:
        values = [{"tag": name, "simple_value": x} for name, x in metrics.items() if x is not None]
        write(step=metrics["step"], summary={"value": values})

    try:
        write(file_version="brain.Event:2")
        write(step=done + 1, session_log={"status": SessionLog.START})
        yield log
    finally:
        with writing(folder):
            writer.close()


def recent_rates(history: Sequence[Mapping[str, float | None]]) -> str:
    """The clean-oracle rate and success over the last few steps."""
    notes = []
    for name, label in (("clean_oracle", "clean oracle"), ("success", "success")):
        if values := [v for step in history[-_RECENT_STEPS:] if (v := step[name]) is not None]:
            notes.append(f"{label} {sum(values) / len(values):.0%}")
    return "  ".join(notes)
