"""What a program of the in-memory shell is given, and how it fails."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator

from skillgate_jax.tasks.memory_files import MemoryFiles

Options = dict[str, str]

_LINE_WORK = 32  # A line costs a program about as much as this many characters.


class UsageError(Exception):
    """A program cannot do what its arguments ask."""


@dataclasses.dataclass
class Process:
    """One run of a program."""

    name: str
    files: MemoryFiles
    stdin: str
    print: Callable[[str], None]
    print_error: Callable[[str], None]
    status: int = 0

    def fail(self, message: str, status: int) -> None:
        self.print_error(f"{self.name}: {message}\n")
        self.status = status

    @contextlib.contextmanager
    def carrying_on(self) -> Iterator[None]:
        """Reports one operand's failure, so that the others still get their turn."""
        try:
            yield
        except OSError as error:
            status = 2 if self.name in ("ls", "grep") else 1
            self.fail(f"{error.filename}: {error.strerror}", status)
            # In newer Pythons this is a cycle, which keeps every caller's weights until collected.
            error.__traceback__ = None

    def inputs(self, paths: list[str]) -> Iterator[tuple[str, str]]:
        """The name and text of each readable file, or of standard input if none is named."""
        for path in paths or ["-"]:
            with self.carrying_on():
                text = self.stdin if path == "-" else self.files.read(path)
                self.files.allowance.spend(len(text) + _LINE_WORK * (1 + text.count("\n")))
                yield path, text


def required(operands: list[str], count: int = 1) -> list[str]:
    if len(operands) < count:
        raise UsageError("missing operand")
    return operands
