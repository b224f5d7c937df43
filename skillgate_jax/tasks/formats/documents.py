"""Reading a task's TOML or YAML file, with errors that name the file and the key."""

import re
import tomllib
from pathlib import Path
from typing import Any

import pydantic
import yaml

from skillgate_jax.errors import UserError
from skillgate_jax.skills.files import read_text
from skillgate_jax.skills.nesting import (
    MAX_DEPTH,
    TOO_DEEP,
    YAML_LOADER,
    require_shallow,
    yaml_events,
)

MAX_DOCUMENT_BYTES = 2**20

_KEY_PART = r"""[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+"""
_DEEP_KEY = re.compile(rf"(?:\.{_KEY_PART}){{{MAX_DEPTH}}}")


class Unsupported(Exception):
    """A valid task that cannot be run as its authors meant. The message says what it needs."""


def read_as[Schema: pydantic.BaseModel](schema: type[Schema], path: Path) -> Schema:
    """The settings in a .toml or .yaml file. One error lists all that are wrong."""
    try:
        return schema.model_validate(_read(path))
    except pydantic.ValidationError as error:
        causes = (f"`{'.'.join(map(str, each['loc']))}`: {each['msg']}" for each in error.errors())
        raise UserError(f"{path}: {'; '.join(causes)}.") from None


def _read(path: Path) -> dict[str, Any]:
    text = read_text(path, MAX_DOCUMENT_BYTES)
    try:
        document = _parse_toml(text) if path.suffix == ".toml" else _parse_yaml(text)
    except RecursionError:
        raise UserError(f"{path} {TOO_DEEP}") from None
    except (ValueError, yaml.YAMLError) as error:
        cause = " ".join(str(error).split())
        raise UserError(f"{path} cannot be parsed ({cause}). Correct it.") from None
    if not isinstance(document, dict):
        raise UserError(f"{path} has no keys. Write the task's settings as `key: value`.")
    return document


def _parse_toml(text: str) -> Any:
    if _DEEP_KEY.search(text):  # tomllib's memory grows with the square of a dotted key's length.
        raise RecursionError
    require_shallow(document := tomllib.loads(text))
    return document


def _parse_yaml(text: str) -> Any:
    for _, event in yaml_events(text):
        if isinstance(event, yaml.AliasEvent):
            raise ValueError(f"the alias *{event.anchor} must be written out")
    return yaml.load(text, YAML_LOADER)
