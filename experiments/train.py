"""An absl launcher: trains a preset for each method and seed, one folder each. It resumes.

python -m experiments.train --preset=demo --seeds=0,1,2 --out=runs/demo-seeds
python -m experiments.train --methods=skillgate,outcome_only --set='{"horizon": 4}' --out=runs/h4
"""

import itertools
import json
from pathlib import Path

import rich
from absl import flags

import skillgate_jax as sg
from experiments.launch import launch

_PRESET = flags.DEFINE_enum("preset", "demo", list(sg.PRESETS), "The settings to start from.")
_METHODS = flags.DEFINE_list("methods", ["skillgate"], "The credit rules to train with.")
_SEEDS = flags.DEFINE_list("seeds", ["0"], "The seeds to train with.")
_SET = flags.DEFINE_string("set", "{}", "Further settings of TrainConfig, as a JSON object.")
_OUT = flags.DEFINE_string("out", None, "The folder that gets the runs.", required=True)


def main() -> None:
    preset, changes = sg.PRESETS[_PRESET.value], json.loads(_SET.value)
    for method, seed in itertools.product(_METHODS.value, map(int, _SEEDS.value)):
        out = Path(_OUT.value) / f"{method}-seed{seed}"
        print(f"== {out}", flush=True)
        rich.print(sg.train(preset(**changes | {"method": method, "seed": seed, "out": out})))


if __name__ == "__main__":
    launch(main)
