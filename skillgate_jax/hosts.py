"""Several processes that run one job in step. With one process, none of this costs anything.

Every host must make the same calls in the same order.
"""

import functools
import json
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

from skillgate_jax.errors import Terminated, UserError

_SHARED_ERRORS = {error.__name__: error for error in (UserError, Terminated, OSError)}


def join(count: int | str, index: int | None, coordinator: str | None) -> None:
    """Connects to the other hosts. It must come before JAX computes anything."""
    if count == 1 or jax.distributed.is_initialized():
        return
    jax.config.update("jax_enable_preemption_service", False)  # It would swallow SIGTERM.
    try:
        jax.distributed.initialize(coordinator, None if count == "auto" else int(count), index)
    except (ValueError, RuntimeError) as error:
        raise UserError(f"--hosts={count} could not connect the hosts: {error}") from error


def alone() -> bool:
    return jax.process_count() == 1


def is_first() -> bool:
    """Whether this host is the one that writes files and shows progress."""
    return not jax.distributed.is_initialized() or jax.process_index() == 0


def own_share[Item](items: Sequence[Item]) -> Sequence[Item]:
    return items[jax.process_index() :: jax.process_count()]


def gathered(compute: Callable[[], Any]) -> list[Any]:
    """Every host's result, which must be JSON. A mistake or SIGTERM on one is raised on all."""
    if alone():
        return [compute()]
    try:
        outcome = {"result": compute()}
    except tuple(_SHARED_ERRORS.values()) as error:
        kind = next(name for name, each in _SHARED_ERRORS.items() if isinstance(error, each))
        outcome = {"error": kind, "message": str(error)}
    outcomes = [json.loads(text) for text in _exchange(json.dumps(outcome).encode())]
    for each in outcomes:
        if "error" in each:
            raise _SHARED_ERRORS[each["error"]](each["message"])
    return [each["result"] for each in outcomes]


def once[**Args](effect: Callable[Args, Any]) -> Callable[Args, None]:
    """Makes a change to shared files on the first host, while the others wait and do not read."""

    @functools.wraps(effect)
    def wrapped(*args: Args.args, **kwargs: Args.kwargs) -> None:
        gathered(lambda: None)
        gathered(lambda: is_first() and effect(*args, **kwargs) is None)

    return wrapped


def _exchange(message: bytes) -> list[bytes]:
    longest = int(multihost_utils.process_allgather(np.int32(len(message))).max())
    # JSON ignores the padding, and few sizes mean few compilations.
    padded = np.frombuffer(message.ljust(1 << max(8, longest.bit_length())), np.uint8)
    return [row.tobytes() for row in multihost_utils.process_allgather(padded)]
