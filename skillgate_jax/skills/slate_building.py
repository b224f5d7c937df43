"""Choosing which of a library's skills are listed for each task."""

import dataclasses
import hashlib
from collections.abc import Collection, Mapping, Sequence
from typing import Literal

import numpy as np
from jaxtyping import Bool

from skillgate_jax.errors import UserError
from skillgate_jax.skills.ranking import Ranker, highest
from skillgate_jax.skills.retrieval import listing
from skillgate_jax.skills.skill import Library
from skillgate_jax.skills.slate import Category, Slate

PAPER_SLATE_SIZE = 16
MAX_LISTED = 50_000_000  # Places on all slates together.

Size = int | Literal["all"]
Mix = tuple[int, int, int]  # Of misleading, relevant and irrelevant skills.
Written = Mapping[str, Category]  # An oracle and misleading skills that were made for one task.


def build_slates(
    library: Library,
    instructions: Sequence[str],
    right_skills: Sequence[tuple[str, ...]],
    *,
    size: Size = PAPER_SLATE_SIZE,
    mix: Mix = (1, 1, 1),
    seed: int = 0,
    exclude: Collection[str] = (),
    ranker: Ranker | None = None,
    written: Sequence[Written] | None = None,
    barred: Sequence[Collection[str]] | None = None,
) -> list[Slate]:
    """Builds one shuffled slate for each task, which does not depend on the other tasks.

    A slate has one oracle, drawn from the task's right skills. The other places are shared among
    the skills nearest to the oracle (misleading), those nearest to the instruction (relevant)
    and random ones (irrelevant). A right skill never takes one of those places. Without an oracle
    nothing is misleading, and relevant skills take its share.

    Args:
        library: The skills to choose from.
        instructions: The text of each task.
        right_skills: For each task, the directory names of its right skills, if any.
        size: The number of skills listed, if the library has that many. With "all", every right
            skill is an oracle, and skills beyond the usual sixteen are irrelevant.
        mix: The shares of misleading, relevant and irrelevant skills.
        seed: Decides the oracle among several, ties, the irrelevant skills and the order.
        exclude: Skills to keep off every slate, even where they are right.
        ranker: Decides what is near; BM25 by default. Only skills that it ranks are drawn.
        written: For each task, further skills of the library that take the first places of their
            category. Leave them out of `ranker`, so that no other task lists them.
        barred: For each task, further skills to keep off its slate.
    """
    if size != "all" and (not isinstance(size, int) or size < 2):
        raise UserError(f"slate_size={size!r}; give a number of at least 2, or 'all'.")
    places = len(library) if size == "all" else min(size, len(library))
    if places * len(instructions) > MAX_LISTED:
        raise UserError(
            f"{len(instructions):,} slates of {places:,} skills have over {MAX_LISTED:,} places. "
            "Lower --slate_size, or use fewer tasks."
        )
    if unknown := {name for right in right_skills for name in right if name not in library}:
        raise UserError(f"The right skill {min(unknown)!r} is not in the library. Add it there.")
    ranker, excluded = ranker or Ranker(library), frozenset(exclude)
    allowed = np.array([name not in excluded for name in ranker.index.names], dtype=bool)
    builder = _Builder(library, ranker, allowed, size, mix, seed)
    nothing: list[dict] = [{}] * len(instructions)
    tasks = zip(instructions, right_skills, written or nothing, barred or nothing, strict=True)
    return [builder.slate(*task) for task in tasks]


def listed_oracle(instruction: str, right: Collection[str], seed: int) -> str:
    """Which of a task's right skills its slate will have."""
    return _shuffled(right, _task_rng(seed, instruction))[0]


def misleading_places(size: Size, mix: Mix) -> int:
    """How many skills are misleading on a full slate that has an oracle."""
    return _shares(size, mix, PAPER_SLATE_SIZE if size == "all" else size, has_oracle=True)[0]


@dataclasses.dataclass(frozen=True)
class _Builder:
    library: Library
    ranker: Ranker
    allowed: Bool[np.ndarray, " skills"]
    size: Size
    mix: Mix
    seed: int

    def slate(
        self, instruction: str, right: tuple[str, ...], written: Written, barred: Collection[str]
    ) -> Slate:
        rng, index = _task_rng(self.seed, instruction), self.ranker.index
        oracles = _shuffled([name for name in right if self.allowed[index.positions[name]]], rng)
        listed = dict.fromkeys(oracles if self.size == "all" else oracles[:1], Category.ORACLE)
        listed |= written
        oracle = next((name for name in listed if listed[name] == Category.ORACLE), None)
        free, shortlisted = self.allowed.copy(), np.zeros(len(self.allowed))
        free[[index.positions[name] for name in (*right, *barred)]] = False

        def take(category: Category, chosen: np.ndarray) -> None:
            free[chosen] = False
            listed.update({index.names[position]: category for position in chosen.tolist()})

        def take_nearest(category: Category, count: int, text: str) -> None:
            chosen, shortlist = self.ranker.nearest(text, np.flatnonzero(free), count, rng)
            shortlisted[shortlist] = 1
            take(category, chosen)

        made = list(written.values()).count(Category.MISLEADING)
        misleading, relevant, irrelevant = _shares(
            self.size, self.mix, int(free.sum()) + made, has_oracle=oracle is not None, made=made
        )
        if oracle is not None:
            look = listing(oracle, self.library[oracle])
            take_nearest(Category.MISLEADING, misleading - made, look)
        take_nearest(Category.RELEVANT, relevant, instruction)
        rest = np.flatnonzero(free)  # What a reranker only just passed over is not irrelevant.
        take(Category.IRRELEVANT, rest[highest(-shortlisted[rest], irrelevant, rng)])
        return Slate.of(listed).shuffled(rng)


def _shares(size: Size, mix: Mix, available: int, *, has_oracle: bool, made: int = 0) -> Mix:
    """How many skills are misleading, relevant and irrelevant. Harder kinds get the odd places."""
    places = min((PAPER_SLATE_SIZE if size == "all" else size) - has_oracle, available)
    misleading = max(made, -(-places * mix[0] // sum(mix))) if has_oracle else 0
    relevant = max(0, places - misleading - places * mix[2] // sum(mix))
    return misleading, relevant, (available if size == "all" else places) - misleading - relevant


def _shuffled(names: Collection[str], rng: np.random.Generator) -> list[str]:
    shuffled = sorted(set(names))
    rng.shuffle(shuffled)
    return shuffled


def _task_rng(seed: int, instruction: str) -> np.random.Generator:
    digest = hashlib.sha256(f"{seed}:{instruction}".encode()).digest()
    return np.random.default_rng(int.from_bytes(digest))
