"""Keeping a failed checkpoint to one message.

Orbax raises a failure to its caller. Besides, each of its threads logs the traceback, and the reads
and writes that it abandons each print another whenever they end.
"""

import contextlib
import functools
import logging
import re
import sys
import warnings
from collections.abc import Iterator
from typing import Any


@contextlib.contextmanager
def hushed() -> Iterator[None]:
    def is_wanted(record: logging.LogRecord) -> bool:
        return "orbax" not in record.pathname or record.levelno < logging.WARNING

    _ignore_abandoned_work()
    logger = logging.getLogger("absl")
    logger.addFilter(is_wanted)
    try:
        yield
    finally:
        logger.removeFilter(is_wanted)


@functools.cache
def _ignore_abandoned_work() -> None:
    """For the rest of the process, since some of it ends only when it is collected."""
    report = sys.unraisablehook

    def report_others(failure: Any) -> None:
        code = failure.exc_traceback and failure.exc_traceback.tb_frame.f_code
        # TensorStore calls back, from native code, into an event loop that Orbax has closed.
        too_late = failure.object is None and str(failure.exc_value) == "Event loop is closed"
        if not too_late and not (code and "orbax" in code.co_filename):
            report(failure)

    def is_wanted(record: logging.LogRecord) -> bool:
        if record.levelno < logging.ERROR:
            return True
        with_traceback = logging.Formatter("%(pathname)s %(message)s").format(record)
        return not re.search("orbax|tensorstore", with_traceback)

    sys.unraisablehook = report_others
    for name in ("absl", "asyncio"):
        logging.getLogger(name).addFilter(is_wanted)
    warnings.filterwarnings("ignore", "coroutine .* was never awaited", module="orbax")
