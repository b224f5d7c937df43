"""What a longer horizon does to the main pair."""

from collections.abc import Iterator, Mapping, Sequence

from experiments.cell_files import Result
from experiments.estimates import estimate, ratio, shown
from experiments.reproduce.cells import SYSTEMS
from skillgate_jax.analysis.results import LABELS
from skillgate_jax.analysis.tables import Table

CHANNELS = ("sft", "selector_alone", "skillgate", "outcome_only")
_CHOICE = ("clean_oracle", "misleading_exposure", "missed_read", "success")
_STEPS = 10
Pair = tuple[Sequence[Result], Sequence[Result]]  # SkillGate's runs, and outcome-only's.


def at_equal_steps(pairs: Mapping[str, Pair]) -> Iterator[Table]:
    """Training episodes of the last steps that all runs have, if both horizons have both arms."""
    arms = [arm for pair in pairs.values() for arm in pair]
    if len(pairs) < 2 or not all(arms):
        return
    end = min(len(run["curves"]["success"]) for arm in arms for run in arm)
    steps, rows = range(max(0, end - _STEPS), end), []
    for measure in ("clean_oracle", "success"):
        gaps = []
        for preset, pair in pairs.items():
            ours, theirs = ([_by_step(run, steps) for run in arm] for arm in pair)
            gaps.append(estimate(ours, measure, theirs))
            rates = (shown(estimate(arm, measure), measure) for arm in (ours, theirs))
            rows.append([LABELS[measure], preset, *rates, shown(gaps[-1], measure, "+")])
        growth = gaps[1].minus(gaps[0]) if gaps[0] and gaps[1] else None
        rows.append([LABELS[measure], "the gap's growth", "", "", shown(growth, measure, "+")])
    yield Table(
        f"Training episodes of steps {steps[0] + 1} to {end}, in percent",
        ["Measure", "Preset", "SkillGate", "Outcome-only", "Gap"],
        rows,
        ["Intervals resample steps and seeds. Both arms draw the same tasks in a step."],
    )


def choice_and_work(preset: str, arms: Mapping[str, Sequence[Result]]) -> Iterator[Table]:
    """Held-out results that tell a wrong choice from a missed read, and from faulty work."""
    rows = [
        [
            SYSTEMS[name].label,
            str(len(arm)),
            *(shown(estimate(arm, measure), measure) for measure in _CHOICE),
            shown(ratio(arm, "success", "oracle_exposure"), "success"),
        ]
        for name, arm in arms.items()
        if arm
    ]
    header = ["System", "Seeds", *(LABELS[name] for name in _CHOICE), "Success, given the oracle"]
    notes = [
        "SFT is the others' start. The selector alone trains on episodes that end at the read, and "
        "have no score. The last column is successes over reads of the oracle, which each needs."
    ]
    if rows:
        yield Table(f"The choice and the work at {preset}, in percent", header, rows, notes)


def _by_step(run: Result, steps: range) -> Result:
    """With steps in the place of tasks."""
    curves = {name: curve[steps.start : steps.stop] for name, curve in run["curves"].items()}
    return {"task_ids": list(steps), "tasks": curves}
