"""Caps that the kernel cannot enforce for us, checked at intervals."""

import asyncio
import contextlib
import os
import re
import threading
from collections.abc import AsyncIterator, Callable
from pathlib import Path

from skillgate_jax.tasks.sandboxes.machine import Limits

_PAGE = os.sysconf("SC_PAGE_SIZE")
_INODE_BYTES = 1024  # Roughly what an empty file in memory costs the kernel.


@contextlib.asynccontextmanager
async def every(seconds: float, check: Callable[[], None]) -> AsyncIterator[None]:
    """Calls `check` from a thread, because decoding can hold up the event loop."""
    stopped = threading.Event()

    def watch() -> None:
        while not stopped.wait(seconds):
            check()

    thread = threading.Thread(target=watch, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stopped.set()
        await asyncio.to_thread(thread.join)


def exceeded_cap(proc: Path, disk: Path, limits: Limits) -> str:
    """Which cap the processes in a sandbox's `proc` have passed together; empty if none."""
    usage = {folder: _usage(folder) for folder in proc.iterdir() if folder.name.isdecimal()}
    # The kernel caps each shell's descendants. This catches an agent that keeps starting shells.
    if sum(threads for threads, _ in usage.values()) > 2 * limits.processes:
        return f"more than {limits.processes} processes"
    files = os.statvfs(disk)
    room = (limits.memory_mb << 20) - (files.f_files - files.f_ffree) * _INODE_BYTES
    # Resident sizes are quick to read, but count a shared page once for every process.
    if sum(resident for _, resident in usage.values()) <= room:
        return ""
    fair = sum(_fair_share(folder, resident) for folder, (_, resident) in usage.items())
    return f"more than {limits.memory_mb} MB of memory" if fair > room else ""


def _usage(process: Path) -> tuple[int, int]:
    try:
        fields = (process / "stat").read_bytes().rpartition(b")")[2].split()
        return int(fields[17]), int(fields[21]) * _PAGE
    except OSError, IndexError:  # It has just ended.
        return 0, 0


def _fair_share(process: Path, resident: int) -> int:
    try:
        share = re.search(rb"Pss:\s+(\d+)", (process / "smaps_rollup").read_bytes())
    except PermissionError:
        return resident
    except OSError:
        return 0
    return int(share[1]) << 10 if share else 0
