"""Faults to inflict on a job, and a check of what its command then says."""

import contextlib
import errno
import logging
import os
import resource

import jax

from skillgate_jax.cli.main import main

TOO_LARGE = os.strerror(errno.EFBIG)


@contextlib.contextmanager
def disk_that_fills():
    """Yields `fill(size)`. After that the kernel refuses every write past `size` bytes of a file.

    Unlike a patched function, this also reaches the threads and native code of libraries.
    """
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    setting = "jax_persistent_cache_min_compile_time_secs"
    threshold = jax.config.values[setting]
    jax.config.update(setting, 1e9)  # The compile cache would keep half of a program.
    try:
        yield lambda size=16: resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        jax.config.update(setting, threshold)


def refusal(command, capsys, caplog):
    """The one message of a command that fails, with no traceback shown or logged beside it."""
    capsys.readouterr()
    caplog.clear()
    status = main([str(word) for word in command])
    shown = capsys.readouterr().err
    logged = [record for record in caplog.records if record.levelno > logging.INFO]
    assert (status, shown.count("skillgate: ")) == (2, 1), shown
    assert "Traceback" not in shown and not logged, shown + caplog.text
    return shown.partition("skillgate: ")[2]
