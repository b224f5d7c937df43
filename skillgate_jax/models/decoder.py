"""A Llama decoder: (tokens, lengths, state) -> (hidden, state), for chunks of any length."""

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, Int

from skillgate_jax.models.attention import KEPT
from skillgate_jax.models.config import DecoderConfig
from skillgate_jax.models.head import target_log_probs
from skillgate_jax.models.layers import Adapter, Layer, Linear, RMSNorm, Weights, rotation
from skillgate_jax.models.precision import activation_dtype, pack, project, unpack
from skillgate_jax.models.state import Segment, State

# A backward pass keeps the outputs of products while they number fewer than this, and otherwise
# keeps each layer's input alone and computes the rest again.
KEPT_ACTIVATIONS = 2**29
NO_PAST = State()


class Decoder(nnx.Module):
    """Prefill, tool results, decoding and training all go through `__call__`."""

    def __init__(self, config: DecoderConfig, weights: Weights):
        self.embed_tokens = nnx.Param(weights["embed_tokens.weight"])
        self.layers = Layer(config, weights, "layers")
        self.norm = RMSNorm(config, weights, "norm")
        self.lm_head = None if config.tied_embeddings else nnx.Param(weights["lm_head.weight"])
        self.config = config

    def __call__(
        self, tokens: Int[Array, "B T"], lengths: Int[Array, "B"], state: State = NO_PAST
    ) -> tuple[Float[Array, "B T D"], State]:
        """Continues each row of `state` by its first `lengths` tokens; the rest is padding."""
        rows, width = tokens.shape
        angles = rotation(state.positions(rows)[:, None] + jnp.arange(width)[None], self.config)

        def run_layer(x: Array, sliced: tuple[Layer, tuple[Segment, ...]]) -> tuple[Array, Segment]:
            layer, past = sliced
            return layer(x, lengths, angles, past)

        keep = [KEPT] if tokens.size * self._activations_per_token() < KEPT_ACTIVATIONS else []
        policy = jax.checkpoint_policies.save_only_these_names(*keep)
        x = unpack(self.embed_tokens[...][tokens]).astype(activation_dtype(self.config.dtype))
        x, chunk = jax.lax.scan(
            jax.checkpoint(run_layer, policy=policy, prevent_cse=False),
            x,
            (self.layers, state.segments),
        )
        return self.norm(x), State((*state.segments, chunk))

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
        return target_log_probs(hidden, self._head, targets, counts, temperature, self.config.dtype)

    @property
    def trained(self) -> type[nnx.Variable]:
        """The kind of variable that training changes: the adapters if there are any."""
        has_adapters = any(linear.adapter is not None for linear in self._linears())
        return nnx.LoRAParam if has_adapters else nnx.Param

    def with_adapters(self, rank: int, alpha: float, key: Array) -> "Decoder":
        """A copy with a LoRA adapter on every linear map of every layer."""
        model = nnx.clone(self)
        for index, linear in enumerate(model._linears()):
            shape = linear.weight.shape
            linear.adapter = Adapter(shape, rank, alpha, jax.random.fold_in(key, index))
        return model

    def packed(self) -> "Decoder":
        """A copy with its matrices in the type of its products: half the bytes to decode with."""
        model = nnx.clone(self)
        matrices = [model.embed_tokens, model.lm_head, *(x.weight for x in model._linears())]
        for matrix in matrices:
            if matrix is not None and matrix.dtype == jnp.float32:
                matrix.set_value(_pack(matrix.get_value(), self.config.dtype))
        return model

    @property
    def _head(self) -> Array:
        return (self.embed_tokens if self.lm_head is None else self.lm_head)[...]

    def _linears(self) -> list[Linear]:
        return [part for _, part in nnx.iter_graph(self.layers) if isinstance(part, Linear)]

    def _activations_per_token(self) -> int:
        return sum(linear.weight.shape[0] * linear.weight.shape[1] for linear in self._linears())


_pack = jax.jit(pack, static_argnums=1)
