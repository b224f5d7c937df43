"""Telling the user how a run is going: live bars on a terminal, plain lines in a log."""

import contextlib
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import rich.console
import rich.progress

_SECONDS_BETWEEN_LINES = 30
_RECENT_STEPS = 10


class Progress:
    """Writes to standard error, unless `quiet`."""

    def __init__(self, quiet: bool = False):
        self.console = rich.console.Console(stderr=True, quiet=quiet, markup=False, highlight=False)

    def say(self, message: str) -> None:
        self.console.print(message, soft_wrap=True)

    @contextlib.contextmanager
    def stage(self, title: str, total: int, done: int = 0) -> Iterator[Callable[..., None]]:
        """Shows a stage. Yields `advance(count=1, note="")`."""
        bars = rich.progress.Progress(
            rich.progress.TextColumn("{task.description:<16}"),
            rich.progress.BarColumn(bar_width=16),
            rich.progress.MofNCompleteColumn(),
            rich.progress.TimeRemainingColumn(elapsed_when_finished=True),
            rich.progress.TextColumn("{task.fields[note]}"),
            console=self.console,
            speed_estimate_period=300,
        )
        bar, last_line = (
            bars.add_task(title, total=total, completed=done, note=""),
            time.monotonic(),
        )

        def advance(count: int = 1, note: str = "") -> None:
            nonlocal last_line
            bars.update(bar, advance=count, note=note)
            is_live = self.console.is_terminal or self.console.is_jupyter
            if not is_live and time.monotonic() - last_line > _SECONDS_BETWEEN_LINES:
                self.console.print(bars.get_renderable())
                last_line = time.monotonic()

        with bars:
            yield advance


@contextlib.contextmanager
def tensorboard(folder: str | None, done: int) -> Iterator[Callable[[Mapping[str, Any]], None]]:
    """Yields a function that logs a step's metrics there. Steps after `done` are superseded."""
    if folder is None:
        yield lambda metrics: None
        return
    import tensorboardX

    with tensorboardX.SummaryWriter(folder, purge_step=done + 1) as writer:

        def log(metrics: Mapping[str, Any]) -> None:
            for name, value in metrics.items():
                if value is not None:
                    writer.add_scalar(name, value, metrics["step"])

        yield log


def recent_rates(history: Sequence[Mapping[str, float | None]]) -> str:
    """The clean-oracle rate and success over the last few steps."""
    notes = []
    for name, label in (("clean_oracle", "clean oracle"), ("success", "success")):
        if values := [v for step in history[-_RECENT_STEPS:] if (v := step[name]) is not None]:
            notes.append(f"{label} {sum(values) / len(values):.0%}")
    return "  ".join(notes)
