"""SIGTERM as an exception, raised only where the training state is whole."""

import contextlib
import signal
import threading
from collections.abc import Iterator

from skillgate_jax.errors import Terminated

_requested, _postponed = threading.Event(), threading.Event()


@contextlib.contextmanager
def deferred() -> Iterator[None]:
    """Holds SIGTERM back until the next `check`. Only the main thread can take signals."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGTERM, lambda *_: _requested.set())
    try:
        yield
        check()
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL if before is None else before)
        _requested.clear()


@contextlib.contextmanager
def postponed() -> Iterator[None]:
    """Has `check` pass for a while, where the training state is not whole."""
    _postponed.set()
    try:
        yield
    finally:
        _postponed.clear()


def check() -> None:
    if _requested.is_set() and not _postponed.is_set():
        raise Terminated
