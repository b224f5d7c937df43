"""The train step: a jitted Optax update over a device mesh, for any loss."""

import collections
import functools
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from jax.sharding import Mesh, NamedSharding

from skillgate_jax import hosts, termination
from skillgate_jax.models.decoder import Decoder
from skillgate_jax.models.mesh import make_mesh
from skillgate_jax.models.policy import Policy
from skillgate_jax.models.precision import on_cpu
from skillgate_jax.models.sharding import (
    ROWS,
    TOKENS,
    WHOLE,
    constrain,
    constrain_weights,
    split,
    ways,
    weight_shardings,
)
from skillgate_jax.runtime import TUNED, explaining_memory, make_room_for_programs
from skillgate_jax.training.batch import Batch
from skillgate_jax.training.gradients import add_gradient, add_metrics
from skillgate_jax.training.layout import Pass, lay_out
from skillgate_jax.training.losses import Loss, Metrics, TwoChannelLoss

_PAPER_LOSS = TwoChannelLoss()
_MEMORY_FLAGS = "--micro_batch_tokens or --max_episode_tokens, train adapters with --lora_rank"


class TrainState(NamedTuple):
    """The trained weights, in float32, and the optimiser's state."""

    weights: nnx.State
    optimiser: optax.OptState


TrainStep = Callable[[TrainState, Batch, Any], tuple[TrainState, dict[str, float]]]


class Programs(NamedTuple):
    """A step is `zeros`, then `accumulate` for each pass, then `apply`."""

    zeros: Any
    accumulate: Any
    apply: Any


@explaining_memory("The optimiser's state", _MEMORY_FLAGS)
def init_train_state(
    policy: Policy, optimiser: optax.GradientTransformation, mesh: str | Mesh | None = None
) -> TrainState:
    """Copies the policy's weights, because each step uses up the state that it is given."""

    def start(weights: nnx.State) -> TrainState:
        return TrainState(jax.tree.map(jnp.copy, weights), optimiser.init(weights))

    model = _on(policy.model, mesh)
    weights = nnx.state(model, model.trained)
    shardings = weight_shardings(jax.eval_shape(start, weights), model.mesh)
    return jax.jit(start, out_shardings=shardings)(weights)


def make_train_step(
    policy: Policy,
    optimiser: optax.GradientTransformation,
    loss: Loss = _PAPER_LOSS,
    *,
    temperature: float = 1.0,
    dropout: float = 0.0,
    micro_batch_tokens: int | None = None,
    mesh: str | Mesh | None = None,
) -> TrainStep:
    """Builds `step(state, batch, targets) -> (state, metrics)`.

    Args:
        policy: Gives the frozen weights and, as it is now, the reference for the KL term.
        optimiser: Any Optax transformation.
        loss: See `skillgate_jax.training.losses`. For the default, `targets` is a `Credit`.
        temperature: The one that the batches are sampled at.
        dropout: The share of the adapters' inputs to drop.
        micro_batch_tokens: Roughly how many response tokens each device differentiates at once.
            The result does not depend on it.
        mesh: The policy's own by default. With several hosts, each passes the whole batch.
    """
    model = _on(policy.model, mesh).packed()
    # The reference shares the frozen weights, so that the compiler budgets for them once.
    _, reference, frozen = model.split()
    programs, count = compile_step(model, optimiser, loss, temperature, dropout), itertools.count()
    # On a CPU steps pass on one gradient's memory: new ones break up the block that passes work in.
    spare = collections.deque[nnx.State](maxlen=on_cpu())

    @explaining_memory("The update", _MEMORY_FLAGS)
    def step(state: TrainState, batch: Batch, targets: Any) -> tuple[TrainState, dict[str, float]]:
        make_room_for_programs()
        gradient, sums = spare.pop() if spare else programs.zeros(state.weights), []
        if spare.maxlen:  # New zeros too, so that the first step compiles all that later ones need.
            gradient = _cleared(gradient)
        for each in passes(model, batch, targets, micro_batch_tokens):
            hosts.gathered(termination.check)
            inputs = jax.tree.map(_distributed, each, pass_shardings(each, model.mesh))
            gradient, measured = programs.accumulate(
                gradient, state.weights, frozen, reference, inputs, np.uint32(next(count))
            )
            sums.append(jax.device_get(measured))
        state, norm = programs.apply(state, gradient)
        spare.append(gradient)
        total = functools.reduce(functools.partial(add_metrics, np), sums) | {"grad_norm": norm}
        metrics = {name: float(value) for name, value in total.items()}
        metrics["sampler_gap"] = metrics.pop("sum/sampler_gap") / max(1, metrics.pop("sum/scored"))
        return state, metrics

    return step


def compile_step(
    model: Decoder,
    optimiser: optax.GradientTransformation,
    loss: Loss,
    temperature: float = 1.0,
    dropout: float = 0.0,
) -> Programs:
    """The step's programs for a model, whose weights may be abstract."""
    (graph, trained, _), mesh = model.split(), model.mesh

    @functools.partial(jax.jit, out_shardings=weight_shardings(trained, mesh))
    def zeros(weights: nnx.State) -> nnx.State:
        return jax.tree.map(jnp.zeros_like, weights)

    @functools.partial(jax.jit, donate_argnames="total", compiler_options=TUNED)
    def accumulate(
        total: nnx.State,
        weights: nnx.State,
        frozen: nnx.State,
        reference: nnx.State,
        one_pass: Pass,
        seed: jax.Array,
    ) -> tuple[nnx.State, Metrics]:
        def current(weights: nnx.State, part: jax.Array | int) -> Decoder:
            key = jax.random.fold_in(jax.random.key(seed), part)
            return nnx.merge(graph, weights, frozen).with_dropout(dropout, key)

        ref_model = nnx.merge(graph, reference, frozen)
        total, metrics = add_gradient(
            total, current, weights, ref_model, one_pass, loss, temperature
        )
        return total, jax.tree.map(lambda x: constrain(x, mesh), metrics)

    @functools.partial(jax.jit, donate_argnames="state")
    def apply(state: TrainState, gradient: nnx.State) -> tuple[TrainState, jax.Array]:
        updates, optimiser_state = optimiser.update(gradient, state.optimiser, state.weights)
        state = TrainState(optax.apply_updates(state.weights, updates), optimiser_state)
        return constrain_weights(state, mesh), constrain(optax.tree.norm(gradient), mesh)

    return Programs(zeros, accumulate, apply)


def passes(
    model: Decoder, batch: Batch, targets: Any, micro_batch_tokens: int | None
) -> list[Pass]:
    tokens = micro_batch_tokens or _default_micro_batch(model)
    return lay_out(batch, targets, devices=ways(model.mesh, ROWS), micro_batch_tokens=tokens)


def pass_shardings(one_pass: Pass, mesh: Mesh) -> Pass:
    def shardings(tree: Any, *leading: tuple[()]) -> Any:
        return jax.tree.map(
            lambda x: NamedSharding(mesh, split(mesh, x.shape, *leading, ROWS, TOKENS)), tree
        )

    return Pass._make([*shardings(one_pass[:-1]), shardings(one_pass.micro_batches, WHOLE)])


@functools.partial(jax.jit, donate_argnums=0, keep_unused=True)
def _cleared(gradient: nnx.State) -> nnx.State:
    return jax.tree.map(lambda x: x.at[...].set(0), gradient)


def _distributed(array: np.ndarray, sharding: NamedSharding) -> jax.Array:
    return jax.make_array_from_callback(array.shape, sharding, np.asarray(array).__getitem__)


def _on(model: Decoder, mesh: str | Mesh | None) -> Decoder:
    return model if mesh is None else model.on(make_mesh(mesh))


def _default_micro_batch(model: Decoder) -> int:
    if not on_cpu():
        return 16_384
    # Small ones let repeated responses be skipped, but each adds up a whole gradient.
    return 256 if model.trained is nnx.LoRAParam else 1024
