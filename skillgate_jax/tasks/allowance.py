"""A cap on the work that one command may cause, for code that runs in the trainer's process."""

import dataclasses


class OverspentError(Exception):
    """An allowance is used up."""


@dataclasses.dataclass
class Allowance:
    """Work is counted in characters handled, so that a command stops alike on any machine."""

    left: float

    def spend(self, work: float) -> None:
        self.left -= work
        if self.left < 0:
            raise OverspentError
