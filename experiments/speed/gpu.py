"""Times updates, whole steps and decoding on one GPU, offline, with random bfloat16 weights.

python -m experiments.speed.gpu                    every row; TRL's need trl and peft installed
python -m experiments.speed.gpu --rows=agentic,trl --json
"""

import concurrent.futures
import importlib
import importlib.util
import json
import multiprocessing
import sys
from collections.abc import Sequence
from typing import Any

import rich
from absl import app, flags
from rich.table import Table

from experiments.speed.gpu_workload import GROUPS, NEW_TOKENS, QWEN3_4B, QWEN3_SMALL, TURNS
from experiments.speed.workload import GROUP_SIZE

Figures = dict[str, Any]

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
    ["generate/4"],
    "TRL's settings to try, as BACK_END/ROWS. BACK_END is generate or continuous_batching, and "
    "ROWS is how many episodes go through a backward pass at once.",
)
_JSON = flags.DEFINE_bool("json", False, "Print the result alone, as JSON.")
flags.register_validator(
    "rows", lambda rows: set(rows) <= {*ROWS, "trl"}, f"Choose from {[*ROWS]}."
)


def measure(module: str, function: str, **arguments: Any) -> Figures:
    """Calls a function in a process of its own, which has the whole card and its own peak."""
    context = multiprocessing.get_context("spawn")
    with concurrent.futures.ProcessPoolExecutor(1, context) as process:
        figures = process.submit(_call, module, function, arguments).result()
    print(module, function, json.dumps(figures), file=sys.stderr, flush=True)
    if figures.get("trained_tokens") not in (None, GROUPS * GROUP_SIZE * TURNS * NEW_TOKENS):
        raise RuntimeError(f"{module} did other work than it was given: {figures}")
    return figures


def _call(module: str, function: str, arguments: dict[str, Any]) -> Figures:
    sys.stdout = sys.stderr
    return getattr(importlib.import_module(f"experiments.speed.{module}"), function)(**arguments)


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
    if not (limits := measure("gpu_ours", "limits")):
        sys.exit("Not measured: JAX finds no GPU. Install it with `pip install '.[cuda12]'`.")
    rows = {
        name: measure("gpu_ours", function, **arguments) if name in _ROWS.value else {}
        for name, (function, arguments) in ROWS.items()
    }
    with_trl = "trl" in _ROWS.value and importlib.util.find_spec("trl") is not None
    for variant in _TRL_VARIANTS.value:
        figures = measure("gpu_trl", "agentic", variant=variant, steps=1) if with_trl else {}
        rows[f"trl {variant}"] = figures
    if _JSON.value:
        print(json.dumps({"limits": limits, "rows": rows}, indent=1))
    else:
        rich.print(table(limits, rows))


if __name__ == "__main__":
    app.run(main)
