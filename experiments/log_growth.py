"""Time and memory to load other tools' logs, at a usual size and at ten times that.

python -m experiments.log_growth
"""

import json
import tempfile
import time
import tracemalloc
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from skillgate_jax.analysis.loading import iter_trajectories

_OUTPUT_CHARS = 2000


def episode(turns: int, output_chars: int = _OUTPUT_CHARS) -> dict[str, Any]:
    call = {"name": "exec", "arguments": {"command": "cat /skills/pdf/SKILL.md | head -n 40"}}
    said = {"role": "assistant", "content": "Let me look.", "tool_calls": [call]}
    return {"messages": [said, {"role": "tool", "content": "x" * output_chars}] * turns}


_JOBS: dict[str, tuple[int, Callable[[int], Iterable[dict[str, Any]]]]] = {
    "episodes of 10 turns": (100, lambda count: [episode(10)] * count),
    "turns in one episode": (300, lambda count: [episode(count)]),
    "characters in one result": (5_000_000, lambda count: [episode(1, count)]),
}


def measure(file: Path) -> tuple[float, float]:
    """CPU seconds, and the peak of Python's allocations in MB, which takes a second pass."""
    began = time.process_time()
    sum(1 for _ in iter_trajectories(file))
    seconds = time.process_time() - began
    tracemalloc.start()
    sum(1 for _ in iter_trajectories(file))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return seconds, peak / 1e6


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        file = Path(scratch) / "log.jsonl"
        for name, (usual, records) in _JOBS.items():
            for count in (usual, 10 * usual):
                file.write_text("".join(json.dumps(record) + "\n" for record in records(count)))
                print("{:,} {}: {:.2f} s, {:.1f} MB".format(count, name, *measure(file)))


if __name__ == "__main__":
    main()
