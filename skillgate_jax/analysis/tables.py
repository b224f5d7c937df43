"""A table of text, written for a terminal, Markdown, LaTeX or a page."""

import dataclasses
import re
from collections.abc import Sequence

import rich.box
import rich.console
import rich.table
from rich.text import Text

from skillgate_jax.text import visible

_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
_LATEX |= {
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "→": r"$\to$",
    "≤": r"$\le$",
}
_LATEX |= {"[": "{[}", "]": "{]}"} | {character: f"\\{character}" for character in "&%$#_{}"}


@dataclasses.dataclass(frozen=True)
class Table:
    """Whatever a cell holds is shown as text in every form."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    notes: Sequence[str] = ()

    def __rich__(self) -> rich.console.RenderableType:
        columns = (rich.table.Column(Text(_line(name)), overflow="fold") for name in self.header)
        table = rich.table.Table(
            *columns, box=rich.box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True
        )
        for row in self.rows:
            table.add_row(*(Text(_line(cell)) for cell in row))
        notes = (Text(f"{_line(note)}\n") for note in self.notes)
        return rich.console.Group(Text(_line(self.title), style="bold"), table, *notes)

    def markdown(self) -> str:
        def escaped(text: str) -> str:
            return re.sub(r"[\\`*_<>|&~$#!]|\](?=[(\[:])", r"\\\g<0>", _line(text))

        rows = [
            map(escaped, self.header),
            ["---"] * len(self.header),
            *(map(escaped, r) for r in self.rows),
        ]
        body = "\n".join(f"| {' | '.join(row)} |" for row in rows)
        return "\n\n".join([f"**{escaped(self.title)}**", body, *map(escaped, self.notes)]) + "\n"

    def latex(self) -> str:
        """A table for the booktabs package."""

        def escaped(text: str) -> str:
            return _line(text).translate(str.maketrans(_LATEX))

        header, *rows = (
            " & ".join(map(escaped, row)) + r" \\" for row in [self.header, *self.rows]
        )
        return "\n".join(
            [
                r"\begin{table}",
                rf"\caption{{{escaped('. '.join([self.title, ' '.join(self.notes)]).strip())}}}",
                rf"\begin{{tabular}}{{l{'r' * (len(self.header) - 1)}}}",
                *(r"\toprule", header, r"\midrule", *rows, r"\bottomrule"),
                r"\end{tabular}",
                "\\end{table}\n",
            ]
        )


def _line(text: str) -> str:
    return " ".join(visible(text).split())
