"""The errors that callers are meant to tell apart."""

import difflib
from collections.abc import Iterable


class UserError(ValueError):
    """A mistake in a file or setting. The message names the cause and the fix."""


class InfrastructureError(RuntimeError):
    """A workspace or verifier broke, which says nothing about the policy."""


class Terminated(SystemExit):
    """SIGTERM arrived. Uncaught, it ends the process with the status that the signal would have."""

    def __init__(self, *_: object):
        super().__init__(143)


def nearest(word: str, known: Iterable[str]) -> str:
    """A sentence that suggests what was meant, to end a message with; empty if nothing is near."""
    matches = difflib.get_close_matches(word, list(known), n=1)
    return f" Did you mean {matches[0]!r}?" if matches else ""


def cause_of(error: BaseException) -> str:
    """Another library's error in one short line, to quote in a message."""
    return str(error).strip().partition("\n")[0][:200] or type(error).__name__
