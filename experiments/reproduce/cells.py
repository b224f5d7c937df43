"""What the sweep runs, and in which order."""

from collections.abc import Mapping
from typing import Any, NamedTuple

SEEDS = (0, 1, 2)
RATE_FACTORS = (1 / 3, 1)  # Of the preset's own rate.
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
_SELECTOR_ALONE = "experiments.reproduce.ablations:selector_alone"


class System(NamedTuple):
    """A row of the tables.

    Attributes:
        label: Its name there.
        method: What is trained; None for the untouched model.
        rate_of: The system whose tuned rate it takes.
        evaluation: Settings of `skillgate eval`, for a system that is evaluated apart.
    """

    label: str
    method: str | None
    rate_of: str | None = None
    evaluation: Mapping[str, Any] | None = None


SYSTEMS = {
    "untuned": System("Untuned model", None, evaluation={}),
    "sft": System("SFT", "sft"),
    "selection_bc": System("Selection BC", "selection_bc", "selection_bc"),
    "selskill_dpo": System("SelSkill-DPO", "selskill_dpo", "selskill_dpo"),
    "skill_free": System("Skill-free RL", "skill_free", "outcome_only"),
    "outcome_only": System("Outcome-only", "outcome_only", "outcome_only"),
    "skill1": System("Skill1 (reconstructed)", "skill1", "skillgate"),
    "task_mask_only": System("Task-mask only", "task_mask_only", "skillgate"),
    "group_regret": System("Group-level regret", "group_regret", "outcome_only"),
    "trajectory_bonus": System("Trajectory bonus", "trajectory_bonus", "outcome_only"),
    "action_credit": System("Action credit", "action_credit", "skillgate"),
    "skillgate": System("SkillGate", "skillgate", "skillgate"),
    "selector_alone": System("SkillGate's selector alone", _SELECTOR_ALONE, "skillgate"),
    "read_one": System('SFT, "read only one"', "sft", None, {"system": "read_one"}),
    "router": System("SFT, with itself as router", "sft", None, {"system": "router"}),
    "reranker": System("SFT, reranker", "sft", None, {"system": "reranker", "reranker": RERANKER}),
    "bm25": System("SFT, BM25", "sft", None, {"system": "bm25"}),
    **{
        f"preload_{k}": System(
            f"SFT, {k} preloaded", "sft", None, {"system": "preload", "preload_skills": k}
        )
        for k in (1, 2, 4, 8, 16)
    },
    "no_skills": System("SFT, no skills", "sft", None, {"system": "no_skills"}),
    "oracle_only": System("SFT, oracle only", "sft", None, {"system": "oracle_only"}),
    "skillgate_oracle_only": System(
        "SkillGate, oracle only", "skillgate", "skillgate", {"system": "oracle_only"}
    ),
}
_MAIN = ("skillgate", "outcome_only")
_REPEATED = ("action_credit", "trajectory_bonus", "selection_bc")


class Cell(NamedTuple):
    """One run. With `grid`, an index of `RATE_FACTORS`, it is judged on validation tasks."""

    preset: str
    system: str
    seed: int = 0
    grid: int | None = None

    @property
    def name(self) -> str:
        kind = f"seed{self.seed}" if self.grid is None else f"tune{self.grid}"
        return f"{self.preset}-{self.system}-{kind}"


def horizons(preset: str) -> tuple[str, ...]:
    """The presets that a sweep covers. At the second, only the main pair and its controls run."""
    return ("demo", "long") if preset == "demo" else (preset,)


def tuning(preset: str, system: str) -> list[Cell]:
    """The cells that choose a system's learning rate."""
    tuned = SYSTEMS[system].rate_of
    return [Cell(preset, tuned, grid=n) for n in range(len(RATE_FACTORS))] if tuned else []


def plan(preset: str) -> list[Cell]:
    """Every cell, the most informative first, and each after the cells that tune it."""
    longest_first = horizons(preset)[::-1]
    tests = [
        *(Cell(each, system) for each in longest_first for system in (*_MAIN, "sft")),
        Cell(preset, "skillgate_oracle_only"),  # While that run's weights are at hand.
        Cell(longest_first[0], "selector_alone"),
        *(Cell(each, name, seed) for each in longest_first for seed in SEEDS for name in _MAIN),
        *(Cell(preset, system) for system in (*_REPEATED, "oracle_only")),
        *(Cell(preset, system) for system in SYSTEMS if system != "selector_alone"),
        *(Cell(preset, system, seed) for seed in SEEDS for system in _REPEATED),
    ]
    return list(dict.fromkeys(c for test in tests for c in (*tuning(preset, test.system), test)))
