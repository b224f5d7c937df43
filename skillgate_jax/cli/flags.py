"""Flags that commands share. Each field of a settings class is a flag of the same name."""

import argparse
import dataclasses
import typing
from collections.abc import Callable, Collection
from typing import Any

from skillgate_jax.cli.output import FORMS
from skillgate_jax.errors import nearest

_SWITCHES = {"true": True, "on": True, "1": True, "false": False, "off": False, "0": False}
_NUMBERS = {int: "N", float: "X"}


def add_settings(
    parser: argparse.ArgumentParser, settings: type, shown: Collection[str] | None
) -> None:
    """Adds a flag for each field. Help lists those in `shown`, or with None all, by topic."""
    fields = {field.name: field for field in dataclasses.fields(settings)}
    for name in shown or ():
        _add_setting(parser, fields.pop(name), listed=True)
    for owner in reversed(settings.__mro__):
        own = [name for name in getattr(owner, "__dataclass_fields__", ()) if name in fields]
        topic = parser if shown else parser.add_argument_group((owner.__doc__ or "").rstrip("."))
        for name in own:
            _add_setting(topic, fields.pop(name), listed=not shown)
    parser.add_argument("--helpfull", action="help", help="List every setting.")


def given_settings(arguments: argparse.Namespace, settings: type) -> dict[str, Any]:
    """The settings that were typed, and no others, so that a preset can supply the rest."""
    names = {field.name for field in dataclasses.fields(settings)}
    return {name: value for name, value in vars(arguments).items() if name in names}


def one_of(choices: Collection[str]) -> dict[str, Any]:
    """Keywords of `add_argument` for a choice that suggests the nearest when it is mistyped."""

    def checked(text: str) -> str:
        if text not in choices:
            fix = f"choose one of {', '.join(choices)}.{nearest(text, choices)}"
            raise argparse.ArgumentTypeError(f"{text!r}; {fix}")
        return text

    return {"type": checked, "metavar": "|".join(choices)}


def add_log_flags(parser: argparse.ArgumentParser) -> None:
    """What another tool's logs may lack."""
    parser.add_argument("--tasks", metavar="FILE", help="A task file with the logs' right skills.")
    parser.add_argument(
        "--skills", metavar="DIR", help="The library, to resolve names in the logs."
    )
    parser.add_argument("--tokenizer", metavar="MODEL", help="Counts the logs' tokens.")


def log_options(arguments: argparse.Namespace) -> dict[str, Any]:
    return {name: getattr(arguments, name) for name in ("tasks", "skills", "tokenizer")}


def add_format_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--format", dest="form", help="Of the result. [table]", **one_of(FORMS))


def _add_setting(
    parser: argparse._ActionsContainer, field: dataclasses.Field, listed: bool
) -> None:
    kinds = typing.get_args(field.type) or (field.type,)
    number = [letter for kind, letter in _NUMBERS.items() if kind in kinds]
    values = "|".join([*number, *field.metadata["choices"]]) or field.name.split("_")[-1].upper()
    switch = {"nargs": "?", "const": True, "metavar": "on|off"}
    options: dict[str, Any] = switch if bool in kinds else {"metavar": values}
    parser.add_argument(
        f"--{field.name}",
        type=_converter(kinds),
        default=argparse.SUPPRESS,
        help=field.metadata["help"].replace("%", "%%") if listed else argparse.SUPPRESS,
        **options,
    )


def _converter(kinds: tuple[Any, ...]) -> Callable[[str], Any]:
    if bool in kinds:
        return _switch
    if int in kinds and str in kinds:
        return lambda text: int(text) if text.isdecimal() else text
    return kinds[0]


def _switch(text: str) -> bool:
    if text.lower() not in _SWITCHES:
        raise argparse.ArgumentTypeError(f"{text!r}; give on or off, or the flag alone.")
    return _SWITCHES[text.lower()]
