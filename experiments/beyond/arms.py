"""What is run for each question."""

from collections.abc import Mapping
from typing import Any, NamedTuple

_360M = "HuggingFaceTB/SmolLM2-360M-Instruct"
_CREDIT_ALONE = {
    "method": "abstain",
    "no_oracle": 0.3,
    "practice_lessons": 0,
    "groups_per_step": 2,
    "group_size": 8,
    "learning_rate": 2e-4,
}


class Arm(NamedTuple):
    """A row of a table.

    Attributes:
        task_set: The name of a file of real tasks; None for the built-in benchmark.
        skill_count: Keeps only so many skills of the library, with their tasks.
        negatives: The name of a file of tasks that rule out the skills in their `not` field.
        swept: A system whose runs at `demo` are taken from the paper's comparison.
        supervised: Its method makes no rollouts, and gets the prompts that RL would draw.
    """

    label: str
    settings: Mapping[str, Any]
    seeds: int = 1
    preset: str = "demo"
    task_set: str | None = None
    skill_count: int | None = None
    negatives: str | None = None
    swept: str | None = None
    supervised: bool = False


def _real(label: str, task_set: str = "nvidia", seeds: int = 1, **settings: Any) -> Arm:
    return Arm(label, settings, seeds, task_set=task_set)


# By the title of their table.
QUESTIONS: dict[str, dict[str, Arm]] = {
    "Real libraries": {
        "nvidia": _real("nvidia", seeds=3),
        "small": _real("nvidia, 50 skills")._replace(skill_count=50),
        "nvidia-by-skill": _real("nvidia, split by skill", split="skill", steps=60),
        "nvidia-360m": _real("nvidia, 360M", model=_360M, steps=60),
        **{name: _real(name, name, steps=30) for name in ("swe", "skillsbench", "skilllearnbench")},
    },
    "Learning faster, at `hard`": {
        "hard-exact": Arm("exact", {"method": "exact"}, 3, "hard"),
        "hard-skillgate": Arm("skillgate", {}, 3, "hard"),
        "hard-bc": Arm(
            "selection_bc, on the prompts of exact",
            {"method": "selection_bc", "steps": 70, "supervised_rate": 2e-4},
            preset="hard",
            supervised=True,
        ),
    },
    "Abstention": {
        "none-abstain": Arm("abstain", {"method": "abstain", "no_oracle": 0.3}, 3),
        "none-credit": Arm("abstain's credit, without lessons", _CREDIT_ALONE),
        "none-exact": Arm("exact", {"method": "exact", "no_oracle": 0.3}),
        "negatives": _real(
            "abstain, on nvidia and its negatives",
            method="abstain",
            slate_mix="0:0:1",
            steps=50,
        )._replace(negatives="nvidia_negatives"),
    },
    "No labels": {
        "unlabelled": Arm("label_free", {"method": "label_free"}, 3),
        "labelled": Arm("skillgate", {}, 3, swept="skillgate"),
        "outcomes": Arm("outcome_only", {}, 3, swept="outcome_only"),
    },
}
ARMS = {name: arm for arms in QUESTIONS.values() for name, arm in arms.items()}
# Every arm's first seed comes before any second one.
CELLS = {
    f"{name}-seed{seed}": (arm, seed)
    for seed in range(3)
    for name, arm in ARMS.items()
    if seed < arm.seeds
}
