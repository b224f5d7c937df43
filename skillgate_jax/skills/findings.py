"""Where loaders report what is wrong with a user's files."""

import contextlib
import dataclasses
import logging
from collections.abc import Iterator, Sequence
from pathlib import Path

from skillgate_jax.errors import UserError

MAX_PROBLEMS = 100  # Of one file.
_PATHS_IN_WARNING = 3

_logger = logging.getLogger(__name__)


class Findings:
    """What a run wants: the first problem stops it, and warnings are logged."""

    def problem(self, error: UserError) -> None:
        raise error from None

    def warn(self, message: str) -> None:
        _logger.warning("%s", message)

    def warn_of_all(self, cause: str, paths: Sequence[Path]) -> None:
        """Reports one cause that several files share."""
        shown, others = paths[:_PATHS_IN_WARNING], paths[_PATHS_IN_WARNING:]
        more = f" and {len(others)} more" if others else ""
        self.warn(f"{cause}. In {', '.join(map(str, shown))}{more}.")
        for path in others:
            _logger.debug("%s. In %s.", cause, path)

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """Reports a `UserError` of the block as a problem."""
        try:
            yield
        except UserError as error:
            self.problem(error)


@dataclasses.dataclass
class AllFindings(Findings):
    """What a check wants: everything is noted, and loading goes on."""

    problems: list[str] = dataclasses.field(default_factory=list)
    warnings: list[str] = dataclasses.field(default_factory=list)

    def problem(self, error: UserError) -> None:
        self.problems.append(str(error))

    def warn(self, message: str) -> None:
        self.warnings.append(message)

    def warn_of_all(self, cause: str, paths: Sequence[Path]) -> None:
        self.warnings.extend(f"{path}: {cause}." for path in paths)


@dataclasses.dataclass
class FirstFindings(Findings):
    """Passes on what is found in one file, and gives up on a file that is wrong throughout."""

    findings: Findings
    path: Path
    count: int = 0

    def problem(self, error: UserError) -> None:
        self.count += 1
        if self.count > MAX_PROBLEMS:
            raise UserError(f"{self.path} has more problems. Mend the first {MAX_PROBLEMS}.")
        self.findings.problem(error)

    def warn(self, message: str) -> None:
        self.findings.warn(message)


STRICT = Findings()
