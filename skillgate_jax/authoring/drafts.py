"""Labelled tasks for a user who has none: drafted from skills or taken from logs, to correct."""

import collections
import csv
import functools
import io
import logging
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from skillgate_jax.agent.trajectory import Trajectory
from skillgate_jax.analysis.loading import iter_trajectories
from skillgate_jax.authoring.author import Author
from skillgate_jax.authoring.journal import open_journal, remove_journal
from skillgate_jax.authoring.requests import draft_requests
from skillgate_jax.errors import UserError
from skillgate_jax.models.policy import Policy
from skillgate_jax.progress import Progress
from skillgate_jax.settings import DEFAULT_MODEL
from skillgate_jax.settings.authoring import DraftConfig
from skillgate_jax.skills.loading import load_skills
from skillgate_jax.skills.skill import Library
from skillgate_jax.storage import write_whole
from skillgate_jax.tasks.cells import LABELLED_BY, guarded
from skillgate_jax.tasks.splits import plain_instruction
from skillgate_jax.text import visible

MAX_CELL_CHARS = 32_000  # Spreadsheets cut off a cell at 32,767.
_logger = logging.getLogger(__name__)


class _Row(NamedTuple):
    instruction: str
    skill: str  # Empty if none applies.
    source: str
    note: str = ""


def draft_tasks(
    config: DraftConfig, *, policy: Policy | None = None, quiet: bool = False
) -> dict[str, Any]:
    """Writes `config.out`, a CSV file that `--tasks` reads. The same call again resumes.

    Args:
        config: The settings. With `logs`, no model is needed.
        policy: Stands in for `config.model`.
        quiet: Shows no progress.

    Returns:
        The file, its number of `tasks`, the `skills_without_tasks`, and how many drafts or logs
        were `left_out`, by cause.
    """
    out = Path(config.out).expanduser()
    _refuse_to_overwrite(out)
    library, left_out = load_skills(config.skills or ""), collections.Counter[str]()
    journal_path = out.with_name(f"{out.name}.journal")
    if config.logs:
        rows = list(_from_logs(config, library, left_out))
    else:
        with open_journal(journal_path) as journal:
            author = Author(config, journal, Progress(quiet), policy)
            rows = list(_from_model(config, library, author, left_out))
    if not rows:
        fix = "Give logs that hold the users' messages." if config.logs else "Try a larger --model."
        raise UserError(f"There is no task to write ({', '.join(+left_out)}). {fix}")
    count = _write_table(out, rows)
    remove_journal(journal_path)
    return {
        "out": str(out),
        "tasks": count,
        "skills_without_tasks": sorted(library.keys() - {row.skill for row in rows}),
        "left_out": dict(+left_out),
    }


def _refuse_to_overwrite(out: Path) -> None:
    if out.exists():
        raise UserError(f"{out} exists, and may hold your corrections. Choose another --out.")


def _from_model(
    config: DraftConfig, library: Library, author: Author, left_out: collections.Counter[str]
) -> Iterator[_Row]:
    if config.model == DEFAULT_MODEL:
        _logger.warning(
            "Most drafts by %s are poor. A larger --model needs less correcting.", config.model
        )
    job = functools.partial(draft_requests, count=config.tasks_per_skill)
    for name, drafts in zip(library, author.write("Drafts", job, [*library.items()]), strict=True):
        left_out["no usable draft"] += config.tasks_per_skill - len(drafts)
        yield from (_Row(text, name, f"drafted by {config.model}") for text in drafts)


def _from_logs(
    config: DraftConfig, library: Library, left_out: collections.Counter[str]
) -> Iterator[_Row]:
    for log in iter_trajectories(config.logs or "", skills=config.skills):
        requests = list(_requests(log))
        left_out["a log without a user's message"] += not requests
        for text, read in requests:
            known = [name for name in read if name in library]
            if len(text) > MAX_CELL_CHARS:
                left_out[f"over {MAX_CELL_CHARS:,} characters"] += 1
            elif read and not known:
                left_out["read only skills outside the library"] += 1
            else:
                notes = [f"also read {name}" for name in known[1:]]
                notes += ["read no skill"] * (not read) + ["failed"] * (log.passed is False)
                yield _Row(text, known[0] if known else "", f"log {log.task_id}", "; ".join(notes))


def _requests(log: Trajectory) -> Iterator[tuple[str, list[str]]]:
    """The first of a user's messages and any that led to a read, each with the skills read."""
    requests: list[tuple[str, list[str]]] = []
    turn = 0
    for message in log.messages:
        text = visible(re.sub("\r\n?", "\n", message["content"])).strip()
        if message["role"] == "user" and text:
            requests.append((text, []))
        elif message["role"] == "assistant":
            if requests:
                requests[-1][1].extend(r.skill for r in log.reads if r.turn == turn and r.skill)
            turn += 1
    for index, (text, read) in enumerate(requests):
        if read or not index:
            yield text, list(dict.fromkeys(read))


def _write_table(out: Path, rows: Sequence[_Row]) -> int:
    """Writes a row for each distinct request, with every skill that it was given."""
    alike = collections.defaultdict(list)
    for row in rows:
        alike[plain_instruction(row.instruction)].append(row)
    table = [["task_id", "instruction", "skills", LABELLED_BY, "source", "note"]]
    for number, same in enumerate(alike.values(), start=1):
        instructions, skills, sources, notes = zip(*same, strict=True)
        skill, note = ("; ".join(filter(None, dict.fromkeys(each))) for each in (skills, notes))
        table.append(
            [f"draft-{number}", instructions[0], skill, "model-labelled", sources[0], note]
        )
    text, cells = io.StringIO(), ([guarded(visible(cell)) for cell in row] for row in table)
    csv.writer(text, quoting=csv.QUOTE_ALL).writerows(cells)
    _refuse_to_overwrite(out)  # It may have appeared while the model wrote.
    # The byte-order mark tells a spreadsheet that this is UTF-8.
    write_whole(out, f"\ufeff{text.getvalue()}")
    return len(alike)
