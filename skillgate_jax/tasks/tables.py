"""Reading the rows of a CSV or TSV file, as spreadsheets and people write them."""

import csv
import itertools
import re
from collections.abc import Collection, Container, Iterator, Sequence
from pathlib import Path

from skillgate_jax.skills.files import line_error, read_text
from skillgate_jax.skills.findings import Findings
from skillgate_jax.tasks.cells import unguarded
from skillgate_jax.tasks.records import MAX_FILE_BYTES, Record, plain_name, without_repeats

MAX_HEADER_LINE = 20
MAX_LINE_CHARS = 1_000_000

_DELIMITERS = ",;\t|"
_DECLARATION = re.compile(r'"?sep=(.)"?[,;\t]*', re.IGNORECASE)  # Excel's, on the first line.
_LINE = re.compile(r".*\n|.+")


def read_table(
    path: Path, header_names: Collection[str], labels: Container[str], findings: Findings
) -> Iterator[Record]:
    """The rows below the header, by column name.

    Args:
        path: The file.
        header_names: The header is the first row that has two of these as cells.
        labels: Cells that must not be passed over, above the header or in a column with no name.
        findings: Told of each row that cannot be read.
    """
    text = read_text(path, MAX_FILE_BYTES)
    opening = [line.rstrip("\n") for line in itertools.islice(_lines(path, text), MAX_HEADER_LINE)]
    header_line, delimiter = _find_header(path, opening, header_names)
    _check_title(path, opening[: header_line - 1], delimiter, labels, findings)
    rows = _rows(path, text, header_line, delimiter)
    _, header = next(rows)
    try:
        without_repeats([(name, None) for name in header if name])
    except ValueError as error:
        raise line_error(path, header_line, f"the column {error}. Rename one.") from None
    for line, cells in rows:
        if cells == header:  # Files joined end to end repeat it.
            continue
        if fault := _misfit(cells, header, delimiter, labels):
            findings.problem(line_error(path, line, fault))
        else:
            named = {name: cell for name, cell in zip(header, cells, strict=False) if name}
            yield Record(line, unguarded(named))


def _lines(path: Path, text: str) -> Iterator[str]:
    for line, match in enumerate(_LINE.finditer(text), start=1):
        if match.end() - match.start() > MAX_LINE_CHARS:
            raise line_error(path, line, f"it has over {MAX_LINE_CHARS:,} characters. Cut it.")
        yield match[0].removeprefix("\ufeff")  # Files joined end to end keep their marks.


def _find_header(path: Path, opening: Sequence[str], names: Collection[str]) -> tuple[int, str]:
    """The header's line, which a title may precede, and the delimiter that it uses."""
    first = opening[0] if opening else ""
    declared = _DECLARATION.fullmatch(first)
    delimiters = (declared[1] if declared else "") + _DELIMITERS
    for (line, content), delimiter in itertools.product(enumerate(opening, start=1), delimiters):
        if sum(plain_name(cell) in names for cell in _filled_cells(content, delimiter)) >= 2:
            return line, delimiter
    raise line_error(
        path,
        1,
        f"no header in the first {MAX_HEADER_LINE} lines; the file starts {first[:60]!r}. "
        "Name the columns `instruction` and `skills`.",
    )


def _check_title(
    path: Path, title: Sequence[str], delimiter: str, labels: Container[str], findings: Findings
) -> None:
    """Sorting a whole sheet moves its header down among the tasks."""
    for line, content in enumerate(title, start=1):
        cells = _filled_cells(content, delimiter)
        if len(cells) > 1 and any(cell in labels for cell in cells):
            fault = f"this task is above the header, which is on line {len(title) + 1}."
            findings.problem(line_error(path, line, f"{fault} Move the header to the top."))
        elif cells and not _DECLARATION.fullmatch(content):
            findings.warn(f"{path}, line {line}: {content!r:.60} is taken for a title.")


def _filled_cells(content: str, delimiter: str) -> list[str]:
    """Roughly, as a title need not be valid CSV."""
    return list(filter(None, map(str.strip, content.replace('"', "").split(delimiter))))


def _rows(path: Path, text: str, first: int, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """The rows that are not blank from line `first` on, each with the line on which it starts."""
    lines = itertools.islice(_lines(path, text), first - 1, None)
    # Without `strict`, an unclosed quote would swallow every task after it.
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    line = first
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            if any(cells):
                yield line, cells
            line = first + reader.line_num
    except csv.Error as error:
        fix = 'Close each quoted cell and write a quote inside it as "", or use JSON Lines.'
        raise line_error(path, line, f"the row cannot be read ({error}). {fix}") from None


def _misfit(
    cells: list[str], header: list[str], delimiter: str, labels: Container[str]
) -> str | None:
    """Why a row cannot be read under this header."""
    if any(header[len(cells) :]) or any(cells[len(header) :]):
        return (
            f"the row has {len(cells)} cells and the header {len(header)}. Give one for each "
            f"column, and put double quotes round text that holds {delimiter!r} or a new line."
        )
    for name, cell in zip(header, cells, strict=False):
        if not name and cell in labels:
            return f"{cell!r} is in a column with no name. Put a task's skills in one cell: a; b."
    return None
