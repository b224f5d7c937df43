"""The gradient of a loss over one pass of a batch, with one forward and backward run a prompt.

Each micro-batch is differentiated with respect to the weights and to its prompts' state: keys,
values and DeltaNet memory. The state's gradients are summed, and pulled back through the prompts
once.
"""

import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from skillgate_jax.models.decoder import Decoder
from skillgate_jax.models.sharding import constrain_weights
from skillgate_jax.models.state import State
from skillgate_jax.training.layout import MicroBatches, Pass
from skillgate_jax.training.losses import Loss, Metrics

_vjp: Any = functools.partial(jax.vjp, has_aux=True)


def add_gradient(
    total: nnx.State,
    model_of: Callable[[nnx.State, Array | int], Decoder],
    weights: nnx.State,
    reference: Decoder,
    one_pass: Pass,
    loss: Loss,
    temperature: float,
) -> tuple[nnx.State, Metrics]:
    """Adds a pass's gradient to `total`, and gives the loss's metrics with "loss" itself.

    `model_of(weights, part)` is the model for the prompts, part 0, or for a micro-batch. If the
    loss ignores the reference's scores, the compiler drops the reference's passes.
    """
    prompts, lengths, count, micro_batches = one_pass
    ref_past = reference(prompts, lengths)[1]
    past, pull_back, sizes = _vjp(
        lambda weights: _split(model_of(weights, 0)(prompts, lengths)[1]), weights
    )

    def micro_loss(weights: nnx.State, past: State, index: Array | int) -> tuple[Array, Metrics]:
        micro = jax.tree.map(lambda x: x[index], micro_batches)
        logp = _log_probs(model_of(weights, index + 1), _join(past, sizes), micro, temperature)
        ref_logp = _log_probs(reference, ref_past, micro, temperature)
        return _measure(loss, logp, ref_logp, micro)

    # Each layer adds its share in place. A whole gradient of its own would be a model's worth.
    sums = jax.tree.map(jax.new_ref, total)

    def add_micro_batch(index: Array, carry: tuple[State, Metrics]) -> tuple[State, Metrics]:
        _, pull, metrics = _vjp(functools.partial(micro_loss, index=index), weights, past)
        returned = jax.tree.map(lambda _: jax.ad.GradValue(), past)  # type: ignore[attr-defined]
        _, d_past = pull.with_refs(sums, returned)(1.0)
        return _add(carry[0], d_past), add_metrics(jnp, carry[1], metrics)

    first = jax.tree.map(lambda x: x[0], micro_batches)
    scores = first.sampled_log_probs
    start = _zeros((past, jax.eval_shape(lambda: _measure(loss, scores, scores, first)[1])))
    d_past, metrics = jax.lax.fori_loop(0, count, add_micro_batch, start)
    pull_back.with_refs(sums)(jax.tree.map(lambda d, x: d.astype(x.dtype), d_past, past))
    return constrain_weights(jax.tree.map(jax.freeze, sums), reference.mesh), metrics


def _measure(
    loss: Loss, logp: Array, ref_logp: Array, micro: MicroBatches
) -> tuple[Array, Metrics]:
    value, metrics = loss(logp[micro.row_of], ref_logp[micro.row_of], micro.targets)
    return value, {**metrics, **_sampler_gap(logp, micro), "loss": value}


def _log_probs(
    model: Decoder, past: State, micro: MicroBatches, temperature: float
) -> Float[Array, "R S"]:
    hidden, _ = model(micro.tokens, micro.lengths, past)
    scored = jnp.take_along_axis(hidden, micro.positions[..., None], axis=1)
    return model.token_log_probs(scored, micro.next_tokens, micro.counts, temperature)


def _sampler_gap(logp: Float[Array, "R S"], micro: MicroBatches) -> Metrics:
    """How far the sampler's scores are from the trainer's; both are 0 past a row's count."""
    unsampled = jnp.isnan(micro.sampled_log_probs)
    gap = jnp.where(unsampled, 0, jnp.abs(logp - micro.sampled_log_probs))
    return {
        "sum/sampler_gap": gap.sum(),
        "max/sampler_gap": gap.max(),
        "sum/scored": micro.counts.sum() - unsampled.sum(),
    }


def _split(state: State) -> tuple[State, State]:
    """A state's floats, which have gradients, and its integers; each with None for the other."""
    return (
        jax.tree.map(lambda x: x if jnp.issubdtype(x.dtype, jnp.floating) else None, state),
        jax.tree.map(lambda x: None if jnp.issubdtype(x.dtype, jnp.floating) else x, state),
    )


def _join(floats: State, integers: State) -> State:
    return jax.tree.map(
        lambda x, n: n if x is None else x, floats, integers, is_leaf=lambda x: x is None
    )


def _zeros(tree: Any) -> Any:
    return jax.tree.map(lambda x: jnp.zeros(x.shape, jnp.float32), tree)


def _add(total: Any, more: Any) -> Any:
    return jax.tree.map(jnp.add, total, more)


def add_metrics(numpy: ModuleType, total: Metrics, more: Metrics) -> Metrics:
    return {
        name: (numpy.maximum if name.startswith("max/") else numpy.add)(value, more[name])
        for name, value in total.items()
    }
