"""One HTML file about runs or logs, which needs no network."""

import collections
import dataclasses
import random
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from skillgate_jax.agent.display import environment, without_maths
from skillgate_jax.agent.trajectory import ReadAction, Trajectory
from skillgate_jax.analysis import plots
from skillgate_jax.analysis.arms import Arm, Source, find_arm
from skillgate_jax.analysis.audit import Row, audit_rows, audited_trajectories, row_of
from skillgate_jax.analysis.compare import compare
from skillgate_jax.analysis.results import audit_tables, comparison_tables, summary_tables
from skillgate_jax.analysis.stored_run import StoredRun
from skillgate_jax.analysis.tables import Table
from skillgate_jax.skills.loading import load_skills
from skillgate_jax.skills.slate import Category
from skillgate_jax.storage import write_whole

SHOWN_TRAJECTORIES = 120  # In the whole report.
SHOWN_PAIRS = 10


@dataclasses.dataclass
class _Gathered:
    """What one pass over an arm's trajectories leaves in memory."""

    rows: list[Row] = dataclasses.field(default_factory=list)
    shown: list[tuple[str, Trajectory]] = dataclasses.field(default_factory=list)
    confused: collections.Counter[tuple[str, str]] = dataclasses.field(
        default_factory=collections.Counter
    )
    trials_of_oracle: collections.Counter[str] = dataclasses.field(
        default_factory=collections.Counter
    )
    total: int = 0


def write_report(
    source: Source, *others: Source, out: str | Path | None = None, **options: Any
) -> Path:
    """Writes the report of one arm, or of several against the first.

    Args:
        source: A run, a log, or several seeds' runs, as for `compare`. So are `others`.
        out: By default `report.html`, in the run's folder if there is one run.
        **options: For `load_trajectories`, to label other tools' logs.
    """
    arms = [find_arm(each) for each in (source, *others)]
    runs = [run for arm in arms for run in arm.runs]
    path = Path(out or (runs[0].path if len(runs) == len(arms) == 1 else Path()) / "report.html")
    comparisons = comparison_tables(compare(source, *others, **options)) if others else []
    histories = {arm.name: [run.history() for run in arm.runs] for arm in arms if arm.runs}
    page = (
        environment("skillgate_jax.analysis")
        .get_template("report.html")
        .render(
            title=" against ".join(Path(arm.name).name for arm in arms),
            comparisons=comparisons,
            curves=plots.learning_curves(histories),
            arms=[_section(arm, SHOWN_TRAJECTORIES // len(arms), options) for arm in arms],
        )
    )
    write_whole(path, page)
    return path


def tables_html(tables: Iterable[Table]) -> str:
    source = (
        '{% from "table.html" import table %}{% for each in tables %}{{ table(each) }}{% endfor %}'
    )
    template = environment("skillgate_jax.analysis").from_string(source)
    return without_maths(template.render(tables=tables))


def _section(arm: Arm, shown: int, options: Mapping[str, Any]) -> dict[str, Any]:
    gathered = _gather(_labelled(arm, options), shown)
    audit = audit_rows(gathered.rows) if gathered.rows else None
    library = load_skills(options["skills"]) if options.get("skills") else {}
    descriptions = {name: skill.description for name, skill in library.items()}
    finished = [run for run in arm.runs if run.has("summary.json")]
    return {
        "name": arm.name,
        "results": [
            (run.path.name, summary_tables(run.read_json("summary.json"))) for run in finished
        ],
        "settings": arm.runs[0].settings() if arm.runs else {},
        "audit_plots": audit and plots.audit_plots(audit),
        "audit_tables": audit_tables(audit) if audit else [],
        "pairs": [
            (*pair, count, gathered.trials_of_oracle[pair[0]])
            for pair, count in gathered.confused.most_common(SHOWN_PAIRS)
        ],
        "descriptions": arm.runs[0].descriptions() if arm.runs else descriptions,
        "shown": gathered.shown,
        "total": gathered.total,
    }


def _labelled(arm: Arm, options: Mapping[str, Any]) -> Iterator[tuple[str, bool, Trajectory]]:
    """Each trajectory with its phase, and whether the audit is of it."""
    for index, path in enumerate(arm.paths):
        run = StoredRun(path)
        trained = run.exists() and bool(run.history())
        phase = "training" if trained else "evaluation" if run.exists() else "log"
        for each in audited_trajectories(path, **options):
            own_group = None if each.group is None else f"{index}/{each.group}"
            yield phase, True, dataclasses.replace(each, group=own_group)
        yield from (("evaluation", False, each) for each in run.trajectories("after") if trained)


def _gather(labelled: Iterable[tuple[str, bool, Trajectory]], shown: int) -> _Gathered:
    gathered, rng = _Gathered(), random.Random(0)
    for seen, (phase, audited, trajectory) in enumerate(labelled, start=1):
        if audited and (row := row_of(trajectory)):
            gathered.rows.append(row)
        for oracle in trajectory.slate.oracles:
            gathered.trials_of_oracle[oracle] += 1
            wrong = dict.fromkeys(
                read.skill for read in trajectory.reads if _is_confusion(read, trajectory)
            )
            gathered.confused.update((oracle, name) for name in wrong if name)
        gathered.total = seen
        # A reservoir: every trajectory has the same chance to be shown.
        if len(gathered.shown) < shown:
            gathered.shown.append((phase, trajectory))
        elif (place := rng.randrange(seen)) < shown:
            gathered.shown[place] = (phase, trajectory)
    return gathered


def _is_confusion(read: ReadAction, trajectory: Trajectory) -> bool:
    """Whether it read a real skill that is wrong. A log's slate lists only what is labelled."""
    invented = read.category == Category.UNADVERTISED and bool(trajectory.instruction_hash)
    return read.category != Category.ORACLE and not invented
