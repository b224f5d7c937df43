"""A trajectory as HTML, with each token coloured by the channel that trained it."""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import jinja2

from skillgate_jax.agent.trajectory import CreditSpan, Trajectory
from skillgate_jax.skills.slate import Category
from skillgate_jax.text import visible

MAX_TURN_CHARS = 600  # Of text that is neither a call nor trained apart from what surrounds it.


class Piece(NamedTuple):
    """A run of text that is shown alike. `role` is "name", "call" or "" for the rest."""

    text: str
    role: str = ""
    credit: CreditSpan | None = None


def environment(*packages: str) -> jinja2.Environment:
    """Renders templates that escape every value, from this package's folder and from others'."""
    loaders = [jinja2.PackageLoader(package) for package in ("skillgate_jax.agent", *packages)]
    templates = jinja2.Environment(
        loader=jinja2.ChoiceLoader(loaders),
        autoescape=True,
        finalize=_shown,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.globals.update(pieces=pieces, read_kind=read_kind)
    return templates


def notebook_html(trajectory: Trajectory) -> str:
    source = (
        '{% import "trajectory.html" as show %}{{ show.style() }}{{ show.trajectory(t, true) }}'
    )
    return without_maths(environment().from_string(source).render(t=trajectory))


def without_maths(html: str) -> str:
    """Keeps a notebook's MathJax, of either version, from typesetting text between dollar signs."""
    return f'<div class="tex2jax_ignore mathjax_ignore">{html}</div>'


def read_kind(trajectory: Trajectory) -> str:
    """One word for how it chose, to filter by."""
    if not trajectory.reads:
        return "none"
    if trajectory.clean_oracle:
        return "clean"
    if trajectory.exposed_to(Category.ORACLE):
        return "mixed"
    return "misleading" if trajectory.exposed_to(Category.MISLEADING) else "other"


def pieces(trajectory: Trajectory) -> Iterator[tuple[str, list[Piece]]]:
    """Each message's role, and its text cut wherever a read or its credit starts or ends."""
    turns = itertools.count()
    for message in trajectory.messages:
        role, text = message["role"], message["content"]
        if role == "assistant":
            yield role, _turn_pieces(trajectory, next(turns), text)
        else:
            limit = MAX_TURN_CHARS if role == "tool" else 4 * MAX_TURN_CHARS
            yield role, [Piece(_abridged(text, limit))]


def _turn_pieces(trajectory: Trajectory, turn: int, text: str) -> list[Piece]:
    reads = [read for read in trajectory.reads if read.turn == turn]
    roles = [("name", read.name_chars) for read in reads] + [("call", r.call_chars) for r in reads]
    credit = [span for span in trajectory.credit if span.turn == turn]
    edges = {0, len(text)}.union(*(span for _, span in roles), *((s.start, s.end) for s in credit))
    return [
        Piece(
            _abridged(text[start:end], MAX_TURN_CHARS),
            next((role for role, (first, last) in roles if first <= start < last), ""),
            next((span for span in credit if span.start <= start < span.end), None),
        )
        for start, end in itertools.pairwise(sorted(edges))
    ]


def _abridged(text: str, limit: int) -> str:
    if len(text) <= limit + 50:
        return text
    return f"{text[: limit // 2]} [… {len(text) - limit:,} characters …] {text[-limit // 2 :]}"


def _shown(value: Any) -> Any:
    return visible(value) if type(value) is str else value
