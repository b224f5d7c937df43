"""Checks SkillGate on one GPU, offline and in under ten minutes.

python -m experiments.gpu_check                     everything
python -m experiments.gpu_check --checks=long_step  the step of Qwen3.5-9B alone; needs 80 GB
"""

import os
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from absl import app, flags

from experiments.speed.gpu_process import measure, require_gpu
from experiments.speed.gpu_workload import QWEN3_5_9B

_ROOT = Path(__file__).parents[1]
_ATTENTION_TESTS = Path("tests/models/test_cudnn.py")
_MOST_PROCESSES = 16
_TEST_ENVIRONMENT = {
    "HF_HUB_OFFLINE": "1",
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",  # The processes share the card.
    "XLA_FLAGS": "--xla_gpu_autotune_level=0",  # Tiny products are not worth tuning.
}
_PROMPT, _EPISODE = 16_385, 65_536


def suite() -> bool:
    """The tests that need no download. They mostly compile, so they run side by side."""
    side_by_side = ("--numprocesses=logical", f"--maxprocesses={_MOST_PROCESSES}")
    run = _pytest(Path("tests"), *side_by_side, "--dist=worksteal")
    print(run.stdout)
    return run.returncode == 0


def attention() -> bool:
    """cuDNN's outputs and gradients against one plain softmax. A skipped test is a failure."""
    run = _pytest(_ATTENTION_TESTS, "-s", "-k", "test_cudnn_matches")
    print(run.stdout)
    return run.returncode == 0 and "skipped" not in run.stdout


def long_step() -> bool:
    """A LoRA update of Qwen3.5-9B's architecture on two episodes, the fewest with an advantage."""
    shape = {"prompt": _PROMPT, "response": _EPISODE - _PROMPT, "episodes": 2, "shared": True}
    step = measure("gpu_ours", "update", architecture=QWEN3_5_9B, steps=1, **shape)
    print(
        f"Two episodes of {_EPISODE:,} tokens: {step['step_seconds']:.1f} s a step, "
        f"{step['seconds'][0]:.1f} s with compilation, {step['peak_gb']:.1f} GB at the peak, "
        f"gradient norm {step['grad_norm']:.3g}."
    )
    return True  # The update raises unless its gradient is finite and not zero.


def _pytest(file: Path, *options: str) -> subprocess.CompletedProcess[str]:
    command = [sys.executable, "-m", "pytest", "-q", "-m", "not pretrained", *options, str(file)]
    return subprocess.run(
        command,
        cwd=_ROOT,
        env=os.environ | _TEST_ENVIRONMENT,
        text=True,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    )


CHECKS = {check.__name__: check for check in (suite, attention, long_step)}
_CHECKS = flags.DEFINE_list("checks", list(CHECKS), "Which checks to run.")
flags.register_validator(
    "checks", lambda names: set(names) <= set(CHECKS), f"Choose from {[*CHECKS]}."
)


def main(_: Sequence[str]) -> int:
    os.environ.setdefault("XLA_PYTHON_CLIENT_MEM_FRACTION", "0.9")  # JAX takes 75% by default.
    print("{card}, {version}".format(**require_gpu()), flush=True)
    outcomes = []
    for name in _CHECKS.value:
        began = time.perf_counter()
        outcomes.append(CHECKS[name]())
        verdict = "passed" if outcomes[-1] else "FAILED"
        print(f"{name} {verdict} in {time.perf_counter() - began:.0f} s", flush=True)
    return int(not all(outcomes))


if __name__ == "__main__":
    app.run(main)
