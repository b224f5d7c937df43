"""An absl launcher: the paper's recipe for each method, from one SFT stage, then their comparison.

python -m experiments.paper --skills=DIR --tasks=DIR --sft_data=SFT --out=runs/paper-arms
python -m experiments.paper ... --set='{"mesh": "fsdp=8,tensor=2", "hosts": "auto"}'
"""

import json
from pathlib import Path

import jax
import rich
from absl import flags

import skillgate_jax as sg
from experiments.launch import launch
from skillgate_jax.analysis.results import comparison_tables
from skillgate_jax.presets import paper

_SKILLS = flags.DEFINE_string("skills", None, "The skill library.", required=True)
_TASKS = flags.DEFINE_string("tasks", None, "Tasks with verifiers.", required=True)
_SLATES = flags.DEFINE_string("slates", None, "Frozen slates, or the paper's manifests.")
_SFT_DATA = flags.DEFINE_string("sft_data", None, "The result of `skillgate sft`.")
_METHODS = flags.DEFINE_list("methods", ["outcome_only", "skillgate"], "The baseline comes first.")
_SET = flags.DEFINE_string("set", "{}", "Further settings of TrainConfig, as a JSON object.")
_OUT = flags.DEFINE_string("out", None, "The folder that gets the runs.", required=True)


def main() -> None:
    data = {flag.name: flag.value for flag in (_SKILLS, _TASKS, _SLATES)}
    config = paper(**{**data, "warm_start_data": _SFT_DATA.value, **json.loads(_SET.value)})
    runs = {method: Path(_OUT.value) / method for method in _METHODS.value}
    for method, out in runs.items():
        print(f"== {out}", flush=True)
        rich.print(sg.train(config.replace(method=method, out=out)))
    if len(runs) > 1 and jax.process_index() == 0:
        rich.print(*comparison_tables(sg.compare(*runs.values())))


if __name__ == "__main__":
    launch(main)
