"""Runs the methods that go past the paper, and writes their page. The same command resumes.

python -m experiments.beyond --cells='hard-*'
python -m experiments.beyond --skills=DIR --sets=DIR --minutes=120
"""

import fnmatch
import json
import math
import time
from pathlib import Path

from absl import flags

from experiments.beyond.arms import CELLS
from experiments.beyond.page import page
from experiments.beyond.runs import measure
from experiments.cell_files import Result, store
from experiments.launch import launch
from experiments.reproduce.cells import Cell
from skillgate_jax.errors import UserError

_ROOT = Path(__file__).parents[2]
_RESULTS = _ROOT / "experiments/results"
_SKILLS = flags.DEFINE_string("skills", None, "The real library. Without it, the benchmark alone.")
_SETS = flags.DEFINE_string("sets", None, "A folder of its task files, such as nvidia.jsonl.")
_CELLS = flags.DEFINE_list("cells", ["*"], "Patterns of the cells to run.")
_MINUTES = flags.DEFINE_float("minutes", math.inf, "No cell begins later. 0 only writes the page.")
_OUT = flags.DEFINE_string("out", "runs/beyond", "For the runs.")
flags.register_multi_flags_validator(
    ["skills", "sets"], lambda given: len(set(map(bool, given.values()))) == 1, "Give both."
)


def file_of(name: str) -> Path:
    arm, seed = CELLS[name]
    if arm.swept:
        return _RESULTS / f"reproduce/demo/{Cell('demo', arm.swept, seed).name}.json"
    return _RESULTS / f"beyond/{name}.json"


def result_of(name: str) -> Result:
    result = json.loads(file_of(name).read_bytes())
    # A cell of the paper's comparison is its last evaluation alone.
    return result | {"after": result} if CELLS[name][0].swept else result


def write_page() -> None:
    results = {name: result_of(name) for name in CELLS if file_of(name).exists()}
    (_ROOT / "docs/beyond.md").write_text(page(results), encoding="utf-8")


def run_cells() -> None:
    deadline, sets = time.monotonic() + 60 * _MINUTES.value, _SETS.value and Path(_SETS.value)
    own = [name for name, (arm, _) in CELLS.items() if not arm.swept]
    wanted = [name for name in own if any(fnmatch.fnmatch(name, p) for p in _CELLS.value)]
    if not wanted:
        raise UserError(f"No cell matches. They are {', '.join(own)}.")
    for name in wanted:
        (arm, seed), file = CELLS[name], file_of(name)
        if not file.exists() and time.monotonic() < deadline and (sets or not arm.task_set):
            changes = {"seed": seed, "skills": _SKILLS.value, "out": Path(_OUT.value, name)}
            store(file, measure(arm, changes, sets or None))
            write_page()
    write_page()


if __name__ == "__main__":
    launch(run_cells)
