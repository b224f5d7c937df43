"""The skills that are listed for one task."""

import dataclasses
import enum
import functools
from collections import Counter
from collections.abc import Mapping

import numpy as np


class Category(enum.StrEnum):
    """What a skill is to a task."""

    ORACLE = "oracle"  # Right for the task.
    MISLEADING = "misleading"  # Looks like the oracle, and is wrong.
    RELEVANT = "relevant"  # On the task's topic.
    IRRELEVANT = "irrelevant"
    UNADVERTISED = "unadvertised"  # Not on the slate.


@dataclasses.dataclass(frozen=True)
class Slate:
    """Directory names in the order they are listed, and the category of each."""

    names: tuple[str, ...]
    categories: tuple[Category, ...]

    def __post_init__(self) -> None:
        if len(self.names) != len(self.categories):
            raise ValueError(
                f"A slate has {len(self.names)} names and {len(self.categories)} categories; "
                "give one category for each name."
            )
        if len(set(self.names)) < len(self.names):
            [(name, count)] = Counter(self.names).most_common(1)
            raise ValueError(f"A slate lists {name!r} {count} times; list each skill once.")
        if Category.UNADVERTISED in self.categories:
            raise ValueError("A listed skill cannot be unadvertised; give it another category.")

    @classmethod
    def of(cls, listed: Mapping[str, Category]) -> Slate:
        """The slate that lists these skills in this order."""
        return cls(tuple(listed), tuple(listed.values()))

    @functools.cached_property
    def oracles(self) -> tuple[str, ...]:
        """The listed skills that are right for the task."""
        listed = zip(self.names, self.categories, strict=True)
        return tuple(name for name, category in listed if category == Category.ORACLE)

    def category(self, name: str | None) -> Category:
        """The category of a skill that was read. None stands for a wildcard read."""
        if name not in self.names:
            return Category.UNADVERTISED
        return self.categories[self.names.index(name)]

    def fits_none(self, graded: bool) -> bool:
        """Whether it is known that no listed skill applies.

        A graded task without an oracle may merely be unlabelled, unless its slate has labels.
        """
        labelled = not graded or Category.MISLEADING in self.categories
        return bool(self.names) and not self.oracles and labelled

    def shuffled(self, rng: np.random.Generator) -> Slate:
        """The same skills in a random order, so that position says nothing."""
        order = rng.permutation(len(self.names)).tolist()
        return Slate(tuple(self.names[i] for i in order), tuple(self.categories[i] for i in order))
