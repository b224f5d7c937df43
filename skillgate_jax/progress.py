"""Telling the user how a job is going: live bars on a terminal, plain lines in a log."""

import contextlib
import time
from collections.abc import Callable, Iterator

import rich.console
import rich.progress

from skillgate_jax.text import visible

_SECONDS_BETWEEN_LINES = 30


class Progress:
    """Writes to standard error, unless `quiet`."""

    def __init__(self, quiet: bool = False):
        self.console = rich.console.Console(
            stderr=True, quiet=quiet, markup=False, emoji=False, highlight=False
        )

    def say(self, message: str) -> None:
        self.console.print(visible(message), soft_wrap=True)

    @contextlib.contextmanager
    def stage(self, title: str, total: int, done: int = 0) -> Iterator[Callable[..., None]]:
        """Shows a stage. Yields `advance(count=1, note="")`."""
        bars = self._bars()
        bar = bars.add_task(title, total=total, completed=done, note="")
        is_live = self.console.is_terminal or self.console.is_jupyter
        last_line = time.monotonic()

        def advance(count: int = 1, note: str = "") -> None:
            nonlocal last_line
            bars.update(bar, advance=count, note=visible(note))
            is_due = time.monotonic() - last_line > _SECONDS_BETWEEN_LINES
            if is_due and not is_live and not bars.finished:  # The last line is shown anyway.
                self.console.print(bars.get_renderable())
                last_line = time.monotonic()

        with bars:
            yield advance

    def _bars(self) -> rich.progress.Progress:
        return rich.progress.Progress(
            rich.progress.TextColumn("{task.description:<16}", markup=False),
            rich.progress.BarColumn(bar_width=16),
            rich.progress.MofNCompleteColumn(),
            rich.progress.TimeRemainingColumn(elapsed_when_finished=True),
            rich.progress.TextColumn("{task.fields[note]}", markup=False),
            console=self.console,
            speed_estimate_period=300,
        )
