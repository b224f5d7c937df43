"""Runs the paper's comparison cell by cell, and writes its page. The same command resumes.

python -m experiments.reproduce --minutes=120
python -m experiments.reproduce --cells='long-*-seed0,demo-bm25-*'
python -m experiments.reproduce --preset=paper --skills=DIR --tasks=DIR --sft_data=SFT
"""

import json
import math
from pathlib import Path

from absl import flags

import skillgate_jax as sg
from experiments.launch import launch
from experiments.reproduce.page import write_page
from experiments.reproduce.sweep import Sweep
from skillgate_jax import hosts

_ROOT = Path(__file__).parents[2]
_PRESET = flags.DEFINE_enum("preset", "demo", list(sg.PRESETS), "demo covers long too.")
_DATA = {
    "skills": flags.DEFINE_string("skills", None, "The skill library."),
    "tasks": flags.DEFINE_string("tasks", None, "Tasks with verifiers."),
    "slates": flags.DEFINE_string("slates", None, "Frozen slates, or the paper's manifests."),
    "warm_start_data": flags.DEFINE_string("sft_data", None, "The result of `skillgate sft`."),
}
_SET = flags.DEFINE_string("set", "{}", "Further settings of TrainConfig, as a JSON object.")
_CELLS = flags.DEFINE_list("cells", ["*"], "Patterns of the cells to run.")
_MINUTES = flags.DEFINE_float("minutes", math.inf, "No cell begins later. 0 only writes the page.")
_LIST = flags.DEFINE_bool("list", False, "Only name the cells that are left, in order.")
_RESULTS = flags.DEFINE_string("results", None, "By default experiments/results/reproduce/PRESET.")
_OUT = flags.DEFINE_string("out", None, "For the runs; by default runs/reproduce/PRESET.")


def reproduce() -> None:
    preset, data = _PRESET.value, {name: flag.value for name, flag in _DATA.items() if flag.value}
    changes = data | json.loads(_SET.value)
    ours = preset == "demo" and not _RESULTS.value
    if ours and data:
        raise sg.UserError("The results of demo are the built-in benchmark's. Give --results.")
    folder = Path(_RESULTS.value or _ROOT / "experiments/results/reproduce" / preset)
    page = _ROOT / "docs/reproduction.md" if ours else folder / "reproduction.md"
    sweep = Sweep(preset, changes, folder, Path(_OUT.value or f"runs/reproduce/{preset}"))
    if _LIST.value:
        print(*(cell.name for cell in sweep.pending(_CELLS.value)), sep="\n")
        return
    for cell in sweep.run(_CELLS.value, 60 * _MINUTES.value):
        print(f"== {cell.name} is done", flush=True)
        hosts.once(write_page)(sweep.results(), preset, page)
    hosts.once(write_page)(sweep.results(), preset, page)
    print(f"{len(sweep.pending(['*']))} cells are left. Page: {page}")


if __name__ == "__main__":
    launch(reproduce)
