"""Who is timed, in which environment and at which settings."""

import subprocess
import sys
from pathlib import Path

from experiments.speed.process import measure
from experiments.speed.workload import Figures, Workload
from skillgate_jax.models.precision import resolve_dtype
from skillgate_jax.runtime import cache_folder

NAMES = {"ours": "SkillGate", "trl": "TRL", "tunix": "Tunix"}
_REQUIREMENTS = {
    "trl": ("trl==1.21.1", "torch==2.16.0", "peft==0.22.0"),
    "tunix": ("google-tunix==0.1.8", "jax==0.11.0", "flax==0.12.8"),
}
# Tunix needs Grain, which has no build for Python 3.15.
_PYTHONS = {"trl": sys.executable, "tunix": "python3.14"}
# The gain from reusing freed memory, which our process arranges for itself, goes to peers too.
_REUSE_MEMORY = {
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": str(2**62),
    "MALLOC_ARENA_MAX": "1",
}
COLD_CACHE = {"JAX_ENABLE_COMPILATION_CACHE": "false"}
# XLA's usual schedule on a CPU runs all recomputation first, so rematerialisation saves nothing.
_FRUGAL = {"XLA_FLAGS": "--xla_cpu_scheduler_type=CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED"}
# The mean gap in log-probability beyond which a peer is not running our model.
_MOST_GAP = {"float32": 1e-3, "bfloat16": 0.2}

TRL_SETTINGS = {
    "dtype": "bfloat16",
    "autocast": False,
    "attention": "sdpa",
    "generation": "static",
    "rows": 1,
    "reuse_memory": True,
}


def best_settings(side: str, shape: str) -> Figures:
    """The fastest found on a CPU. `rows` go through the reference and backward passes at once."""
    if side == "tunix":
        # Without remat only `short` fits in 24 GB, and not even that with reused memory.
        return {"dtype": "float32", "rows": 1, "remat": shape != "short", "reuse_memory": False}
    # TRL gets our precision: bfloat16 would cripple it on a CPU that lacks the instructions.
    return TRL_SETTINGS | {"dtype": resolve_dtype("auto")} if side == "trl" else {}


def whole_steps(side: str, work: Workload, python: str | Path | None = None) -> Figures:
    """One side's figures. A peer runs in its own environment, unless `python` names another."""
    if side == "ours":
        return measure("ours", "whole_steps", COLD_CACHE, work=work)
    variables = COLD_CACHE | (_REUSE_MEMORY if work.settings["reuse_memory"] else {})
    variables |= _FRUGAL if work.settings.get("remat") else {}
    python = python or _peer_python(side)
    figures = measure(f"{side}_peer", "whole_steps", variables, python, work=work)
    gap = measure("ours", "log_prob_gap", work=work, **figures.pop("probe"))
    if not gap < _MOST_GAP[work.settings["dtype"]]:
        figures["error"] = f"log-probabilities differ from ours by {gap:.3f}"
    return figures | {"settings": dict(work.settings), "log_prob_gap": gap}


def _peer_python(name: str) -> Path:
    """The interpreter of a peer's own environment, which is made on first use."""
    folder = cache_folder() / "peers" / _REQUIREMENTS[name][0]
    python = folder / "bin" / "python"
    if not python.exists():
        subprocess.check_call([_PYTHONS[name], "-m", "venv", folder])
    install = [str(python), "-m", "pip", "install", "-q", *_REQUIREMENTS[name]]
    subprocess.check_call(install, stdout=sys.stderr)
    return python
