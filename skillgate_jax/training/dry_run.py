"""What memory a run needs on each device, from its step compiled on shapes alone."""

import contextlib
import math
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from flax import nnx
from jax.sharding import Mesh

import skillgate_kernels as sk
from skillgate_jax.agent.chat import Chat
from skillgate_jax.analysis.tables import Table
from skillgate_jax.errors import UserError
from skillgate_jax.models.buckets import prompt_bucket
from skillgate_jax.models.decoder import Decoder
from skillgate_jax.models.loading import model_folder, read_architecture
from skillgate_jax.models.mesh import make_mesh, sampling_mesh
from skillgate_jax.models.policy import policy_of
from skillgate_jax.models.precision import on_cpu, simulating_accelerators
from skillgate_jax.models.random_weights import random_decoder
from skillgate_jax.models.sharding import HEADS, ROWS, fitted, ways, weight_shardings
from skillgate_jax.sampling.decoding import prefill
from skillgate_jax.sampling.pool import room_for
from skillgate_jax.settings import TrainConfig
from skillgate_jax.settings.devices import parse_mesh
from skillgate_jax.tasks.suites import load_suite
from skillgate_jax.training.batch import Batch
from skillgate_jax.training.loop import make_loss, make_optimiser
from skillgate_jax.training.step import TrainState, compile_step, pass_shardings, passes

# By default a CPU orders a program for concurrency, and an accelerator for memory.
_AS_ON_AN_ACCELERATOR = {"xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED"}
_PARTS = {
    "weights": "Weights",
    "optimiser": "Optimiser",
    "reference": "KL reference",
    "update": "While updating: gradient and activations",
    "sampling": "While sampling: weights and caches",
    "peak": "Peak",
}


def dry_run(config: TrainConfig, *, prompt_tokens: int | None = None) -> dict[str, Any]:
    """Estimates the gigabytes that each device needs if every episode fills its budget.

    No weights are read. A mesh of more accelerators than there are here is simulated, for which
    JAX must not have computed anything yet.

    Args:
        config: The run.
        prompt_tokens: The longest prompt. By default it is measured on the run's tasks.
    """
    folder = model_folder(config.model, weights=False)
    with _devices(config.mesh) as (mesh, simulated):
        model = _abstract_model(read_architecture(folder), config, mesh)
        if prompt_tokens is None:
            chat, problems = Chat(policy_of(model, folder), config), load_suite(config).train
            prompt_tokens = max(len(chat.opening(problem)[1]) for problem in problems)
        if not 1 < prompt_tokens < model.config.context_length:
            raise UserError(
                f"A prompt of {prompt_tokens:,} tokens does not fit the model's context of "
                f"{model.config.context_length:,}."
            )
        budget = config.max_episode_tokens - prompt_tokens * config.count_prompt
        response = max(1, min(budget, model.config.context_length - prompt_tokens))
        resident, update = _update_bytes(model, config, prompt_tokens, response, simulated)
        sampling = _sampling_bytes(model, config, prompt_tokens, response)
    parts = {**resident, "update": update, "sampling": sampling}
    parts["peak"] = sum(resident.values()) + max(update, sampling)
    return {
        "mesh": dict(mesh.shape),
        "simulated": simulated,
        "trajectories": config.groups_per_step * config.group_size,
        "prompt_tokens": prompt_tokens,
        "response_tokens": response,
        "gigabytes": {name: size / 1e9 for name, size in parts.items()},
    }


def memory_table(estimate: dict[str, Any]) -> Table:
    mesh = ",".join(f"{axis}={size}" for axis, size in estimate["mesh"].items())
    rows = [(_PARTS[name], f"{size:.2f}") for name, size in estimate["gigabytes"].items()]
    note = (
        f"Estimated for {estimate['trajectories']} trajectories, each with a prompt of "
        f"{estimate['prompt_tokens']:,} tokens and {estimate['response_tokens']:,} more."
    )
    note += " The devices were simulated on a CPU." * estimate["simulated"]
    return Table(f"Memory of each device, on the mesh {mesh}", ("", "GB"), rows, [note])


@contextlib.contextmanager
def _devices(layout: str | None) -> Iterator[tuple[Mesh, bool]]:
    count = math.prod(parse_mesh(layout).values())
    with contextlib.suppress(RuntimeError):  # Once JAX has started, the number stays.
        jax.config.update("jax_num_cpu_devices", count)
    if layout is None or (not on_cpu() and count <= jax.device_count()):
        yield make_mesh(layout), False
        return
    if len(stand_ins := jax.devices("cpu")[:count]) < count:
        raise UserError(f"To simulate {count} devices, make the dry run before JAX's first use.")
    with simulating_accelerators():
        yield make_mesh(layout, stand_ins), True


def _abstract_model(architecture: Any, config: TrainConfig, mesh: Mesh) -> Decoder:
    def build() -> Decoder:
        rank = config.lora_rank
        model = random_decoder(architecture, config.dtype, frozen=rank > 0, mesh=mesh)
        return model.with_adapters(rank, 2 * rank, jax.random.key(0)) if rank else model

    return _shaped(jax.eval_shape(build), mesh)


def _update_bytes(
    model: Decoder, config: TrainConfig, prompt: int, response: int, simulated: bool
) -> tuple[dict[str, int], int]:
    """What stays on a device throughout, and what an update takes besides."""
    optimiser, mesh = make_optimiser(config), model.mesh
    weights = nnx.state(model, model.trained)
    state = TrainState(weights, _shaped(jax.eval_shape(optimiser.init, weights), mesh))
    packed = _shaped(jax.eval_shape(Decoder.packed, model), mesh)
    _, reference, frozen = packed.split()
    programs = compile_step(packed, optimiser, make_loss(config), config.temperature)

    batch = _full_batch(config, prompt, response)
    credit = sk.outcome_credit(batch.rewards, batch.group_ids, batch.assistant_mask)
    widest = passes(model, batch, credit, config.micro_batch_tokens)[0]
    inputs = jax.tree.map(_abstract, widest, pass_shardings(widest, mesh))
    lowered = [
        programs.accumulate.lower(weights, weights, frozen, reference, inputs, np.uint32(0)),
        programs.apply.lower(state, weights),
    ]
    compiled = (each.compile(_AS_ON_AN_ACCELERATOR if simulated else None) for each in lowered)
    working = max(each.memory_analysis().temp_size_in_bytes for each in compiled)
    resident = {
        "weights": _bytes((weights, frozen)),
        "optimiser": _bytes(state.optimiser),
        "reference": _bytes(reference),
    }
    return resident, _bytes((weights, inputs)) + working


def _sampling_bytes(model: Decoder, config: TrainConfig, prompt: int, response: int) -> int:
    """The sampler's copy of the weights, and its caches at their longest."""
    packed = jax.eval_shape(Decoder.packed, model)
    size = sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(packed))
    mesh = sampling_mesh(model.mesh, size, model.config.key_heads)
    shares_weights = model.mesh.size == 1 and config.lora_rank > 0
    token = prefill.lower(packed, np.zeros((1, 1), np.int32), np.ones(1, np.int32)).out_info
    per_token, per_row = (
        sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(part))
        for part in (token.segments[0][:2], token.memory)
    )
    most = max(1, config.decode_rows // config.group_size)
    groups = min(most, math.ceil(config.groups_per_step / ways(mesh, ROWS)))
    # While a cache grows, the one before is still there.
    own = 1.5 * room_for(response) * per_token + per_row
    caches = groups * (prompt_bucket(prompt) * per_token + config.group_size * own)
    caches /= ways(mesh, fitted(mesh, HEADS, model.config.key_heads))
    return int(caches) + (0 if shares_weights else _bytes(_shaped(packed, mesh)))


def _full_batch(config: TrainConfig, prompt: int, response: int) -> Batch:
    """Episodes that all differ, and are sampled throughout."""
    rows = np.arange(config.groups_per_step * config.group_size, dtype=np.int32)
    tokens = np.tile(rows[:, None], response)
    unused: Any = None
    return Batch(
        (np.zeros(prompt, np.int32),) * config.groups_per_step,
        *(tokens, np.ones(tokens.shape, bool), np.zeros(tokens.shape, np.float32)),
        *(rows.astype(np.float32), rows // config.group_size, unused, unused, unused, unused),
    )


def _shaped(weights: Any, mesh: Mesh) -> Any:
    return jax.tree.map(_abstract, weights, weight_shardings(weights, mesh))


def _abstract(x: Any, sharding: jax.sharding.Sharding) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding)


def _bytes(tree: Any) -> int:
    """On one device."""
    shards = ((x.sharding.shard_shape(x.shape), x.dtype) for x in jax.tree.leaves(tree))
    return sum(math.prod(shape) * dtype.itemsize for shape, dtype in shards)
