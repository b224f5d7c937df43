"""What gets compared: one setting's runs, with a seed each."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

from skillgate_jax.analysis.stored_run import StoredRun
from skillgate_jax.errors import UserError

Source = str | Path | Sequence[str | Path]


@dataclasses.dataclass(frozen=True)
class Arm:
    """Runs, or files and folders of logs, that differ only by chance."""

    name: str
    paths: tuple[Path, ...]

    @property
    def runs(self) -> list[StoredRun]:
        return [run for run in map(StoredRun, self.paths) if run.exists()]


def find_arm(source: Source) -> Arm:
    """From a path, a list of paths, a folder of runs, or a pattern such as "runs/long-seed*"."""
    if not isinstance(source, str | Path):
        arms = [find_arm(each) for each in source]
        return Arm(" + ".join(arm.name for arm in arms), sum((arm.paths for arm in arms), ()))
    path = Path(source).expanduser()
    if path.exists():
        inside = [each for each in sorted(path.glob("*")) if StoredRun(each).exists()]
        return Arm(str(source), tuple(inside or [path]))
    if matches := sorted(path.parent.glob(path.name)):
        return Arm(str(source), tuple(matches))
    raise UserError(f"Nothing is at {source}. Give a run's folder, a log, or a pattern of them.")
