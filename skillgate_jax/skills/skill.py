"""A skill, and a library of them."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path

MAX_DESCRIPTION_CHARS = 1024  # Of the Agent Skills format.


@dataclasses.dataclass(frozen=True)
class Skill:
    """The contents of one SKILL.md.

    Attributes:
        name: The name in the front matter, else the directory's. Libraries, slates and tasks
            go by the directory name, because front-matter names need not be unique.
        description: What the agent sees before it reads, on one line.
        body: The Markdown after the front matter.
        folder: Where the file is, beside any scripts and references. None for a skill in memory.
    """

    name: str
    description: str
    body: str
    folder: Path | None = dataclasses.field(default=None, compare=False)


Library = Mapping[str, Skill]
"""Skills by directory name."""
