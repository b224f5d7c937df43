"""Parsing one SKILL.md.

Authors test a skill on one agent, and most agents are lenient, so invalid front matter is common.
Each fault is repaired the way its author would expect, and reported.
"""

import enum
import re

import yaml

from skillgate_jax.errors import UserError
from skillgate_jax.skills.nesting import TOO_DEEP, yaml_events
from skillgate_jax.skills.shortening import shorten
from skillgate_jax.skills.skill import MAX_DESCRIPTION_CHARS, Skill

MAX_FRONT_MATTER_CHARS = 65_536

_FENCED = re.compile(r"\s*-{3,}[ \t]*\n(.*?)^(?:-{3,}|\.\.\.)[ \t]*$", re.DOTALL | re.MULTILINE)
# Fields that lost a fence, or follow a title or comment. They run to a fence or a blank line.
_LOOSE = re.compile(
    r"(?:(?:.*\n){0,10}?---[ \t]*\n|\s*+)"
    r"((?:name|description)[ \t]*:.*(?:\n(?!---|#).+)*)(?:\n---[ \t]*$)?",
    re.IGNORECASE | re.MULTILINE,
)
# A field's first line and the indented or blank ones that continue it.
_FIELD = re.compile(
    r"^(name|description)[ \t]*:(.*(?:\n(?:[ \t].*|$))*)", re.IGNORECASE | re.MULTILINE
)
_PROSE_LINE = re.compile(r"^\w[^:\n]*$", re.MULTILINE)
_MARKUP_LINE = re.compile(r"^(?:#{1,6} .*|[-=*_]{3,}[ \t]*|<!--.*-->)$", re.MULTILINE)
_PARAGRAPH = re.compile(r"\S.*(?:\n[ \t]*\S.*)*")


class Fault(enum.Enum):
    """What was wrong with a file that loaded all the same, what was done, and the fix."""

    FENCES = "Front matter was found outside `---` lines at the top of the file; move it there"
    YAML = "Front matter is not valid YAML and was read line by line; put values in quotes"
    DESCRIPTION = "There is no description, so the first paragraph stands in; add `description:`"


def parse_skill(text: str, directory: str) -> tuple[Skill, list[Fault]]:
    """The skill in a SKILL.md's text, and the faults that were repaired.

    Raises:
        UserError: The front matter is past a limit.
    """
    front_matter, body, faults = _separate(text)
    fields = _yaml_fields(front_matter)
    if fields is None:
        fields = _line_fields(front_matter)
        faults.append(Fault.YAML)
    name = _one_line(fields.get("name", "")) or directory
    description = _one_line(fields.get("description", ""))
    if not description:
        description = _first_paragraph(body) or name
        faults.append(Fault.DESCRIPTION)
    return Skill(name, description, body.lstrip("\n").rstrip()), faults


def _separate(text: str) -> tuple[str, str, list[Fault]]:
    """The front matter and the body."""
    fenced = _FENCED.match(text)
    match = fenced if fenced and not _holds_body(fenced[1]) else _LOOSE.match(text) or fenced
    if match is None:
        return "", text, []
    if len(match[1]) > MAX_FRONT_MATTER_CHARS:
        raise UserError(
            f"the front matter has over {MAX_FRONT_MATTER_CHARS:,} characters. "
            "Close it with `---` and move the rest to the body."
        )
    return match[1], text[match.end() :], [] if match is fenced else [Fault.FENCES]


def _holds_body(front_matter: str) -> bool:
    """Whether the closing fence is missing, and a rule in the body was taken for it."""
    fields, _, rest = front_matter.partition("\n\n")
    if "description:" not in fields or not _PROSE_LINE.search(rest):
        return False
    return _yaml_fields(front_matter[:MAX_FRONT_MATTER_CHARS]) is None


def _yaml_fields(front_matter: str) -> dict[str, str] | None:
    """The top-level fields that hold text, or None if YAML cannot give the two that we need."""
    try:
        nodes = _top_level_nodes(front_matter)
    except RecursionError:
        raise UserError(f"the front matter {TOO_DEEP}") from None
    except yaml.YAMLError, UnicodeError:  # A tag's `%` escapes can spell what is not UTF-8.
        return None
    fields = {key.lower(): text for key, text in zip(nodes[::2], nodes[1::2], strict=False) if key}
    # `description: [Draft] ...` is text to its author and a list to YAML.
    if None in (fields.get("name", ""), fields.get("description", "")):
        return None
    return {key: text for key, text in fields.items() if text is not None}


def _top_level_nodes(front_matter: str) -> list[str | None]:
    """Keys and values in turn, with None for one that is not text. `2048` stays text."""
    nodes: list[str | None] = []
    anchors: dict[str | None, str] = {}
    for depth, event in yaml_events(front_matter):
        if isinstance(event, yaml.ScalarEvent):
            anchors[event.anchor] = event.value
        if depth == 1 and isinstance(event, yaml.NodeEvent):
            is_collection = isinstance(event, yaml.CollectionStartEvent)
            nodes.append(None if is_collection else anchors.get(event.anchor))
    return nodes


def _line_fields(front_matter: str) -> dict[str, str]:
    """Name and description, each as YAML if it parses alone, else as it was typed."""
    fields: dict[str, str] = {}
    for match in _FIELD.finditer(front_matter):
        key = match[1].lower()
        fields[key] = (_yaml_fields(match[0]) or {}).get(key, match[2])
    return fields


def _first_paragraph(body: str) -> str:
    match = _PARAGRAPH.search(_MARKUP_LINE.sub("", body))
    return shorten(_one_line(match[0]), MAX_DESCRIPTION_CHARS) if match else ""


def _one_line(text: str) -> str:
    return " ".join(text.split())
