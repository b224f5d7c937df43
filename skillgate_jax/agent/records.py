"""Trajectories on disk: JSON Lines, with arrays as base64 of little-endian 32-bit numbers."""

import base64
import dataclasses
import json
from collections.abc import Iterable
from typing import Any

import numpy as np

from skillgate_jax.agent.trajectory import CreditSpan, ReadAction, Stop, TokenRecord, Trajectory
from skillgate_jax.skills.slate import Category, Slate

_ARRAYS = {"prompt": "<i4", "response": "<i4", "log_probs": "<f4"}


def to_lines(trajectories: Iterable[Trajectory]) -> str:
    return "".join(json.dumps(_to_record(trajectory)) + "\n" for trajectory in trajectories)


def from_record(record: dict[str, Any]) -> Trajectory:
    slate = record["slate"]
    typed: dict[str, Any] = {
        "slate": Slate(tuple(slate["names"]), tuple(map(Category, slate["categories"]))),
        "reads": tuple(map(_read, record["reads"])),
        "stop": Stop(record["stop"]),
        "tokens": record["tokens"] and _tokens(record["tokens"]),
        "credit": tuple(map(CreditSpan._make, record["credit"])),
    }
    return Trajectory(**record | typed)


def _to_record(trajectory: Trajectory) -> dict[str, Any]:
    record = dataclasses.asdict(trajectory)
    for name, dtype in _ARRAYS.items() if record["tokens"] else ():
        record["tokens"][name] = base64.b64encode(record["tokens"][name].astype(dtype)).decode()
    return record


def _read(record: dict[str, Any]) -> ReadAction:
    fields: dict[str, Any] = {k: tuple(v) if isinstance(v, list) else v for k, v in record.items()}
    fields["category"] = Category(record["category"])
    return ReadAction(**fields)


def _tokens(record: dict[str, Any]) -> TokenRecord:
    arrays = {n: np.frombuffer(base64.b64decode(record[n]), dtype) for n, dtype in _ARRAYS.items()}
    return TokenRecord(turn_spans=tuple(map(tuple, record["turn_spans"])), **arrays)
