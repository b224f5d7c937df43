"""The page of results, from whichever cells have finished."""

from collections.abc import Iterator, Mapping, Sequence

from experiments.beyond.arms import CELLS, QUESTIONS
from experiments.cell_files import Result
from experiments.estimates import estimate, shown
from skillgate_jax.analysis.results import LABELS
from skillgate_jax.analysis.tables import Table

_MEASURES = ("clean_oracle", "oracle_exposure", "missed_read", "needless_read", "success")
_CHOOSERS = {
    "clean_oracle": "Trained",
    "untuned_top1": "Untouched",
    "bm25_top1": "BM25",
    "embedder_top1": "Embedder",
    "reranker_top1": "Cross-encoder",
}
_SLATES = {"after": "retrieved", "random": "random"}
_INTRODUCTION = """\
# Past the paper: results

**{done} of the {total} runs have been made.**

`python -m experiments.beyond --skills=DIR --sets=DIR` makes them and writes this page.
[Methods](methods.md#past-the-paper) defines what is compared, and `experiments/beyond/arms.py` has
each row's settings. The model is SmolLM2-135M-Instruct unless a row names another. Rates are in
percent, and brackets hold 95% intervals over tasks and seeds.
Times are rough, as other work shared the machine.

The real library has 2,037 public skills. The authors of NVIDIA/skills, SWE-Skills-Bench,
SkillsBench and SkillLearnBench labelled the tasks. The embedder is `all-MiniLM-L6-v2` and the
cross-encoder `ms-marco-MiniLM-L6-v2`. Like BM25 they see whole descriptions, and the language model
their first 120 characters. BM25 chose two thirds of the distractors on a retrieved slate.
"""


def page(results: Mapping[str, Result]) -> str:
    parts = [_INTRODUCTION.format(done=len(results), total=len(CELLS))]
    for title, arms in QUESTIONS.items():
        runs = {
            arm.label: [results[c] for c in CELLS if c in results and CELLS[c][0] is arm]
            for arm in arms.values()
        }
        waiting = [label for label, found in runs.items() if not found]
        parts += [f"## {title}\n", *(table.markdown() for table in _tables(runs) if table.rows)]
        parts += [f"Not run: {'; '.join(waiting)}.\n"] * bool(waiting)
    return "\n".join(parts)


def _tables(arms: Mapping[str, Sequence[Result]]) -> Iterator[Table]:
    header = ["", "Seeds", "Rollouts", "Minutes of RL, on cores", "Oracle alone, at the start"]
    yield Table(
        "On all held-out tasks",
        header + [LABELS[name] for name in _MEASURES],
        [[label, *_row(runs)] for label, runs in arms.items() if runs],
    )
    rows = [
        [label, slates, *(shown(estimate(unnamed, name), name) for name in _CHOOSERS)]
        for label, runs in arms.items()
        for block, slates in _SLATES.items()
        if (unnamed := [_unnamed(run[block]) for run in runs if "random" in run])
    ]
    title = "The right choice, on tasks that do not name their skill"
    yield Table(title, ["", "Slates", *_CHOOSERS.values()], rows)


def _row(runs: Sequence[Result]) -> list[str]:
    before, after = ([run[name] for run in runs if name in run] for name in ("before", "after"))
    minutes = (f"{run['seconds'] / 60:.0f} on {run['cores']}" for run in runs if run["rollouts"])
    return [
        "1 (single run)" if len(runs) == 1 else str(len(runs)),
        f"{runs[0]['rollouts']:,}",
        ", ".join(minutes) or "-",
        shown(estimate(before, "clean_oracle"), "clean_oracle"),
        *(shown(estimate(after, name), name) for name in _MEASURES),
    ]


def _unnamed(block: Result) -> Result:
    """Without a value for the tasks that name their skill."""
    named = block["tasks"]["named"]
    tasks = {
        name: [None if skip else value for value, skip in zip(values, named, strict=True)]
        for name, values in block["tasks"].items()
    }
    return block | {"tasks": tasks}
