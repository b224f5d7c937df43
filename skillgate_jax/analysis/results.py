"""Summaries, comparisons and audits as tables."""

from collections.abc import Mapping, Sequence
from typing import Any

from skillgate_jax.analysis.metrics import COUNTS
from skillgate_jax.analysis.read_counts import read_tables
from skillgate_jax.analysis.summary import Summary
from skillgate_jax.analysis.tables import Table

LABELS = {
    "clean_oracle": "Read the oracle alone",
    "oracle_exposure": "Read the oracle",
    "first_read_oracle": "Read the oracle first",
    "oracle_given_read": "Oracle, given a read",
    "misleading_exposure": "Read a misleading skill",
    "missed_read": "Read nothing, though a skill applied",
    "needless_read": "Read a skill, though none applied",
    "any_read": "Read any skill",
    "success": "Task success",
    "pass_at_k": "Passed in some trial",
    "grader_mean": "Mean score",
    "reads_per_trial": "Skills read in a trial",
    "turns": "Turns",
    "input_tokens": "Input tokens",
    "output_tokens": "Output tokens",
}
_HEADLINE = (
    *("clean_oracle", "oracle_exposure", "misleading_exposure", "missed_read", "needless_read"),
    *("success", "reads_per_trial"),
)
_YARDSTICKS = {"untuned_top1": "the untouched model", "bm25_top1": "BM25"}
_NAMING = {"named": "Tasks that name their skill", "unnamed": "Tasks that do not name their skill"}
# Each statistic's label, the factor that it is shown at, and its decimals.
AUDITED = {
    "share": ("Share (%)", 100, 2),
    "call_share": ("Call share (%)", 100, 1),
    "sign": ("Sign (%)", 100, 1),
    "token_sign": ("Token sign (%)", 100, 1),
    "snr": ("SNR", 1, 2),
    "value": ("Value (points)", 100, 1),
    "named_earlier": ("Named earlier (%)", 100, 1),
}


def summary_tables(summary: Summary) -> list[Table]:
    """A run's headline rates before and after, or all of an evaluation's; then each part's."""
    parts = [(_NAMING[key], part) for key, part in summary.get("by_naming", {}).items()]
    parts += [
        (name or "No benchmark", part) for name, part in summary.get("by_benchmark", {}).items()
    ]
    whole = _summary_table(
        "Evaluation", summary, _HEADLINE if "before" in summary else list(LABELS)
    )
    return [whole, *(_summary_table(title, part, _HEADLINE) for title, part in parts)]


def _summary_table(title: str, summary: Summary, measures: Sequence[str]) -> Table:
    names = {
        "before": "Before RL",
        "after": "After RL" if "before" in summary else "Sampled",
        "greedy": "Greedy",
    }
    blocks, after = (
        {label: summary[key] for key, label in names.items() if key in summary},
        summary["after"],
    )
    yardsticks = {
        name: label for name, label in _YARDSTICKS.items() if summary.get(name) is not None
    }
    rows = [
        [LABELS[n], *(_cell(b, n) for b in blocks.values())]
        for n in measures
        if after.get(n) is not None
    ]
    rows += [
        [f"Top choice of {label}", *[_cell(summary, n)] * len(blocks)]
        for n, label in yardsticks.items()
    ]
    notes = []
    if ahead := [
        label for n, label in yardsticks.items() if summary[n] > (after["clean_oracle"] or 0)
    ]:
        notes.append(f"The policy trails the top choice of {' and of '.join(ahead)}.")
    if broken := sum(block["broken"] for block in blocks.values()):
        notes.append(
            f"{broken} trials are in no rate, because a workspace, verifier or endpoint broke."
        )
    if (selector := summary.get("selector")) and selector["top1"] is not None:
        notes.append(
            f"--system={summary['system']} put an oracle first for {selector['top1']:.1%} of the "
            f"tasks, and picked nothing for {selector['no_pick']}."
        )
    if bodies := summary.get("body_tokens"):
        notes.append(
            f"A trial read {bodies['on_demand']:,.0f} tokens of skill bodies; preloading one skill "
            f"would take {bodies['preload_1']:,.0f}, and 16 would take {bodies['preload_16']:,.0f}."
        )
    title = f"{title}: {after['tasks']} tasks, {after['trials']} trials [95% interval]"
    return Table(title, ["", *blocks], rows, notes)


def comparison_tables(comparisons: Sequence[Mapping[str, Any]]) -> list[Table]:
    tables = []
    for each in comparisons:
        notes = [f"Also differs: {'; '.join(each['differs'])}."] if each["differs"] else []
        if any(each["broken"]):
            notes.append("Broken trials, which are in no rate: {} and {}.".format(*each["broken"]))
        if min(each["seeds"]) == 1:
            notes.append(
                "With one seed in an arm, the intervals leave out its variance over seeds."
            )
        title = "{other} ({1}) against {baseline} ({0})".format(
            *(f"{n} seed{'s' * (n > 1)}" for n in each["seeds"]), **each
        )
        tables.append(_comparison_table(title, each["measures"], notes))
        tables += [
            _comparison_table(name, part) for name, part in each.get("by_benchmark", {}).items()
        ]
    return tables


def _comparison_table(title: str, measures: Mapping[str, Any], notes: Sequence[str] = ()) -> Table:
    rows = []
    for name in filter(measures.__contains__, LABELS):
        found, (scale, digits) = measures[name], (1, 2) if name in COUNTS else (100, 1)
        means = (f"{scale * found[arm]:.{digits}f}" for arm in ("baseline", "other"))
        difference = _estimate(found["difference"], found["interval"], scale, f"+.{digits}f")
        rows.append(
            [
                LABELS[name] + ("" if name in COUNTS else " (%)"),
                str(found["tasks"]),
                *means,
                difference,
            ]
        )
    return Table(title, ["", "Tasks", "Baseline", "Other", "Difference [95%]"], rows, notes)


def audit_tables(audit: Mapping[str, Any]) -> list[Table]:
    """The paper's four statistics by length, and their variants."""
    blocks = [(bin_label(block), block) for block in audit["bins"]] + [("All", audit["all"])]

    def table(title: str, names: Sequence[str], notes: Sequence[str] = ()) -> Table:
        header = [audit["unit"].capitalize(), "Episodes", *(AUDITED[name][0] for name in names)]
        rows = [[label, *audit_cells(block, names)] for label, block in blocks]
        return Table(title, header, rows, notes)

    return [
        *read_tables(audit["reads"]),
        table(
            "Audit, by the length of what the agent wrote [95% interval]",
            ["share", "sign", "snr", "value"],
        ),
        table("Variants", ["call_share", "token_sign", "named_earlier"], audit["missing"]),
    ]


def audit_cells(block: Mapping[str, Any], names: Sequence[str]) -> list[str]:
    """How many episodes a block of the audit has, and these of its statistics."""

    def cell(name: str) -> str:
        found, (_, scale, digits) = block[name], AUDITED[name]
        return _estimate(found["value"], found["interval"], scale, f".{digits}f") if found else "-"

    return [f"{block['trajectories']:,}", *map(cell, names)]


def bin_label(block: Mapping[str, Any]) -> str:
    return f"> {block['above']:,}" if block["up_to"] is None else f"≤ {block['up_to']:,}"


def _cell(block: Summary, name: str) -> str:
    if block[name] is None:
        return "-"
    interval = block["intervals"][name]
    if name in COUNTS:
        return _estimate(block[name], interval, 1, ".0f" if name.endswith("tokens") else ".2f")
    return _estimate(block[name], interval, 100, ".1f", "%")


def _estimate(
    value: float, interval: Sequence[float] | None, scale: int, form: str, unit: str = ""
) -> str:
    bounds = ", ".join(f"{scale * bound:{form}}" for bound in interval or ())
    return f"{scale * value:{form}}{unit}" + (f" [{bounds}]" if interval else "")
