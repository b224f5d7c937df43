"""Runs a measurement in a process of its own, so that it has the device and its own peak."""

import importlib
import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parents[2]


def measure(
    module: str,
    function: str,
    variables: Mapping[str, str] | None = None,
    python: str | Path = sys.executable,
    /,
    **arguments: Any,
) -> Any:
    """Calls a function of a module of this package. What it prints goes to standard error."""
    with tempfile.NamedTemporaryFile() as result:
        subprocess.run(
            [python, "-m", __name__, module, function, result.name],
            input=pickle.dumps(arguments),
            stdout=sys.__stderr__,
            cwd=ROOT,
            env={**os.environ, **(variables or {})},
            check=True,
        )
        return pickle.load(result)


if __name__ == "__main__":
    module_name, function_name, result_path = sys.argv[1:]
    if module_name in ("ours", "wide_parts"):
        # As in a plain install. Where the tests' torch is present, transformers would import it.
        sys.modules["torch"] = None  # type: ignore[assignment]
    called = getattr(importlib.import_module(f"experiments.speed.{module_name}"), function_name)
    if sys.modules.get("torch", sys) is None:
        del sys.modules["torch"]  # transformers has looked by now, and SciPy trips over the None.
    Path(result_path).write_bytes(pickle.dumps(called(**pickle.load(sys.stdin.buffer))))
