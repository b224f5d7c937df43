"""A command's result, and the one place that writes to standard output."""

import json
import os
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import rich.console

from skillgate_jax.text import visible
lazy from skillgate_jax.training.job import Run

FORMS = ("table", "markdown", "latex", "json")


class Output(NamedTuple):
    """What a command found.

    Attributes:
        data: For --json.
        parts: For people: lines of text, and tables.
        failure: Makes the command fail with this message, once the rest is shown.
    """

    data: Any
    parts: Sequence[Any]
    failure: str = ""

    def text(self, form: str) -> str:
        if form == "json":
            return json.dumps(self.data, indent=1) + "\n"
        if form != "table":
            return "\n".join(getattr(table, form)() for table in self.parts)
        console = rich.console.Console()
        with console.capture() as shown:
            for part in self.parts:
                if isinstance(part, str):
                    console.out(visible(part), highlight=False)
                else:
                    console.print(part)
        return shown.get()


def of_run(run: Run) -> Output:
    report = [f"Report: {run.folder / 'report.html'}"] if run.folder else []
    return Output(run.summary, [run, *report])


def write(text: str) -> None:
    """Raises OSError now, and not as Python exits, if the pipe is closed or the disk full."""
    encoding = sys.stdout.encoding or "utf-8"
    try:
        print(text.encode(encoding, "replace").decode(encoding), end="", flush=True)
    except OSError as error:
        # Python flushes once more on its way out.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise OSError(error.errno, error.strerror, "standard output") from None
