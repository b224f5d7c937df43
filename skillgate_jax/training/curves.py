"""Showing a run's metrics while it trains."""

import contextlib
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

lazy from tensorboardX.event_file_writer import EventsWriter
lazy from tensorboardX.proto.event_pb2 import Event, SessionLog

from skillgate_jax.storage import writing

_RECENT_STEPS = 10


@contextlib.contextmanager
def tensorboard(folder: str | None, done: int) -> Iterator[Callable[[Mapping[str, Any]], None]]:
    """Yields a function that logs a step's metrics there. Steps after `done` are superseded."""
    if folder is None:
        yield lambda metrics: None
        return
    # SummaryWriter writes in a thread. A full disk kills that, and the run then waits for ever.
    with writing(folder):
        if "://" not in folder:
            Path(folder).mkdir(parents=True, exist_ok=True)
        writer = EventsWriter(f"{folder}/events")
        writer.write_event(Event(step=done + 1, session_log={"status": SessionLog.START}))

    def log(metrics: Mapping[str, Any]) -> None:
        values = [{"tag": name, "simple_value": x} for name, x in metrics.items() if x is not None]
        event = Event(wall_time=time.time(), step=metrics["step"], summary={"value": values})
        with writing(folder):
            writer.write_event(event)
            writer.flush()

    try:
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
