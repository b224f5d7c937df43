"""A setting: a field with its help, its limits and a default that may depend on the data."""

import dataclasses
import math
import os
from collections.abc import Collection
from typing import Any, Self

from skillgate_jax.errors import UserError, nearest

_CASES = {
    "practises": "--method=practice",
    "has_lessons": "--method=abstain or practice",
    "executable": "executable tasks",
    "tasks": "--tasks",
    "endpoint": "--endpoint",
    "thinks": "--thinking=on",
}


def setting(
    default: Any,
    help: str,
    *,
    least: float | None = None,
    above: float | None = None,
    most: float | None = None,
    choices: Collection[str] = (),
    **when_given: Any,
) -> Any:
    """A field with its help and limits.

    `tasks=5` makes 5 its default when `tasks` is given. Of several such cases, the first wins.
    """
    shown = [default, *(f"{value} with {_CASES[name]}" for name, value in when_given.items())]
    help += "" if default is None else f" [{'; '.join(map(str, shown))}]"
    limits = {"least": least, "above": above, "most": most, "choices": choices}
    metadata = {"help": help, "default": default, "when_given": when_given, **limits}
    return dataclasses.field(default=None if when_given else default, metadata=metadata)


def _check(field: dataclasses.Field, value: Any) -> None:
    least, above, most, choices = map(field.metadata.get, ("least", "above", "most", "choices"))
    if value is None:
        return
    if choices and value in choices:
        return
    fix = None
    if least is None and above is None:
        fix = choices and f"choose one of {', '.join(choices)}.{nearest(str(value), choices)}"
    elif not isinstance(value, int | float) or not math.isfinite(value):
        fix = f"give a number{''.join(f' or {choice!r}' for choice in choices or ())}."
    elif isinstance(least, int) and not isinstance(value, int):
        fix = "give a whole number."
    elif least is not None and value < least:
        fix = f"it must be at least {least}."
    elif above is not None and value <= above:
        fix = f"it must be above {above}."
    elif most is not None and value > most:
        fix = f"it must be at most {most}."
    if fix:
        raise UserError(f"{field.name}={value!r}; {fix}")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if isinstance(value, os.PathLike):
                value = os.fspath(value)
            if value is None:
                special = field.metadata["when_given"].items()
                applying = (each for name, each in special if getattr(self, name, None))
                value = next(applying, field.metadata["default"])
            object.__setattr__(self, field.name, value)
            _check(field, value)

    def replace(self, **changes: Any) -> Self:
        """A copy with some settings changed."""
        return dataclasses.replace(self, **changes)
