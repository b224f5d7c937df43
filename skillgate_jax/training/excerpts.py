"""Passages of a skill's own text, which stand in for tasks that need it."""

import re

import numpy as np

from skillgate_jax.skills.skill import Skill

_BODY_CHARS = 6000  # A body says what it is for near its top.
_LEAST_CHARS = 25
_DESCRIBED, _KEPT_WORDS = 0.4, 0.85
_CODE_BLOCK = re.compile(r"^ *(```|~~~).*?(^ *\1|\Z)", re.MULTILINE | re.DOTALL)
_MARKUP = re.compile(r"^[\s#>|+-]+(\d+\.\s)?|^\d+\.\s|\]\([^)\s]*\)|[*`\[\]|]|https?://\S+")
_SENTENCE_END = re.compile(r"(?<=[.!?;。])\s+")


def sentences(text: str) -> list[str]:
    """Those of some Markdown's prose that are long enough to say something."""
    lines = _CODE_BLOCK.sub("", text[:_BODY_CHARS]).splitlines()
    found = (part for line in lines for part in _SENTENCE_END.split(_MARKUP.sub("", line)))
    return [" ".join(part.split()) for part in found if len(part.strip()) >= _LEAST_CHARS]


def excerpt(name: str, skill: Skill, rng: np.random.Generator) -> str:
    """A sentence or two of its description or body, without its name and without a few words.

    Whole sentences of the description could be matched to the slate letter by letter.
    """
    described = sentences(skill.description) or [skill.description or name]
    source = described if rng.random() < _DESCRIBED else sentences(skill.body) or described
    first = int(rng.integers(len(source)))
    words = " ".join(source[first : first + int(rng.integers(1, 3))]).split()
    kept = [word for word in words if rng.random() < _KEPT_WORDS and word.strip(".,:/") != name]
    return " ".join(kept or words)
