"""Trajectories on disk: JSON Lines, with arrays as base64 of little-endian 32-bit numbers."""

import base64
import dataclasses
import json
from collections.abc import Iterable
from typing import Any

import numpy as np
import pydantic

from skillgate_jax.agent.trajectory import Span, TokenRecord, Trajectory

_ARRAYS = {"prompt": "<i4", "response": "<i4", "log_probs": "<f4"}
_TYPES = {field.name: field.type for field in dataclasses.fields(Trajectory)}
_FIELDS: dict[str, Any] = {name: (kind, None) for name, kind in _TYPES.items() if name != "tokens"}
# Rebuilds the tuples, enums and dataclasses that JSON flattened, and refuses any other shape.
_Record = pydantic.create_model(
    "Record", __config__=pydantic.ConfigDict(extra="forbid", coerce_numbers_to_str=True), **_FIELDS
)
_SPANS = pydantic.TypeAdapter(tuple[Span, ...])


def to_lines(trajectories: Iterable[Trajectory]) -> str:
    return "".join(json.dumps(_to_record(trajectory)) + "\n" for trajectory in trajectories)


def from_record(record: dict[str, Any]) -> Trajectory:
    """Raises `ValueError`, `LookupError` or `TypeError` for a record that is damaged."""
    fields = _Record.model_validate({key: x for key, x in record.items() if key != "tokens"})
    trajectory = Trajectory(
        **{name: getattr(fields, name) for name in fields.model_fields_set},
        tokens=None if record["tokens"] is None else _tokens(record["tokens"]),
    )
    _check_references(trajectory)
    return trajectory


def _to_record(trajectory: Trajectory) -> dict[str, Any]:
    record = dataclasses.asdict(trajectory)
    for name, dtype in _ARRAYS.items() if record["tokens"] else ():
        record["tokens"][name] = base64.b64encode(record["tokens"][name].astype(dtype)).decode()
    return record


def _tokens(record: dict[str, Any]) -> TokenRecord:
    arrays = {n: np.frombuffer(base64.b64decode(record[n]), dtype) for n, dtype in _ARRAYS.items()}
    return TokenRecord(turn_spans=_SPANS.validate_python(record["turn_spans"]), **arrays)


def _check_references(trajectory: Trajectory) -> None:
    if not all(isinstance(m[key], str) for m in trajectory.messages for key in ("role", "content")):
        raise ValueError("a message's role or content is not text")
    turns, reads, tokens = len(trajectory.turns), trajectory.reads, trajectory.tokens
    if not all(0 <= read.turn < turns for read in reads):
        raise ValueError("a read is in no turn")
    if tokens is not None:
        spans = [*tokens.turn_spans, *(s for r in reads for s in (r.call_span, r.name_span) if s)]
        if not all(0 <= start <= end <= len(tokens.response) for start, end in spans):
            raise ValueError("a span lies outside the tokens")
