"""Lexical nearness between texts and skills, by BM25."""

import logging
import re
import unicodedata
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float
lazy import bm25s  # It starts JAX's backend, which must wait until devices are configured.

from skillgate_jax.skills.skill import Library, Skill
from skillgate_jax.skills.slate import Category, Slate

_ACCENTS = re.compile("[\u0300-\u036f]")
# Thai, Lao, kana and Han have no spaces between words; Korean joins particles to them.
_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
_INDIC = "\u0900-\u0963\u0966-\u0dff"  # Their vowel signs are not letters to `re`.
_RUNS = re.compile(rf"([{_UNSPACED}]+)|((?:[^\W_{_UNSPACED}]|[{_INDIC}])+)")
_ASCII_WORDS = re.compile("[a-z0-9]+")


def terms(text: str) -> list[str]:
    """Words without case or accents; pairs of characters in scripts that have no spaces."""
    if text.isascii():
        return _ASCII_WORDS.findall(text.lower())
    plain = _ACCENTS.sub("", unicodedata.normalize("NFKD", text).casefold())
    found = []
    for unspaced, word in _RUNS.findall(unicodedata.normalize("NFC", plain)):
        if len(unspaced) > 1:
            found += [unspaced[i : i + 2] for i in range(len(unspaced) - 1)]
        else:
            found.append(word or unspaced)
    return found


def listing(name: str, skill: Skill) -> str:
    """What an agent sees of a skill before it reads: the directory name and the description."""
    return f"{name} {skill.description}"


class SkillIndex:
    """BM25 over the listing of each skill.

    Attributes:
        names: The library's directory names, sorted. Scores come in this order.
        positions: Where each name stands in `names`.
    """

    def __init__(self, library: Library) -> None:
        self.names = sorted(library)
        self.positions = {name: position for position, name in enumerate(self.names)}
        stopwords = frozenset(bm25s.stopwords.STOPWORDS_EN)
        logging.getLogger("bm25s").setLevel(logging.WARNING)  # Its first use sets DEBUG.
        listings = (listing(name, library[name]) for name in self.names)
        documents = [[term for term in terms(text) if term not in stopwords] for text in listings]
        self._vocabulary = frozenset().union(*documents)
        self._bm25 = bm25s.BM25()
        if self._vocabulary:
            self._bm25.index(documents, show_progress=False)

    def near_text(self, text: str) -> Float[np.ndarray, " skills"]:
        """Each skill's score for a text; zero where they share no term."""
        known = [term for term in terms(text) if term in self._vocabulary]
        return self._bm25.get_scores(known) if known else np.zeros(len(self.names), np.float32)


def bm25_top1(
    library: Library, instructions: Sequence[str], slates: Sequence[Slate]
) -> list[float]:
    """For each task, the chance that BM25 ranks an oracle first on its slate.

    Skills that tie for first share the chance evenly. A slate without an oracle scores zero.
    """
    index = SkillIndex(library)
    return [_top1(index, text, slate) for text, slate in zip(instructions, slates, strict=True)]


def _top1(index: SkillIndex, instruction: str, slate: Slate) -> float:
    if not slate.oracles:
        return 0.0
    scores = index.near_text(instruction)[[index.positions[name] for name in slate.names]]
    is_oracle = np.array([category == Category.ORACLE for category in slate.categories])
    return float(is_oracle[scores == scores.max()].mean())
