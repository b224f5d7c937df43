"""One limit on how deeply a user's YAML, TOML or JSON may nest."""

from collections.abc import Iterator
from typing import Any

import yaml

MAX_DEPTH = 64
TOO_DEEP = f"nests too deeply: the limit is {MAX_DEPTH} levels. Flatten it."

YAML_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


def yaml_events(text: str) -> Iterator[tuple[int, yaml.Event]]:
    """The parser's events, each with the number of collections that are open before it.

    They come without recursion and build no objects, so tags run nothing and aliases cannot
    multiply. Past the limit this raises `RecursionError`, as the other formats' parsers do.
    """
    depth = 0
    for event in yaml.parse(text, YAML_LOADER):
        yield depth, event
        depth += isinstance(event, yaml.CollectionStartEvent)
        depth -= isinstance(event, yaml.CollectionEndEvent)
        if depth > MAX_DEPTH:
            raise RecursionError


def require_shallow(value: Any, levels: int = MAX_DEPTH) -> None:
    """Raises `RecursionError` if lists and dicts nest past the limit."""
    level = [value]
    for _ in range(levels + 1):
        nested = [each for each in level if isinstance(each, dict | list)]
        if not nested:
            return
        level = [x for each in nested for x in (each.values() if isinstance(each, dict) else each)]
    raise RecursionError
