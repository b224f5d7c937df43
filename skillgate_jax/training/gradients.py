"""The gradient of a loss over a laid-out batch, with one forward and backward pass a prompt.

Each micro-batch is differentiated with respect to the weights and to its prompts' state: keys,
values and DeltaNet memory. The state's gradients are summed, and pulled back through the prompts
once.
"""

from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from skillgate_jax.models.decoder import Decoder
from skillgate_jax.models.state import State
from skillgate_jax.training.layout import MicroBatches, Passes
from skillgate_jax.training.losses import Loss, Metrics


def batch_gradient(
    model: Decoder,
    reference: Decoder,
    passes: Passes,
    micro_batches: MicroBatches,
    loss: Loss,
    temperature: float,
) -> tuple[nnx.State, Metrics]:
    """The gradient for the model's trained weights, and the loss's metrics with "loss" itself.

    If the loss ignores the reference's scores, the compiler drops the reference's passes.
    """
    graph, weights, frozen = model.split()
    busy = passes.micro_batch_count > 0
    busy_first = jnp.argsort(~busy)

    def micro_loss(weights: nnx.State, past: State, ref_past: State, micro: MicroBatches) -> Any:
        logp = _log_probs(nnx.merge(graph, weights, frozen), past, micro, temperature)
        ref_logp = _log_probs(reference, ref_past, micro, temperature)
        value, metrics = loss(logp[micro.row_of], ref_logp[micro.row_of], micro.targets)
        return value, {**metrics, **_sampler_gap(logp, micro), "loss": value}

    def add_pass(index: Array, totals: tuple[nnx.State, Metrics]) -> tuple[nnx.State, Metrics]:
        laid_out = jax.tree.map(lambda x: x[busy_first[index]], (passes, micro_batches))
        (prompts, lengths, count), micros = laid_out
        past, pull_back, sizes = jax.vjp(
            lambda weights: _split(nnx.merge(graph, weights, frozen)(prompts, lengths)[1]),
            weights,
            has_aux=True,
        )
        ref_past = reference(prompts, lengths)[1]

        def add_micro_batch(index: Array, sums: tuple) -> tuple:
            micro = jax.tree.map(lambda x: x[index], micros)
            gradients, metrics = jax.grad(
                lambda weights, past: micro_loss(weights, _join(past, sizes), ref_past, micro),
                argnums=(0, 1),
                has_aux=True,
            )(weights, past)
            return _add(sums[0], gradients), _add_metrics(sums[1], metrics)

        start = ((totals[0], _zeros(past)), totals[1])
        (gradient, d_past), metrics = jax.lax.fori_loop(0, count, add_micro_batch, start)
        (through_prompts,) = pull_back(jax.tree.map(lambda d, x: d.astype(x.dtype), d_past, past))
        return _add(gradient, through_prompts), metrics

    example = jax.tree.map(lambda x: x[0, 0], micro_batches)
    _, metric_shapes = jax.eval_shape(micro_loss, weights, State(), State(), example)
    return jax.lax.fori_loop(0, busy.sum(), add_pass, _zeros((weights, metric_shapes)))


def _log_probs(
    model: Decoder, past: State, micro: MicroBatches, temperature: float
) -> Float[Array, "R S"]:
    hidden, _ = model(micro.tokens, micro.lengths, past)
    scored = jnp.take_along_axis(hidden, micro.positions[..., None], axis=1)
    return model.token_log_probs(scored, micro.next_tokens, micro.counts, temperature)


def _sampler_gap(logp: Float[Array, "R S"], micro: MicroBatches) -> Metrics:
    """How far the sampler's scores are from the trainer's; both are 0 past a row's count."""
    gap = jnp.abs(logp - micro.sampled_log_probs)
    return {
        "sum/sampler_gap": gap.sum(),
        "max/sampler_gap": gap.max(),
        "sum/scored": micro.counts.sum(),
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


def _add_metrics(total: Metrics, more: Metrics) -> Metrics:
    return {
        name: (jnp.maximum if name.startswith("max/") else jnp.add)(value, more[name])
        for name, value in total.items()
    }
