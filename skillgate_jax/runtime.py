"""The process as a whole: its caches, its compilations and its memory."""

import contextlib
import ctypes
import dataclasses
import functools
import os
import platform
import re
from collections.abc import Callable, Iterator
from pathlib import Path

import jax
import platformdirs

from skillgate_jax.errors import UserError, cause_of

_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8
_COMPILE_EVENT = "/jax/core/compile/backend_compile_duration"
_MAPPINGS, _MAPPING_LIMIT = Path("/proc/self/maps"), Path("/proc/sys/vm/max_map_count")
_OUT_OF_MEMORY = re.compile("RESOURCE_EXHAUSTED|Out of memory")
# For the programs that do the work. XLA uses half of an AVX-512 register unless it is told.
TUNED = {"xla_cpu_prefer_vector_width": 512}


@dataclasses.dataclass
class _Compilations:
    count: int = 0
    when_mappings_were_counted: int = 0

    def add(self) -> None:
        self.count += 1


_compilations = _Compilations()


def cache_folder() -> Path:
    """Where compiled programs and warm starts are kept: $SKILLGATE_CACHE, or the user's cache."""
    return Path(os.environ.get("SKILLGATE_CACHE") or platformdirs.user_cache_dir("skillgate"))


def compilations() -> int:
    """How many programs this process has compiled, or fetched from the compile cache."""
    return _compilations.count


def make_room_for_programs() -> None:
    """Unloads all compiled programs before there are too many. Those still needed load again.

    A CPU program takes hundreds of memory mappings, and a process aborts at Linux's limit on them.
    """
    if _compilations.when_mappings_were_counted != compilations() and _MAPPING_LIMIT.exists():
        _compilations.when_mappings_were_counted = compilations()
        if _MAPPINGS.read_bytes().count(b"\n") > 0.7 * int(_MAPPING_LIMIT.read_text()):
            jax.clear_caches()


@contextlib.contextmanager
def explaining_memory(work: str, flags: str) -> Iterator[None]:
    """Turns running out of memory into advice, with the `flags` to lower for this work."""
    try:
        yield
    except (jax.errors.JaxRuntimeError, MemoryError) as error:
        if not isinstance(error, MemoryError) and not _OUT_OF_MEMORY.search(str(error)):
            raise
        raise UserError(
            f"{work} ran out of memory ({cause_of(error)}). Lower {flags}, or split the work over "
            "more devices with --mesh. --dry_run shows what each device needs."
        ) from error


@functools.cache
def prepare_process() -> None:
    """Turns on the compile cache, unless the user has, and keeps freed memory for the next step.

    Call it early. Threads that have already allocated keep heaps that do not keep large blocks.
    """
    _after_compiling(_compilations.add)
    if jax.config.values["jax_compilation_cache_dir"] is None:
        jax.config.update("jax_compilation_cache_dir", str(cache_folder() / "compiled"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)
    if platform.libc_ver()[0] == "glibc":
        # XLA allocates its temporaries anew for each call. By default glibc hands large blocks
        # straight back to the kernel, and every step then pays for faulting them in again.
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_ARENA_MAX, 1)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, -1)  # Never.
        # A long compilation leaves holes, which the program's large blocks do not fit.
        _after_compiling(lambda: libc.malloc_trim(0), least_seconds=2)


def _after_compiling(act: Callable[[], object], least_seconds: float = 0) -> None:
    def listen(event: str, duration_secs: float, **_: object) -> None:
        if event == _COMPILE_EVENT and duration_secs >= least_seconds:
            act()

    jax.monitoring.register_event_duration_secs_listener(listen)
