"""Times updates, whole steps and decoding on one GPU, offline, with random bfloat16 weights.

python -m experiments.speed.gpu                    every row; TRL's need trl and peft installed
python -m experiments.speed.gpu --rows=agentic,trl --json
"""

import importlib.util
import json
import sys
from collections.abc import Sequence
from typing import Any

import rich
from absl import app, flags
from rich.table import Table

from experiments.speed.gpu_process import Figures, measure, require_gpu
from experiments.speed.gpu_workload import GROUPS, NEW_TOKENS, QWEN3_4B, QWEN3_SMALL, TURNS
from experiments.speed.workload import GROUP_SIZE

_PAPER = {"architecture": QWEN3_4B, "prompt": 18_000, "response": 10_000, "steps": 1}
_16K = {"architecture": QWEN3_4B, "prompt": 65, "response": 16_319, "steps": 3}
# Each row's function in `gpu_ours`, and its arguments.
ROWS: dict[str, tuple[str, dict[str, Any]]] = {
    "update_16k": ("update", _16K | {"episodes": 2, "shared": False}),
    "paper_shared": ("update", _PAPER | {"episodes": 8, "shared": True}),
    # Unshared episodes run one after another, so two have the rate of eight.
    "paper_unshared": ("update", _PAPER | {"episodes": 2, "shared": False}),
    "decode_8": ("decoding", {"architecture": QWEN3_4B, "groups": 1}),
    "decode_128": ("decoding", {"architecture": QWEN3_SMALL, "groups": GROUPS}),
    "agentic": ("agentic", {"steps": 3}),
}

_ROWS = flags.DEFINE_list("rows", [*ROWS, "trl"], "What to time.")
_TRL_VARIANTS = flags.DEFINE_list(
    "trl_variants",
    ["generate/4", "continuous_batching/4"],
    "TRL's settings to try, as BACK_END/ROWS. BACK_END is generate or continuous_batching, and "
    "ROWS is how many episodes go through a backward pass at once.",
)
_JSON = flags.DEFINE_bool("json", False, "Print the result alone, as JSON.")
flags.register_validator(
    "rows", lambda rows: set(rows) <= {*ROWS, "trl"}, f"Choose from {[*ROWS]}."
)


def checked(name: str, figures: Figures) -> Figures:
    """Logs a row as soon as it is known, and refuses one that trained on other token counts."""
    print(name, json.dumps(figures), file=sys.stderr, flush=True)
    if figures.get("trained_tokens") not in (None, GROUPS * GROUP_SIZE * TURNS * NEW_TOKENS):
        raise RuntimeError(f"{name} did other work than it was given: {figures}")
    return figures


def table(limits: Figures, rows: dict[str, Figures]) -> Table:
    title = (
        f"{limits['card']}, {limits['version']}: {limits['flops'] / 1e12:.0f} TFLOP/s, "
        f"{limits['bytes_per_second'] / 1e12:.2f} TB/s"
    )
    shown = Table("", "Step (s)", "First (s)", "Peak (GB)", "Tokens/s", "Bandwidth", title=title)
    for name, row in rows.items():
        if not row:
            shown.add_row(name, "not measured")
            continue
        tokens, read = row.get("tokens_per_second"), row.get("bytes_per_second")
        shown.add_row(
            name,
            *(f"{x:.2f}" for x in (row["step_seconds"], row["seconds"][0], row["peak_gb"])),
            f"{tokens:,.0f}" if tokens else "",
            f"{read / limits['bytes_per_second']:.0%}" if read else "",
        )
    return shown


def main(_: Sequence[str]) -> None:
    limits = checked("limits", require_gpu())
    rows: dict[str, Figures] = {}
    for name, (function, arguments) in ROWS.items():
        wanted = name in _ROWS.value
        rows[name] = checked(name, measure("gpu_ours", function, **arguments)) if wanted else {}
    with_trl = "trl" in _ROWS.value and importlib.util.find_spec("trl") is not None
    for variant in _TRL_VARIANTS.value:
        name, arguments = f"trl {variant}", {"variant": variant, "steps": 1}
        rows[name] = checked(name, measure("gpu_trl", "agentic", **arguments)) if with_trl else {}
    if _JSON.value:
        print(json.dumps({"limits": limits, "rows": rows}, indent=1))
    else:
        rich.print(table(limits, rows))


if __name__ == "__main__":
    app.run(main)
