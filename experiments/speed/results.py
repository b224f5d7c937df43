"""A run's JSON file, which is written after each cell so that the run can be taken up again."""

import dataclasses
import json
import os
import platform
import shlex
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from experiments.speed.process import ROOT
from experiments.speed.workload import Figures

FOLDER = ROOT / "experiments" / "results"
FORMAT = 1


@dataclasses.dataclass
class Results:
    """Cells by name. Each holds what was asked, its command and machine, and its figures."""

    path: Path
    cells: dict[str, Figures]

    @classmethod
    def open(cls, path: str | Path) -> Results:
        path = Path(path)
        if not path.exists():
            return cls(path, {})
        stored = json.loads(path.read_text())
        if stored.get("format") != FORMAT:
            sys.exit(f"{path} is not a file of this benchmark. Choose another --out.")
        return cls(path, stored["cells"])

    def fill(self, name: str, asked: Figures, measure: Callable[[], Figures], redo: bool) -> None:
        """Measures a cell, unless it has figures for the same request on the same machine."""
        known = self.cells.get(name, {})
        same = known.get("asked") == asked and known.get("hardware") == hardware()
        if same and "error" not in known and not redo:
            return
        print(f"Measuring {name}", file=sys.stderr, flush=True)
        try:
            figures = measure()
        except subprocess.CalledProcessError as error:
            figures = {"error": f"exit status {error.returncode}"}
        self.cells[name] = {
            "asked": asked,
            "command": _command(),
            "hardware": hardware(),
            **figures,
        }
        self.path.parent.mkdir(parents=True, exist_ok=True)
        partial = self.path.with_suffix(".partial")
        partial.write_text(json.dumps({"format": FORMAT, "cells": self.cells}, indent=1) + "\n")
        partial.replace(self.path)

    @property
    def failed(self) -> bool:
        return any("error" in cell for cell in self.cells.values())


def hardware() -> str:
    cpu_info = Path("/proc/cpuinfo")
    lines = cpu_info.read_text().splitlines() if cpu_info.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30
    return f"{next(names, platform.machine())}, {os.cpu_count()} cores, {memory:.0f} GiB"


def _command() -> str:
    module = sys.modules["__main__"].__spec__
    name = module.name.removesuffix(".__main__") if module else sys.argv[0]
    return shlex.join(["python", "-m", name, *sys.argv[1:]])
