"""The `skillgate` command: runs one of its commands, and turns each way to fail into a message."""

import _thread
import argparse
import contextlib
import logging
import sys
import threading
from collections.abc import Iterator, Sequence

from skillgate_jax.cli import output
from skillgate_jax.cli.parsing import COMMANDS, parse
from skillgate_jax.errors import InfrastructureError, Terminated, UserError
from skillgate_jax.text import visible


def main(argv: Sequence[str] | None = None) -> int:
    """Returns the exit status: 2 after a mistake or fault, and 128 more than a signal's number."""
    handler = logging.StreamHandler()
    handler.setFormatter(_VisibleFormatter())
    logging.basicConfig(handlers=[handler])
    resuming = ""
    try:
        arguments = parse(sys.argv[1:] if argv is None else argv)
        resuming = " The same command resumes." * _can_resume(arguments)
        _run(arguments)
    except (UserError, InfrastructureError) as error:
        return _fail(str(error), 2)
    except OSError as error:
        named = error.filename is not None and error.strerror
        message = f"{error.filename}: {error.strerror}." if named else str(error)
        return _fail(message, 141 if isinstance(error, BrokenPipeError) else 2)
    except KeyboardInterrupt:
        return _fail(f"interrupted.{resuming}", 130)
    except Terminated:
        return _fail(f"terminated, and saved.{resuming}", 143)
    return 0


class _VisibleFormatter(logging.Formatter):
    """Warnings quote users' files."""

    def format(self, record: logging.LogRecord) -> str:
        return visible(super().format(record))


@contextlib.contextmanager
def _keeping_interrupts() -> Iterator[None]:
    """Recovers a Ctrl-C that lands in JAX's garbage-collection callback, or in its import."""
    usual = sys.unraisablehook

    def hook(dropped: sys.UnraisableHookArgs) -> None:
        if dropped.exc_type is KeyboardInterrupt:
            threading.Timer(0.05, _thread.interrupt_main).start()  # At once, it would land here.
        else:
            usual(dropped)

    sys.unraisablehook = hook
    try:
        yield
    except ImportError as error:
        if isinstance(error.__cause__, KeyboardInterrupt):
            raise KeyboardInterrupt from None
        raise
    finally:
        if sys.unraisablehook is hook:  # One that the command added must outlast it.
            sys.unraisablehook = usual


@_keeping_interrupts()
def _run(arguments: argparse.Namespace) -> None:
    # A user's rule, task or verifier may print.
    with contextlib.redirect_stdout(sys.stderr if arguments.form == "json" else sys.stdout):
        result = COMMANDS[arguments.command].run(arguments)
    output.write(result.text(arguments.form))
    if result.failure:
        raise UserError(result.failure)


def _can_resume(arguments: argparse.Namespace) -> bool:
    if arguments.command == "eval":
        return "out" in arguments
    return arguments.command in ("train", "tasks", "slates", "sft")


def _fail(message: str, status: int) -> int:
    print(f"skillgate: {visible(message)}", file=sys.stderr)
    return status
