"""How likely a model finds each of several continuations of one prompt."""

from collections.abc import Sequence

import jax
import numpy as np
from jaxtyping import Array, Float

from skillgate_jax.models.buckets import bucket, pad_rows, prompt_bucket
from skillgate_jax.models.decoder import Decoder
from skillgate_jax.models.sharding import constrain
from skillgate_jax.models.state import State
from skillgate_jax.sampling.decoding import prefill

_ROWS = 16  # Continuations in one pass.


def continuation_log_probs(
    model: Decoder, prompt: Sequence[int], continuations: Sequence[Sequence[int]]
) -> Float[np.ndarray, "continuations"]:
    """Log-probabilities of whole continuations, up to a constant that they share.

    The prompt, and whatever all of the continuations begin with, is run once.
    """
    common = common_length([tokens[:-1] for tokens in continuations])
    *prefix, last = [*prompt, *continuations[0][:common]]
    shared = prefill(model, *pad_rows([prefix], prompt_bucket(len(prefix))))
    rows = [[last, *tokens[common:]] for tokens in continuations]
    rows += [[last]] * (-len(rows) % _ROWS)
    tokens, lengths = pad_rows(rows, bucket(max(map(len, rows)) - 1, least=8) + 1)
    scores = [
        _score(model, shared, tokens[start : start + _ROWS], lengths[start : start + _ROWS] - 1)
        for start in range(0, len(rows), _ROWS)
    ]
    return np.concatenate(scores)[: len(continuations)]


def common_length(rows: Sequence[Sequence[int]]) -> int:
    """How many tokens all of the rows begin with."""
    columns = list(zip(*rows, strict=False))
    return next((at for at, column in enumerate(columns) if len(set(column)) > 1), len(columns))


@jax.jit
def _score(model: Decoder, shared: State, tokens: Array, lengths: Array) -> Array:
    hidden, _ = model(tokens[:, :-1], lengths, shared)
    return constrain(model.token_log_probs(hidden, tokens[:, 1:], lengths).sum(-1), model.mesh)
