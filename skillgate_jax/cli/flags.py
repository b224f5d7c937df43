"""Flags from settings: each field of a settings class is a flag of the same name."""

import argparse
import dataclasses
import json
import typing
from collections.abc import Callable, Collection
from typing import TYPE_CHECKING, Any

from skillgate_jax.errors import UserError

if TYPE_CHECKING:
    from skillgate_jax.training.run import Run


def add_settings(
    parser: argparse.ArgumentParser, settings: type, shown: Collection[str] | None
) -> None:
    """Adds a flag for each field. Help lists those in `shown`, or all if that is None."""
    fields = {field.name: field for field in dataclasses.fields(settings)}
    for name in fields if shown is None else dict.fromkeys([*shown, *fields]):
        field = fields[name]
        parser.add_argument(
            f"--{name}",
            type=_converter(field.type),
            default=argparse.SUPPRESS,
            metavar="X",
            help=field.metadata["help"] if shown is None or name in shown else argparse.SUPPRESS,
        )
    parser.add_argument("--json", action="store_true", help="Print the result alone, as JSON.")
    parser.add_argument("--helpfull", action="help", help="List every setting.")


def given_settings(arguments: argparse.Namespace, settings: type) -> dict[str, Any]:
    """The settings that were typed, and no others, so that a preset can supply the rest."""
    names = {field.name for field in dataclasses.fields(settings)}
    return {name: value for name, value in vars(arguments).items() if name in names}


def show(run: "Run", as_json: bool) -> None:
    if as_json:
        print(json.dumps(run.summary, indent=1))
        return
    import rich

    rich.print(run)
    if run.folder:
        print(f"Stored in {run.folder}")


def refuse(message: str) -> typing.NoReturn:
    """Replaces argparse's handler, which would print the whole usage before the message."""
    raise UserError(message)


def _converter(annotation: Any) -> Callable[[str], Any]:
    kinds = typing.get_args(annotation) or (annotation,)
    if int in kinds and str in kinds:
        return lambda text: int(text) if text.isdecimal() else text
    return kinds[0]
