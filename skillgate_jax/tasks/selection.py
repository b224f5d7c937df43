"""Selection tasks: instructions labelled with their right skills, from the user's file."""

import contextlib
import functools
import itertools
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Literal

from skillgate_jax.errors import UserError
from skillgate_jax.skills.files import line_error
from skillgate_jax.skills.findings import STRICT, AllFindings, Findings, FirstFindings
from skillgate_jax.skills.labels import library_name, library_names
from skillgate_jax.skills.skill import Library
from skillgate_jax.tasks.records import Record, plain_name, read_records
from skillgate_jax.tasks.tables import read_table
from skillgate_jax.tasks.task import Task

MAX_TASKS = 1_000_000
MAX_INSTRUCTION_CHARS = 2**20
MAX_REPEATS = 1000

# The names that each field may have, in order of preference.
_SPELLINGS = {
    "task_id": ("task_id", "taskid"),
    "instruction": ("instruction", "instructions", "prompt", "prompts"),
    "skills": ("skills", "skill"),
    "split": ("split",),
    "benchmark": ("benchmark", "bench"),
    "repeats": ("repeats",),
}
_HEADER_NAMES = frozenset().union(*_SPELLINGS.values())
_TRAIN_WORDS = ("train", "training")
_EVAL_WORDS = ("eval", "evaluation", "test", "validation", "valid", "val", "dev", "held_out")
_BETWEEN_NAMES = re.compile("[,;|\n\uff0c\uff1b\u3001]")  # Chinese and Japanese commas too.


def load_selection_tasks(
    path: str | os.PathLike[str],
    library: Library | None,
    findings: Findings = STRICT,
    *,
    by_id: bool = False,
) -> list[Task]:
    """Loads the tasks of a JSON Lines, JSON, CSV or TSV file, in order.

    Each has an `instruction` and `skills` (directory names; empty if none applies), and may have
    a `task_id` (by default `task-N`, counting from 1), a `split`, a `benchmark` and
    `repeats`. Other fields are kept. Without a library, any skill's name is accepted.
    With `by_id`, which is for labelling logs, a task's id may stand in for its instruction.

    Raises:
        UserError: The file or a task in it is malformed, a skill is not in the library, or an
            id is used twice. The message names the file and the line.
    """
    path = Path(path).expanduser()
    if _count_records(path) > MAX_TASKS:
        raise UserError(f"{path} has over {MAX_TASKS:,} tasks. Use a sample of them.")
    findings, tasks, id_lines = FirstFindings(findings, path), list[Task](), dict[str, int]()
    count = 0
    for count, (line, fields) in enumerate(_records(path, library, findings), start=1):
        try:
            task = _make_task(fields, library, f"task-{count}", by_id)
            if task.task_id in id_lines:
                clash = f"task_id {task.task_id!r} is also on line {id_lines[task.task_id]}"
                raise UserError(f"{clash}. Give each task its own.")
        except UserError as error:
            findings.problem(line_error(path, line, str(error)))
            continue
        id_lines[task.task_id] = line
        tasks.append(task)
    if not count:
        raise UserError(f"{path} has no tasks. Add some, each with `instruction` and `skills`.")
    return tasks


def _records(path: Path, library: Library | None, findings: Findings) -> Iterator[Record]:
    suffix = path.suffix.lower()
    if suffix in (".jsonl", ".ndjson", ".json"):
        return read_records(path, findings)
    if suffix in (".csv", ".tsv", ".txt"):
        return read_table(path, _HEADER_NAMES, library or (), findings)
    raise UserError(
        f"{path} is not a .csv, .tsv, .jsonl or .json file. Save the tasks as one; in Excel, "
        'as "CSV UTF-8".'
    )


def _count_records(path: Path) -> int:
    """Stops past the limit. Unlike loading, counting is quick and keeps nothing."""
    with contextlib.suppress(UserError):  # Loading meets it too, after the problems before it.
        records = _records(path, None, FirstFindings(AllFindings(), path))
        return sum(1 for _ in itertools.islice(records, MAX_TASKS + 1))
    return 0


def _make_task(
    fields: Mapping[str, Any], library: Library | None, default_id: str, by_id: bool
) -> Task:
    keys = _known_keys(tuple(fields))
    known = {field: fields[key] for field, key in keys.items()}
    if by_id and not known.get("instruction"):
        known["instruction"] = _text(known.get("task_id"))
    for required in ("instruction", "skills"):
        if required not in known:
            raise UserError(
                f"there is no `{required}` among the fields {[*fields]!r:.200}. Add it."
            )
    return Task(
        task_id=_text(known.get("task_id")) or default_id,
        instruction=_instruction(known["instruction"]),
        skills=_skills(known["skills"], library),
        split=_split(known.get("split")),
        benchmark=_text(known.get("benchmark")),
        repeats=_repeats(known.get("repeats")),
        fields={key: value for key, value in fields.items() if key not in keys.values()},
    )


@functools.lru_cache  # A file's records nearly all have the same keys.
def _known_keys(given: tuple[str, ...]) -> Mapping[str, str]:
    """For each field that we use, the key under which a record has it."""
    names = [(plain_name(key), key) for key in given]
    known = {}
    for field, spellings in _SPELLINGS.items():
        for spelling in spellings:
            keys = [key for name, key in names if name == spelling]
            if len(keys) > 1:
                raise UserError(f"{keys[0]!r} and {keys[1]!r} are the same field. Keep one.")
            if keys:
                known[field] = keys[0]
                break
    return known


def _text(value: Any) -> str:
    return "" if value is None else str(value).strip()


def _instruction(value: Any) -> str:
    if not isinstance(value, str) or not value.strip():
        raise UserError(f"the instruction is {value!r:.60}. Write the user's request as text.")
    if len(value) > MAX_INSTRUCTION_CHARS:
        raise UserError(f"the instruction has over {MAX_INSTRUCTION_CHARS:,} characters. Cut it.")
    # JSON can spell half an emoji, which no tokeniser accepts.
    if half := re.search("[\ud800-\udfff]", value):
        raise UserError(f"the instruction holds {half[0]!r}, half of a character. Remove it.")
    return value.strip()


def _skills(value: Any, library: Library | None) -> tuple[str, ...]:
    """Distinct names from a list, or from one cell: `a`, `a; b` or `["a", "b"]`."""
    if isinstance(value, list):
        parts = [_text(item) for item in value]
    elif library_name(_text(value), library or {}):
        parts = [_text(value)]
    else:
        parts = [part.strip().strip("[]\"' ") for part in _BETWEEN_NAMES.split(_text(value))]
    names = tuple(dict.fromkeys(filter(None, parts)))
    return names if library is None else library_names(names, library)


def _repeats(value: Any) -> int | None:
    if not (text := _text(value).removesuffix(".0")):
        return None
    if not re.fullmatch("[0-9]{1,9}", text) or not 1 <= int(text) <= MAX_REPEATS:
        raise UserError(f"repeats is {value!r:.60}. Give a whole number from 1 to {MAX_REPEATS}.")
    return int(text)


def _split(value: Any) -> Literal["train", "eval"] | None:
    word = plain_name(_text(value))
    if word in _TRAIN_WORDS:
        return "train"
    if word in _EVAL_WORDS:
        return "eval"
    if word:
        raise UserError(f"the split is {value!r}. Write `train` or `eval`, or leave it empty.")
    return None
