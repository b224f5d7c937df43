"""How a job is going: live bars on a terminal or in a notebook, plain lines in a log."""

import contextlib
import math
import time
from collections.abc import Callable, Iterator

import rich.console
import rich.progress

from skillgate_jax.text import visible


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
        with self._showing(bars) as (show, seconds_between):
            last_shown = time.monotonic()

            def advance(count: int = 1, note: str = "") -> None:
                nonlocal last_shown
                bars.update(bar, advance=count, note=visible(note))
                if time.monotonic() - last_shown > seconds_between and not bars.finished:
                    show(bars)
                    last_shown = time.monotonic()

            yield advance

    @contextlib.contextmanager
    def _showing(self, bars: rich.progress.Progress) -> Iterator[tuple[Callable, float]]:
        """Yields a way to show the bars anew, and the seconds to leave between its calls."""
        if self.console.is_jupyter and not self.console.quiet:
            from IPython.display import display  # rich's own live display needs ipywidgets.

            shown = display(bars, display_id=True)
            yield shown.update, 1
            shown.update(bars)
        else:
            with bars:
                yield self.console.print, math.inf if self.console.is_terminal else 30

    def _bars(self) -> rich.progress.Progress:
        return rich.progress.Progress(
            rich.progress.TextColumn("{task.description:<16}", markup=False),
            rich.progress.BarColumn(bar_width=16),
            rich.progress.MofNCompleteColumn(),
            rich.progress.TimeRemainingColumn(elapsed_when_finished=True),
            rich.progress.TextColumn("{task.fields[note]}", markup=False),
            console=self.console,
            disable=self.console.quiet,
            speed_estimate_period=300,
        )
