"""From the words of a command line to a command and its arguments."""

import argparse
import importlib.metadata
from collections.abc import Sequence
from types import ModuleType
from typing import Any, NoReturn

from skillgate_jax.cli import (
    audit,
    check,
    compare,
    evaluate,
    export,
    output,
    report,
    sft,
    slates,
    tasks,
    train,
)
from skillgate_jax.errors import UserError, nearest

# Each has `add_flags` and `run`, and its docstring is its help. They import JAX only in `run`.
COMMANDS: dict[str, ModuleType] = {
    "train": train,
    "eval": evaluate,
    "check": check,
    "tasks": tasks,
    "slates": slates,
    "sft": sft,
    "audit": audit,
    "compare": compare,
    "report": report,
    "export": export,
}
_OVERVIEW = """\
Train an LLM agent to open the right skill.

skillgate train --preset=smoke    # the whole pipeline, at its smallest
skillgate train --help            # a command's flags and examples

commands:
"""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        """argparse would print the whole usage before the message."""
        raise UserError(message.replace("the following arguments are required:", "Give"))

    def print_help(self, file: Any = None) -> None:
        output.write(self.format_help())


def parse(argv: Sequence[str]) -> argparse.Namespace:
    """The arguments, with `command` and the output's `form`. Exits after showing help."""
    name, *words = argv or ["--help"]
    if name == "help" and words:
        name, words = words[0], ["--help"]
    if name in ("help", "--help", "-h", "--version"):
        output.write(_version() if name == "--version" else _overview())
        raise SystemExit(0)
    if name not in COMMANDS:
        hint = nearest(name, COMMANDS) or f" Begin with one of {', '.join(COMMANDS)}."
        raise UserError(f"{name!r} is not a command.{hint}")
    parser = command_parser(name, full_help="--helpfull" in words)
    arguments, unknown = parser.parse_known_args(words)
    if not unknown:
        return arguments
    word = unknown[0].partition("=")[0]
    if not word.startswith("-"):
        raise UserError(f"{word!r} has no flag before it. `skillgate {name} --help` has examples.")
    hint = nearest(word, parser._option_string_actions)
    raise UserError(f"{word} is not a flag of `skillgate {name}`.{hint}")


def command_parser(name: str, full_help: bool = False) -> argparse.ArgumentParser:
    parser = _Parser(
        usage=argparse.SUPPRESS,  # The examples say it better.
        description=COMMANDS[name].__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    COMMANDS[name].add_flags(parser, full_help)
    parser.add_argument(
        "--json", action="store_const", const="json", dest="form", help="Print the result alone."
    )
    parser.set_defaults(command=name, form="table")
    return parser


def _overview() -> str:
    jobs = {name: str(module.__doc__).partition("\n")[0] for name, module in COMMANDS.items()}
    return _OVERVIEW + "".join(f"  {name:<9}{job}\n" for name, job in jobs.items())


def _version() -> str:
    return f"skillgate {importlib.metadata.version('skillgate')}\n"
