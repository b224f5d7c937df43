"""Text in a spreadsheet's cell, which must not be taken for a formula, a number or a date."""

import re
from typing import Any

LABELLED_BY = "labelled_by"  # The column that marks a table as one that we wrote.

# A spreadsheet that expects semicolons or tabs starts a new cell after each, and after a line end.
_CELL_START = r"(?:\A|(?<=[;\t\n]))"
# Text that already looks guarded gets another apostrophe, so that guarding can be undone.
_FORMULA = r"""(?:['"]|[^\S\t\n])*[=+\-@\uff1d\uff0b\uff0d\uff20]"""
_VALUE = r"'*(?:\d[\d.,:/%e-]*|true|false)\Z"
_UNGUARDED = re.compile(rf"{_CELL_START}(?={_FORMULA})|\A(?={_VALUE})", re.IGNORECASE)
_GUARD = re.compile(rf"{_CELL_START}'(?={_FORMULA})|\A'(?={_VALUE})", re.IGNORECASE)


def guarded(text: str) -> str:
    """Puts an apostrophe before whatever a spreadsheet would evaluate or convert."""
    return _UNGUARDED.sub("'", text)


def unguarded(row: dict[str, Any]) -> dict[str, Any]:
    """Undoes `guarded` in a row that we wrote, whether or not a spreadsheet has saved it since."""
    if LABELLED_BY not in row:
        return row
    return {column: _GUARD.sub("", cell) for column, cell in row.items()}
