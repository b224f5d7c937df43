"""The page of results, from whichever cells have finished."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from experiments.cell_files import Result
from experiments.estimates import Estimate, estimate, shown
from experiments.reproduce import published
from experiments.reproduce.cells import SYSTEMS, horizons, plan, tuning
from experiments.reproduce.horizons import CHANNELS, at_equal_steps, choice_and_work
from experiments.reproduce.sweep import chosen_rate
from skillgate_jax.analysis import plots
from skillgate_jax.analysis.metrics import COUNTS
from skillgate_jax.analysis.results import AUDITED, LABELS, audit_cells
from skillgate_jax.analysis.tables import Table

Results = Mapping[str, Result]
_NOT_RUN = "not run"
_COSTS = (
    "missed_read",
    "needless_read",
    "reads_per_trial",
    "turns",
    "input_tokens",
    "output_tokens",
)
_AUDITED = ("share", "sign", "snr", "value", "call_share", "token_sign")
_CURVES = {
    "main": ("skillgate", "outcome_only", "action_credit", "trajectory_bonus"),
    "others": ("task_mask_only", "group_regret", "skill1", "skill_free"),
}
_INTRODUCTION = """\
# The paper's comparison

{status}

`python -m experiments.reproduce --preset={preset}` runs the cells and writes this page. Its arms
share their start, slates and held-out tasks, and the RL arms their number of generated rollouts.
Brackets hold 95% intervals over tasks and seeds; with three seeds they understate the variance
between seeds, and with one they leave it out. The paper's figures are for Qwen3.5-9B on its own
tasks, from one run of 280 trials (Skill1: 385). Compare their order with ours, and not their size.
"""


def write_page(results: Results, preset: str, page: Path) -> None:
    """Writes the page, and its figures in a folder of the same name."""
    total = len(plan(preset))
    status = f"{len(results)} of its {total} cells have been run."
    if not results:
        status = f"**It has not been run:** none of its {total} cells has a result yet."
    page.parent.mkdir(parents=True, exist_ok=True)
    main_pairs = {
        each: (_arm(results, each, "skillgate"), _arm(results, each, "outcome_only"))
        for each in horizons(preset)
    }
    channels = [
        table
        for each in horizons(preset)[1:]
        for table in choice_and_work(each, {name: _arm(results, each, name) for name in CHANNELS})
    ]
    sections = {
        "Claims": [_claims(results, preset).markdown()],
        "The horizon": [t.markdown() for t in (*at_equal_steps(main_pairs), *channels)],
        "Systems": [table.markdown() for table in _systems(results, preset)],
        "Learning curves": list(_curves(results, preset, page)),
        "Audit of outcome-only": list(_audits(results, preset, page)),
        "Learning rates": [table.markdown() for table in _rates(results, preset)],
    }
    parts = [_INTRODUCTION.format(status=status, preset=preset)]
    parts += [text for title, body in sections.items() if body for text in (f"## {title}\n", *body)]
    page.write_text("\n".join(parts), encoding="utf-8")


def _arm(results: Results, preset: str, system: str) -> list[Result]:
    wanted = (preset, system, None)
    return [r for r in results.values() if (r["preset"], r["system"], r["grid"]) == wanted]


def _gap(results: Results, preset: str, claim: published.Claim) -> Estimate | None:
    higher, lower = (_arm(results, preset, system) for system in claim[:2])
    return estimate(higher, claim.measure, lower) if lower else None


def _paper(system: str, measure: str) -> float | None:
    return dict(zip(published.MEASURES, published.FIGURES.get(system, ()), strict=False)).get(
        measure
    )


def _claims(results: Results, preset: str) -> Table:
    def row(claim: published.Claim, where: str, paper: str, gap: Estimate | None) -> list[str]:
        names = f"{SYSTEMS[claim.higher].label} above {SYSTEMS[claim.lower].label}"
        ours = [shown(gap, claim.measure, "+"), gap.verdict if gap else _NOT_RUN]
        return [names, LABELS[claim.measure], where, paper, *ours]

    rows, presets = [], horizons(preset)
    for claim in (*published.MAIN_CLAIMS, *published.OTHER_CLAIMS):
        higher, lower = (_paper(system, claim.measure) or 0 for system in claim[:2])
        paper = f"{higher - lower:+.{2 if claim.measure in COUNTS else 1}f}"
        for each in presets if claim in published.MAIN_CLAIMS else presets[:1]:
            rows.append(row(claim, each, paper, _gap(results, each, claim)))
    for claim in published.MAIN_CLAIMS[:2] if len(presets) > 1 else ():
        short, long = (_gap(results, each, claim) for each in presets)
        growth = long.minus(short) if long and short else None
        rows.append(row(claim, f"more at {presets[1]} than at {presets[0]}", "-", growth))
    header = ["Claim", "In", "Preset", "Paper", "Ours", "Verdict"]
    note = "A claim held if its interval lies above 0, and is reversed if it lies below."
    note += " A longer horizon has fewer steps; the next table has equally many." * len(presets[1:])
    return Table("Differences, in points or reads", header, rows, [note])


def _systems(results: Results, preset: str) -> Iterator[Table]:
    for each in horizons(preset):
        planned = {cell.system for cell in plan(preset) if cell.preset == each}
        arms = {name: _arm(results, each, name) for name in SYSTEMS if name in planned}
        header = ["System", "Seeds", "Rollouts", *(LABELS[name] for name in published.MEASURES)]
        rows = [_system_row(name, arm) for name, arm in arms.items()]
        yield Table(f"At {each}: ours / the paper's, rates in percent", header, rows)
        costs = [
            [
                SYSTEMS[name].label,
                *(shown(estimate(arm, cost), cost) for cost in _COSTS),
                _top1(arm),
            ]
            for name, arm in arms.items()
            if arm
        ]
        if costs:
            header = ["System", *(LABELS[name] for name in _COSTS), "Oracle chosen first"]
            yield Table(
                f"At {each}: wrong decisions to read, the cost of a trial, and the first choice",
                header,
                costs,
            )


def _system_row(system: str, arm: Sequence[Result]) -> list[str]:
    seeds = {0: _NOT_RUN, 1: "1 (single run)"}.get(len(arm), str(len(arm)))
    rollouts = ", ".join(f"{count:,}" for count in sorted({r["rollouts"] for r in arm})) or "-"
    cells = []
    for measure in published.MEASURES:
        paper = _paper(system, measure)
        theirs = "-" if paper is None else f"{paper:.{2 if measure in COUNTS else 1}f}"
        cells.append(f"{shown(estimate(arm, measure), measure)} / {theirs}")
    return [SYSTEMS[system].label, seeds, rollouts, *cells]


def _top1(arm: Sequence[Result]) -> str:
    if (selector := arm[0]["selector"]) and selector["top1"] is not None:
        return f"{100 * selector['top1']:.1f}"
    return shown(estimate(arm, "first_read_oracle"), "first_read_oracle")


def _curves(results: Results, preset: str, page: Path) -> Iterator[str]:
    def history(result: Result) -> plots.History:
        curves = result["curves"]
        return [dict(zip(curves, step, strict=True)) for step in zip(*curves.values(), strict=True)]

    for each in horizons(preset):
        for name, systems in _CURVES.items():
            arms = {SYSTEMS[s].label: [*map(history, _arm(results, each, s))] for s in systems}
            if arms := {label: runs for label, runs in arms.items() if runs}:
                caption = f"Training episodes at {each}: {', '.join(arms)}"
                yield from _figure(plots.learning_curves(arms), page, f"{each}-{name}", caption)


def _audits(results: Results, preset: str, page: Path) -> Iterator[str]:
    arms = [arm for each in horizons(preset) if (arm := _arm(results, each, "outcome_only"))]
    if not arms:
        return
    header = ["Preset", "Seed", "Episodes", *(AUDITED[name][0] for name in _AUDITED)]
    rows = [
        [r["preset"], str(r["seed"]), *audit_cells(r["audit"]["all"], _AUDITED)]
        for arm in arms
        for r in arm
    ]
    yield Table("All training episodes of each run", header, rows, [published.AUDIT]).markdown()
    for first, *_ in arms:
        caption = f"By the length of what the agent wrote, at {first['preset']}, in one run"
        name = f"{first['preset']}-audit"
        yield from _figure(plots.audit_plots(first["audit"]), page, name, caption)


def _rates(results: Results, preset: str) -> Iterator[Table]:
    rows = []
    for system in (name for name, each in SYSTEMS.items() if each.rate_of == name):
        cells = tuning(preset, system)
        tried = [results[cell.name] for cell in cells if cell.name in results]
        for result in tried:
            rates = (shown(estimate([result], name), name) for name in published.MEASURES[:2])
            best = len(tried) == len(cells) and result["rate"] == chosen_rate(tried)
            rows.append([SYSTEMS[system].label, f"{result['rate']:g}", *rates, "chosen" * best])
    if rows:
        header = ["System", "Rate", *(LABELS[name] for name in published.MEASURES[:2]), ""]
        yield Table(f"On validation tasks, at {preset}", header, rows)


def _figure(svg: str | None, page: Path, name: str, caption: str) -> Iterator[str]:
    if svg:
        (folder := page.with_suffix("")).mkdir(exist_ok=True)
        (folder / f"{name}.svg").write_text(svg, encoding="utf-8")
        yield f"{caption}.\n\n![{caption}]({folder.name}/{name}.svg)\n"
