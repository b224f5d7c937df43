"""A folder that gets one result, once, and keeps it."""

import dataclasses
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from skillgate_jax.authoring.journal import Journal, key_of, open_journal
from skillgate_jax.errors import UserError
from skillgate_jax.settings.authoring import AttemptConfig
from skillgate_jax.storage import require_known_version, write_whole

FORMAT_VERSION = 1
JOURNAL, REPORT = "journal.jsonl", "report.json"
# These do not decide the result. Skills and tasks are compared by content, wherever they lie.
_MAY_CHANGE = frozenset(
    {
        *("out", "skills", "tasks", "slates", "decode_rows", "concurrency", "request_seconds"),
        *("retries", "api_key_variable", "teacher_key_variable", "max_sandboxes"),
    }
)

Report = dict[str, Any]


def make_once(config: AttemptConfig, data: Any, make: Callable[[Path, Journal], Report]) -> Report:
    """Has `make` fill `config.out`, unless that is done. Returns what it reported.

    `data` stands for the skills and tasks. A finished folder is never written to again.
    """
    if not config.out:
        raise UserError("Give --out, the folder for the result.")
    folder = Path(config.out).expanduser()
    others = folder.is_file() or any(folder.glob("[!.]*"))
    if others and not (folder / JOURNAL).exists() and not (folder / REPORT).exists():
        raise UserError(f"{folder} is not empty. Choose another --out.")
    header = {"settings": dataclasses.asdict(config), "data_fingerprint": key_of(data)}
    with open_journal(folder / JOURNAL) as journal:
        if (folder / REPORT).exists():
            return _stored_report(folder, header)
        report = make(folder, journal)
        stored = {"format_version": FORMAT_VERSION, **header, "report": report}
        write_whole(folder / REPORT, json.dumps(stored, indent=1) + "\n")
    return report


def _stored_report(folder: Path, header: dict[str, Any]) -> Report:
    try:
        stored = json.loads((folder / REPORT).read_bytes())
        require_known_version(folder / REPORT, stored["format_version"], FORMAT_VERSION)
        was, now = stored["settings"], json.loads(json.dumps(header["settings"]))
        differences = [
            f"--{name} was {was[name]!r}, not {now[name]!r}"
            for name in sorted((was.keys() & now.keys()) - _MAY_CHANGE)
            if was[name] != now[name]
        ]
        if stored["data_fingerprint"] != header["data_fingerprint"]:
            differences.append("it was made from other skills or tasks")
        if not differences:
            return stored["report"]
    except UserError:
        raise
    except ValueError, LookupError, TypeError, AttributeError:
        differences = [f"its {REPORT} cannot be read"]
    raise UserError(
        f"{folder} holds another result: {'; '.join(differences)}. Choose another --out; with a "
        f"copy of {JOURNAL} in it, no model's work is repeated."
    )
