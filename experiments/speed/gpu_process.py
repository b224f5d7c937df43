"""Runs a measurement in a process of its own, so that it has the whole card and its own peak."""

import concurrent.futures
import importlib
import multiprocessing
import os
import sys
from typing import Any

Figures = dict[str, Any]


def measure(module: str, function: str, **arguments: Any) -> Figures:
    """Calls a function of a module of this package."""
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(_call, module, function, arguments).result()


def require_gpu() -> Figures:
    """The card's name and measured limits. Exits if there is none, and turns cuDNN on otherwise."""
    os.environ.setdefault("SKILLGATE_CUDNN", "1")
    if not (limits := measure("gpu_ours", "limits")):
        sys.exit("Not measured: JAX finds no GPU. Install it with `pip install '.[cuda12]'`.")
    return limits


def _call(module: str, function: str, arguments: dict[str, Any]) -> Figures:
    sys.stdout = sys.stderr
    return getattr(importlib.import_module(f"experiments.speed.{module}"), function)(**arguments)
