"""The closing table of a run or an evaluation."""

from rich import box
from rich.console import Group, RenderableType
from rich.table import Table

from skillgate_jax.analysis.summary import Summary

_MEASURES = {
    "clean_oracle": "Read the oracle alone",
    "oracle_exposure": "Read the oracle",
    "misleading_exposure": "Read a misleading skill",
    "success": "Task success",
    "reads_per_trial": "Skills read in a trial",
}
_YARDSTICKS = {"untuned_top1": "the untouched model", "bm25_top1": "BM25"}
_PARTS = {"named": "Tasks that name their skill", "unnamed": "Tasks that do not name their skill"}


def results_table(summary: Summary) -> RenderableType:
    """Rates with 95% intervals, for `rich` to print."""
    parts = [(_PARTS[key], part) for key, part in summary.get("by_naming", {}).items()]
    return Group(*(_table(title, part) for title, part in [("Evaluation", summary), *parts]))


def _table(title: str, summary: Summary) -> RenderableType:
    after = summary["after"]
    blocks = {"Before RL": summary["before"], "After RL": after} if "before" in summary else {}
    blocks = blocks or {"Policy": after}
    table = Table(
        "",
        *blocks,
        title=f"{title}: {after['tasks']} tasks, {after['trials']} trials [95% interval]",
        title_justify="left",
        box=box.SIMPLE_HEAD,
        min_width=72,
    )
    for name, label in _MEASURES.items():
        if after[name] is not None:
            table.add_row(label, *(_cell(block, name) for block in blocks.values()))
    table.add_section()
    for name, label in _YARDSTICKS.items():
        table.add_row(f"Top choice of {label}", *[_cell(summary, name)] * len(blocks), style="dim")
    return Group(table, *_remarks(summary))


def _cell(block: Summary, name: str) -> str:
    if block[name] is None:
        return "-"
    low, high = block["intervals"][name]
    if name == "reads_per_trial":
        return f"{block[name]:.2f} [{low:.2f}, {high:.2f}]"
    return f"{block[name]:.1%} [{100 * low:.1f}, {100 * high:.1f}]"


def _remarks(summary: Summary) -> list[str]:
    after = summary["after"]
    rate = after["clean_oracle"]
    ahead = [
        label for name, label in _YARDSTICKS.items() if rate is not None and summary[name] > rate
    ]
    remarks = [f"The policy trails the top choice of {' and of '.join(ahead)}.\n"] if ahead else []
    if broken := sum(summary[name]["broken"] for name in ("before", "after") if name in summary):
        remarks.append(f"{broken} trials are left out, because a workspace or verifier broke.\n")
    return remarks
