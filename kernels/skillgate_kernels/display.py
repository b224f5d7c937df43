"""A credit assignment as HTML, for notebooks."""

import itertools
from collections.abc import Sequence

_ROWS = 64
# By channel, and by whether the advantage is positive.
_COLOURS = {
    ("task", True): "#0072b2",
    ("task", False): "#e69f00",
    ("selector", True): "#009e73",
    ("selector", False): "#cc3c8c",
}


def credit_html(task_advantage: Sequence[float], *per_token: Sequence[Sequence[float]]) -> str:
    """Takes a `Credit`'s fields in order, as lists, up to its assistant mask."""
    rows = itertools.islice(zip(task_advantage, *per_token, strict=True), _ROWS)
    key = " ".join(
        f'<span style="color:{colour}">■</span> {channel} {"+" if positive else "-"}'
        for (channel, positive), colour in _COLOURS.items()
    )
    more = f" The first {_ROWS} of {len(task_advantage)} rows." * (len(task_advantage) > _ROWS)
    return f"<div>{''.join(_strip(*row) for row in rows)}{key}; grey has no advantage.{more}</div>"


def _strip(task_advantage: float, *columns: Sequence[float]) -> str:
    def kind(token: tuple[float, ...]) -> tuple[str, float]:
        task_weight, selector_weight, selector_advantage, sampled = token
        if selector_weight:
            return "selector", selector_advantage
        return ("task", task_advantage) if task_weight else ("sampled" if sampled else "", 0.0)

    cells = []
    for (channel, advantage), tokens in itertools.groupby(zip(*columns, strict=True), kind):
        count = len(list(tokens))
        colour = _COLOURS[channel, advantage > 0] if advantage else "#bbb" if channel else "none"
        title = f"{count} tokens, {channel or 'not sampled'}, advantage {advantage:+.2f}"
        cells.append(f'<div style="flex:{count};background:{colour}" title="{title}"></div>')
    return f'<div style="display:flex;height:12px;margin:2px 0">{"".join(cells)}</div>'
