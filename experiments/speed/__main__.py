"""Times whole RL steps (sampling, reference pass, update), ours beside each peer's.

python -m experiments.speed --shape=short            with TRL, installed on first use
python -m experiments.speed --peers= --json          ours alone
"""

import dataclasses
import json
import os
import statistics
import subprocess
import sys
import venv
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import rich
from absl import app, flags
from rich.table import Table

from experiments.speed.workload import Workload
from skillgate_jax.runtime import cache_folder
from skillgate_jax.settings import DEFAULT_MODEL

SHAPES = {"short": {"prompt_tokens": 1024, "new_tokens": 64}}
_TRL_REQUIREMENTS = ("torch==2.13.0", "trl==1.21.0")
# The gain from reusing freed memory, which our process arranges for itself, goes to peers too.
_REUSE_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**62)}

_SHAPE = flags.DEFINE_enum("shape", "short", list(SHAPES), "The work in a step.")
_PEERS = flags.DEFINE_list("peers", ["trl"], "Who else to time; empty for ours alone.")
_MODEL = flags.DEFINE_string("model", DEFAULT_MODEL, "A Hugging Face name or folder.")
_STEPS = flags.DEFINE_integer("steps", 3, "Timed steps, after one to warm up.", lower_bound=1)
_TRL_VARIANTS = flags.DEFINE_list(
    "trl_variants",
    ["bfloat16/2"],
    "TRL's settings to try, as PRECISION/ROWS; the fastest counts. PRECISION is float32, autocast "
    "or bfloat16, and ROWS is how many of the 8 go through a backward pass at once.",
)
_JSON = flags.DEFINE_bool("json", False, "Print the result alone, as JSON.")
flags.register_validator("peers", lambda peers: set(peers) <= {"trl"}, "The only peer is trl.")


def measure(python: str | Path, module: str, work: Workload, **variables: str) -> dict[str, Any]:
    """Runs one contender in a process of its own, so that its peak memory is its own."""
    command = [python, "-m", f"experiments.speed.{module}", json.dumps(dataclasses.asdict(work))]
    root, environment = Path(__file__).parents[2], os.environ | variables
    output = subprocess.check_output(command, cwd=root, env=environment, text=True)
    result = json.loads(output.splitlines()[-1])
    if (result["prompt_tokens"], result["new_tokens"]) != (work.prompt_tokens, work.new_tokens):
        raise RuntimeError(f"{module} did other work than it was given: {result}")
    return result | {"step_seconds": statistics.median(result["seconds"][work.warm_up :])}


def peer_python(name: str, requirements: Sequence[str]) -> Path:
    """The interpreter of a peer's own environment, which is made on first use."""
    folder = cache_folder() / "peers" / name
    python = folder / "bin" / "python"
    if not python.exists():
        venv.create(folder, with_pip=True)
    subprocess.check_call([python, "-m", "pip", "install", "-q", *requirements], stdout=sys.stderr)
    return python


def table(ours: dict[str, Any], peers: Sequence[dict[str, Any]]) -> Table:
    shown = Table("", "Setting", "Step (s)", "First step (s)", "Peak (GB)", "Ours is faster by")
    for result in (ours, *peers):
        ratio = result["step_seconds"] / ours["step_seconds"]
        shown.add_row(
            "SkillGate" if result is ours else result["version"],
            result["setting"],
            *(
                f"{x:.1f}"
                for x in (result["step_seconds"], result["seconds"][0], result["peak_gb"])
            ),
            "" if result is ours else f"{ratio:.1f}x",
        )
    return shown


def main(_: Sequence[str]) -> None:
    shape = SHAPES[_SHAPE.value]
    work = Workload(model=_MODEL.value, steps=_STEPS.value, variant="", **shape)
    ours, tried = measure(sys.executable, "ours", work), []
    if "trl" in _PEERS.value:
        python = peer_python("trl", _TRL_REQUIREMENTS)
        variants = [dataclasses.replace(work, variant=name) for name in _TRL_VARIANTS.value]
        tried = [measure(python, "trl_peer", variant, **_REUSE_MEMORY) for variant in variants]
    if not _JSON.value:
        rich.print(table(ours, tried))
        return
    peers = {}
    if tried:
        best = min(tried, key=lambda result: result["step_seconds"])
        speedup = best["step_seconds"] / ours["step_seconds"]
        peers["trl"] = best | {"speedup": speedup, "tried": tried}
    print(json.dumps({"shape": _SHAPE.value, **ours, "peers": peers}, indent=1))


if __name__ == "__main__":
    app.run(main)
