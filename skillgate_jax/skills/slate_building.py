"""Choosing which of a library's skills are listed for each task."""

import hashlib
from collections.abc import Collection, Sequence
from typing import Literal

import numpy as np
from jaxtyping import Bool, Float, Int

from skillgate_jax.errors import UserError
from skillgate_jax.skills.retrieval import SkillIndex
from skillgate_jax.skills.skill import Library
from skillgate_jax.skills.slate import Category, Slate

PAPER_SLATE_SIZE = 16


def build_slates(
    library: Library,
    instructions: Sequence[str],
    right_skills: Sequence[tuple[str, ...]],
    *,
    size: int | Literal["all"] = PAPER_SLATE_SIZE,
    seed: int = 0,
    exclude: Collection[str] = (),
) -> list[Slate]:
    """Builds one shuffled slate for each task, which does not depend on the other tasks.

    A slate has one oracle, drawn from the task's right skills. The other places go in equal shares
    to the skills nearest to the oracle (misleading), those nearest to the instruction (relevant)
    and random ones (irrelevant). A right skill never takes one of those places. Without an oracle
    nothing is misleading, and relevant skills take its share.

    Args:
        library: The skills to choose from.
        instructions: The text of each task.
        right_skills: For each task, the directory names of its right skills, if any.
        size: The number of skills listed, if the library has that many. With "all", every right
            skill is an oracle, and skills beyond the usual sixteen are irrelevant.
        seed: Decides the oracle among several, ties, the irrelevant skills and the order.
        exclude: Skills to keep off every slate, even where they are right.
    """
    if size != "all" and (not isinstance(size, int) or size < 2):
        raise UserError(f"slate_size={size!r}; give a number of at least 2, or 'all'.")
    if unknown := {name for right in right_skills for name in right if name not in library}:
        raise UserError(f"The right skill {min(unknown)!r} is not in the library. Add it there.")
    index = SkillIndex(library)
    excluded = frozenset(exclude)
    allowed = np.array([name not in excluded for name in index.names], dtype=bool)
    return [
        _build_slate(index, allowed, instruction, right, size, _task_rng(seed, instruction))
        for instruction, right in zip(instructions, right_skills, strict=True)
    ]


def _build_slate(
    index: SkillIndex,
    allowed: Bool[np.ndarray, " skills"],
    instruction: str,
    right: tuple[str, ...],
    size: int | Literal["all"],
    rng: np.random.Generator,
) -> Slate:
    oracles = [name for name in sorted(set(right)) if allowed[index.positions[name]]]
    rng.shuffle(oracles)
    listed = dict.fromkeys(oracles if size == "all" else oracles[:1], Category.ORACLE)
    free = allowed.copy()
    free[[index.positions[name] for name in right]] = False

    def take(category: Category, count: int, scores: Float[np.ndarray, " skills"]) -> None:
        candidates = np.flatnonzero(free)
        chosen = candidates[_highest(scores[candidates], count, rng)]
        free[chosen] = False
        listed.update({index.names[position]: category for position in chosen.tolist()})

    misleading, relevant, irrelevant = _shares(size, int(free.sum()), has_oracle=bool(oracles))
    if oracles:
        take(Category.MISLEADING, misleading, index.near_skill(oracles[0]))
    take(Category.RELEVANT, relevant, index.near_text(instruction))
    take(Category.IRRELEVANT, irrelevant, np.zeros(len(free)))
    return Slate(tuple(listed), tuple(listed.values())).shuffled(rng)


def _shares(
    size: int | Literal["all"], available: int, *, has_oracle: bool
) -> tuple[int, int, int]:
    """How many skills are misleading, relevant and irrelevant. Harder kinds get the odd places."""
    places = min((PAPER_SLATE_SIZE if size == "all" else size) - has_oracle, available)
    misleading = (places + 2) // 3 if has_oracle else 0
    relevant = places - misleading - places // 3
    return misleading, relevant, (available if size == "all" else places) - misleading - relevant


def _highest(
    scores: Float[np.ndarray, " candidates"], count: int, rng: np.random.Generator
) -> Int[np.ndarray, " count"]:
    """Positions of the highest scores. Ties are drawn, or early names would be on every slate."""
    if count == 0:
        return np.empty(0, dtype=int)
    threshold = np.partition(scores, -count)[-count]
    above, tied = np.flatnonzero(scores > threshold), np.flatnonzero(scores == threshold)
    return np.concatenate([above, rng.choice(tied, count - len(above), replace=False)])


def _task_rng(seed: int, instruction: str) -> np.random.Generator:
    digest = hashlib.sha256(f"{seed}:{instruction}".encode()).digest()
    return np.random.default_rng(int.from_bytes(digest))
