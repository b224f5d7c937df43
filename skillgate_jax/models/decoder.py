"""One decoder for every family: (tokens, lengths, state) -> (hidden, state), for any length."""

import dataclasses
import math
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jax.sharding import Mesh
from jaxtyping import Array, Float, Int

from skillgate_jax.models.attention import ATTENDED
from skillgate_jax.models.config import DecoderConfig
from skillgate_jax.models.head import target_log_probs
from skillgate_jax.models.layers import INPUT, Layer
from skillgate_jax.models.mesh import local_copy, sampling_mesh
from skillgate_jax.models.parts import PRODUCT, Adapter, Dropout, Linear, RMSNorm, Weights
from skillgate_jax.models.precision import activation_dtype, on_cpu, pack, project, unpack
from skillgate_jax.models.rotary import rotation
from skillgate_jax.models.sharding import FEATURES, ROWS, TOKENS, constrain, ways, weight_shardings
from skillgate_jax.models.stacks import scan_layers, unstack
from skillgate_jax.models.state import State

# How many activations a backward pass may keep, beside each layer's input. It computes the rest
# again.
CPU_KEPT, ACCELERATOR_KEPT = 2**29, 2**32
NO_PAST = State()


class Decoder(nnx.Module):
    """Prefill, tool results, decoding and training all go through `__call__`.

    Attributes:
        layers: The attention layers, stacked [blocks, ...].
        delta_layers: The DeltaNet layers, if any, stacked [blocks, layers in a block, ...].
    """

    def __init__(self, config: DecoderConfig, weights: Weights):
        self.embed_tokens = nnx.Param(weights["embed_tokens.weight"])
        self.layers = Layer(config, weights, "layers", "self_attn")
        self.delta_layers = (
            Layer(config, weights, "delta_layers", "linear_attn") if config.delta_layers else None
        )
        self.norm = RMSNorm(config, weights, "norm")
        self.lm_head = None if config.tied_embeddings else nnx.Param(weights["lm_head.weight"])
        self.config = config

    def __call__(
        self, tokens: Int[Array, "B T"], lengths: Int[Array, "B"], state: State = NO_PAST
    ) -> tuple[Float[Array, "B T D"], State]:
        """Continues each row of `state` by its first `lengths` tokens; the rest is padding."""
        rows, width = tokens.shape
        angles = rotation(state.positions(rows)[:, None] + jnp.arange(width)[None], self.config)
        policy = jax.checkpoint_policies.save_only_these_names(
            INPUT, *self._kept(tokens.size / self.mesh.size)
        )
        run = jax.checkpoint(Layer.__call__, policy=policy, prevent_cse=False)

        def run_delta_layer(x: Array, sliced: tuple) -> tuple:
            layer, memory = sliced
            return run(layer, x, lengths, memory)

        def run_block(x: Array, sliced: tuple) -> tuple:
            delta_layers, layer, (segments, memory) = sliced
            if delta_layers is not None:
                x, memory = scan_layers(run_delta_layer, x, (delta_layers, memory))
            x, chunk = run(layer, x, lengths, segments, angles)
            return x, (chunk, memory)

        x = self._embed(tokens)
        x, (chunk, memory) = scan_layers(run_block, x, (self.delta_layers, self.layers, state))
        return self.norm(x), State((*state.segments, chunk), memory)

    def logits(self, hidden: Float[Array, "*batch D"]) -> Float[Array, "*batch V"]:
        return project(hidden, self._head, self.config.dtype, out="float32")

    def token_log_probs(
        self,
        hidden: Float[Array, "B T D"],
        targets: Int[Array, "B T"],
        counts: Int[Array, "B"],
        temperature: float = 1.0,
    ) -> Float[Array, "B T"]:
        """The log-probabilities of each row's first `counts` targets, and zeros after them."""
        dtype = self.config.dtype
        return target_log_probs(hidden, self._head, targets, counts, temperature, dtype, self.mesh)

    @property
    def mesh(self) -> Mesh:
        return self.config.mesh

    def on(self, mesh: Mesh) -> Decoder:
        """The same decoder, with its weights and its work split over this mesh."""
        return jax.device_put(self, weight_shardings(self, mesh))._assuming(mesh)

    def for_sampling(self) -> Decoder:
        """A packed copy on this host's devices alone, so that each host decodes at its own pace."""
        model = self.packed()
        if self.mesh.size == 1:
            return model
        size = sum(leaf.nbytes for leaf in jax.tree.leaves(model))
        by_host = sampling_mesh(self.mesh, size, self.config.key_heads)
        return local_copy(model, by_host)._assuming(by_host.local_mesh)

    @property
    def trained(self) -> type[nnx.Variable]:
        """The kind of variable that training changes: the adapters if there are any."""
        has_adapters = any(linear.adapter is not None for linear in self._linears())
        return nnx.LoRAParam if has_adapters else nnx.Param

    def split(self) -> tuple[nnx.GraphDef, nnx.State, nnx.State]:
        """The structure, the trained weights and the frozen ones, for `nnx.merge` to join."""
        return nnx.split(self, self.trained, ...)  # type: ignore[return-value]

    def with_weights(self, weights: nnx.State) -> Decoder:
        model = self._copy()
        nnx.update(model, weights)
        return model

    def with_adapters(self, rank: int, alpha: float, key: Array) -> Decoder:
        """A copy with a LoRA adapter on every linear map of every layer."""
        model = self._copy()
        for index, linear in enumerate(model._linears()):
            shape = linear.weight.shape
            linear.adapter = Adapter(shape, rank, alpha, jax.random.fold_in(key, index))
        return model

    def with_dropout(self, rate: float, key: Array) -> Decoder:
        """A copy that drops a share of its adapters' inputs."""
        model = self._copy() if rate else self
        for index, linear in enumerate(model._linears() if rate else ()):
            if linear.adapter is not None:
                layers = linear.weight.shape[:-2]
                linear.adapter.dropout = Dropout(rate, jax.random.fold_in(key, index), layers)
        return model

    def merged(self) -> Decoder:
        """A copy in float32, with any adapters folded into its weights."""
        model = jax.tree.map(lambda x: unpack(x).astype(jnp.float32), self)
        for linear in model._linears():
            linear.fold_adapter()
        return model.on(self.mesh)

    def packed(self) -> Decoder:
        """A copy with its matrices in the type of its products: half the bytes to decode with."""
        model = self._copy()
        matrices = [model.embed_tokens, model.lm_head, *(x.weight for x in model._linears())]
        for matrix in matrices:
            if matrix is not None and matrix.dtype == jnp.float32:
                matrix.set_value(_pack(matrix.get_value(), self.config.dtype))
        return model

    def unstacked(self) -> Decoder:
        """A copy to decode with on an accelerator: layers in lists, and adapters cast once."""
        graph, adapters, rest = nnx.split(self, nnx.LoRAParam, ...)  # type: ignore[misc]
        cast = jax.tree.map(lambda x: x.astype(activation_dtype(self.config.dtype)), adapters)
        model: Any = nnx.merge(graph, cast, rest)
        model.layers = nnx.data(unstack(model.layers))
        if self.delta_layers is not None:
            model.delta_layers = nnx.data([unstack(run) for run in unstack(model.delta_layers)])
        return model

    def _copy(self) -> Decoder:
        """`nnx.clone` and `nnx.merge` leave cycles that hold arrays until the collector runs."""
        return jax.tree.map(lambda x: x, self)

    def _embed(self, tokens: Int[Array, "B T"]) -> Float[Array, "B T D"]:
        table = self.embed_tokens[...]
        if (
            ways(self.mesh, ["fsdp"]) > 1
        ):  # Or the compiler would gather every row's tokens instead.
            table = constrain(table, self.mesh, FEATURES)
        x = unpack(table[tokens]).astype(activation_dtype(self.config.dtype))
        return constrain(x, self.mesh, ROWS, TOKENS)

    def _assuming(self, mesh: Mesh) -> Decoder:
        model, config = self._copy(), dataclasses.replace(self.config, mesh=mesh)
        for _, part in list(nnx.iter_graph(model)):
            if isinstance(part, nnx.Module) and hasattr(part, "config"):
                part.config = config
        return model

    @property
    def _head(self) -> Array:
        return (self.embed_tokens if self.lm_head is None else self.lm_head)[...]

    def _linears(self) -> list[Linear]:
        parts = nnx.iter_graph((self.layers, self.delta_layers))
        return [part for _, part in parts if isinstance(part, Linear)]

    def _kept(self, tokens: float) -> list[str]:
        """What a backward pass keeps: all that is dear to compute, or attention alone, or less."""
        room = (CPU_KEPT if on_cpu() else ACCELERATOR_KEPT) / tokens
        if sum(math.prod(linear.weight.shape[:-1]) for linear in self._linears()) < room:
            return [ATTENDED, PRODUCT]
        attended = self.config.blocks * self.config.heads * self.config.head_width
        return [ATTENDED] if attended < room else []


_pack = jax.jit(pack, static_argnums=1)
