"""The report's figures, as SVG."""

import io
from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib
import numpy as np
import scipy.stats
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler

from skillgate_jax.analysis.results import AUDITED, LABELS, bin_label
from skillgate_jax.text import visible

History = Sequence[Mapping[str, Any]]
_WINDOWS = 12
_STYLE: Any = {
    "axes.prop_cycle": cycler(color=["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00"]),
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlesize": 10,
    "font.size": 9,
    "svg.fonttype": "none",
    "svg.hashsalt": "skillgate",  # Or the same figure would get new ids each time.
    "text.parse_math": False,
}


def curve(histories: Sequence[History], measure: str) -> np.ndarray:
    """Rows of (step, mean, low, high) over windows of steps, with a 95% t-interval of the mean.

    The interval is over seeds if there are several, and otherwise over the window's steps.
    """
    steps = min(map(len, histories))
    values = np.array([[step.get(measure) for step in each[:steps]] for each in histories], float)
    rows = []
    for window in np.array_split(np.arange(steps), max(1, min(_WINDOWS, steps // 4))):
        seeds = [seen for seed in values[:, window] if len(seen := seed[np.isfinite(seed)])]
        if seeds:
            sample = np.array([seed.mean() for seed in seeds]) if len(seeds) > 1 else seeds[0]
            many = len(sample) > 1
            half = (
                scipy.stats.t.ppf(0.975, len(sample) - 1) * scipy.stats.sem(sample) if many else 0
            )
            rows.append(
                [window.mean() + 1, *np.clip(sample.mean() + np.array([0, -half, half]), 0, 1)]
            )
    return np.array(rows).reshape(-1, 4)


def learning_curves(arms: Mapping[str, Sequence[History]]) -> str | None:
    """One panel for each rate that the runs have, and one line for each arm."""
    measures = ("clean_oracle", "misleading_exposure", "success")
    curves = {name: {arm: curve(runs, name) for arm, runs in arms.items()} for name in measures}
    curves = {name: lines for name, lines in curves.items() if any(map(len, lines.values()))}
    if not curves:
        return None
    with matplotlib.rc_context(_STYLE):
        figure, panels = _figure(len(curves))
        for panel, (name, lines) in zip(panels, curves.items(), strict=True):
            for steps, middle, low, high in (rows.T for rows in lines.values()):
                [line] = panel.plot(steps, 100 * middle, marker="o", markersize=3)
                panel.fill_between(
                    steps, 100 * low, 100 * high, color=line.get_color(), alpha=0.15, lw=0
                )
            panel.set(title=f"{LABELS[name]} (%)", xlabel="Step", ylim=(-2, 102))
        if len(arms) > 1:
            labels = [visible(arm) for arm in arms]
            figure.legend(
                panels[0].lines, labels, loc="outside lower center", ncols=3, frameon=False
            )
        return _svg(figure)


def audit_plots(audit: Mapping[str, Any]) -> str | None:
    """Share, Sign, SNR and Value by length, for those that could be computed."""
    names = [n for n in ("share", "sign", "snr", "value") if any(b[n] for b in audit["bins"])]
    if not names:
        return None
    with matplotlib.rc_context(_STYLE):
        figure, panels = _figure(len(names))
        for panel, name in zip(panels, names, strict=True):
            title, scale, _ = AUDITED[name]
            found = {place: block[name] for place, block in enumerate(audit["bins"]) if block[name]}
            [line] = panel.plot(
                list(found), [scale * each["value"] for each in found.values()], marker="o"
            )
            for place, each in found.items():
                if each["interval"]:
                    panel.vlines(
                        place, *np.multiply(scale, each["interval"]), color=line.get_color()
                    )
            panel.axhline(0, color="0.8", linewidth=0.8, zorder=0)
            panel.set_xticks(range(len(audit["bins"])), map(bin_label, audit["bins"]), rotation=40)
            panel.set(title=title, xlabel=f"Assistant {audit['unit']}")
        return _svg(figure)


def _figure(panels: int) -> tuple[Figure, Any]:
    figure = Figure((min(10, 4 * panels), 2.9), layout="constrained")
    return figure, figure.subplots(1, panels, squeeze=False)[0]


def _svg(figure: Figure) -> str:
    text = io.StringIO()
    figure.savefig(
        text, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"])
    )
    return "<svg" + text.getvalue().partition("<svg")[2]
