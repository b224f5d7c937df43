"""A decoder with its tokeniser: the thing that is sampled from and trained."""

import dataclasses
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
import transformers
from flax import nnx
from jax.sharding import Mesh
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from skillgate_jax.errors import UserError, cause_of
from skillgate_jax.models.buckets import bucket, pad_rows
from skillgate_jax.models.decoder import Decoder
from skillgate_jax.models.export_adapter import adapter_base, with_exported_adapter
from skillgate_jax.models.loading import load_decoder, model_folder
from skillgate_jax.models.sharding import constrain
from skillgate_jax.runtime import prepare_process
from skillgate_jax.settings import DEFAULT_MODEL


@dataclasses.dataclass(frozen=True, eq=False)
class Policy:
    """Immutable: training makes new policies with `with_weights`.

    Attributes:
        model: The Flax NNX decoder.
        tokenizer: The model's own `transformers` tokeniser, with its chat template.
        stop_ids: The tokens that end a turn.
        folder: Where the pretrained files are.
        base_is_pretrained: Whether the weights under any adapters are still those files'.
    """

    model: Decoder = dataclasses.field(repr=False)
    tokenizer: Any = dataclasses.field(repr=False)
    stop_ids: tuple[int, ...]
    folder: Path
    base_is_pretrained: bool = True

    @property
    def weights(self) -> nnx.State:
        """What training changes, in float32: the adapters, or else every weight."""
        return nnx.state(self.model, self.model.trained)

    def with_weights(self, weights: nnx.State) -> Policy:
        return dataclasses.replace(self, model=self.model.with_weights(weights))

    def with_adapters(self, rank: int, alpha: float | None = None, seed: int = 0) -> Policy:
        """The same policy, frozen under new adapters. They are scaled by alpha / rank, or by 2."""
        base = self.merged() if self.model.trained is nnx.LoRAParam else self
        model = base.model.packed().with_adapters(rank, alpha or 2 * rank, jax.random.key(seed))
        return dataclasses.replace(base, model=model.on(model.mesh))

    def merged(self) -> Policy:
        """The same policy with its adapters folded in, and every weight trained."""
        return dataclasses.replace(self, model=self.model.merged(), base_is_pretrained=False)

    def log_probs(self, token_ids: ArrayLike | Sequence[Sequence[int]]) -> Float[Array, "B T-1"]:
        """The log-probability of each token after the first, for ids of shape [B, T]."""
        ids = np.asarray(token_ids)
        vocabulary = self.model.embed_tokens.shape[0]
        if ids.ndim != 2 or ids.size == 0 or ids.min() < 0 or ids.max() >= vocabulary:
            raise UserError(f"token_ids must have the shape [B, T] and lie in [0, {vocabulary}).")
        tokens, lengths = pad_rows(ids.tolist(), bucket(ids.shape[1] - 1) + 1)
        return _log_probs(self.model, tokens, lengths - 1)[:, : ids.shape[1] - 1]


@jax.jit
def _log_probs(model: Decoder, tokens: Array, lengths: Array) -> Array:
    hidden, _ = model(tokens[:, :-1], lengths)
    return constrain(model.token_log_probs(hidden, tokens[:, 1:], lengths), model.mesh)


def load_policy(
    name_or_folder: str | Path = DEFAULT_MODEL,
    dtype: str = "float32",
    *,
    lora_rank: int = 0,
    lora_alpha: float | None = None,
    seed: int = 0,
    mesh: str | Mesh | None = None,
) -> Policy:
    """Loads a Hugging Face model, or an exported adapter merged into its base, from safetensors.

    Args:
        name_or_folder: A name on the Hub, or a folder.
        dtype: Of matrix products: "float32", "bfloat16" or "auto". Sums and trained weights are
            float32 either way.
        lora_rank: Of the adapters on every linear map. With 0, every weight is trained.
        lora_alpha: Adapters are scaled by alpha / rank. Twice the rank by default.
        seed: Fixes the adapters' start.
        mesh: Sizes such as "fsdp=8,tensor=2", or a `Mesh` with those axes. By default the weights
            are split over every device.
    """
    prepare_process()
    *adapters, folder = _adapters_and_base(model_folder(name_or_folder))
    frozen = lora_rank > 0 and not adapters
    policy = policy_of(load_decoder(folder, dtype, frozen=frozen, mesh=mesh), folder)
    for adapter in reversed(adapters):
        model = with_exported_adapter(policy.model, adapter)
        policy = dataclasses.replace(policy, model=model).merged()
    return policy.with_adapters(lora_rank, lora_alpha, seed) if lora_rank else policy


def _adapters_and_base(folder: Path) -> list[Path]:
    """The folder, the one that its adapter belongs on, and so on down to a whole model."""
    chain = [folder]
    while base := adapter_base(chain[-1]):
        if any(map((below := model_folder(base)).samefile, chain)):
            raise UserError(f"The adapter in {below} rests on itself. Correct its base model.")
        chain.append(below)
    return chain


def policy_of(model: Decoder, folder: Path) -> Policy:
    """A decoder with the tokeniser and stop tokens of the model in a folder."""
    tokenizer = load_tokenizer(folder)
    return Policy(model, tokenizer, _stop_ids(folder, tokenizer), folder)


def load_tokenizer(name_or_folder: str | Path) -> Any:
    """A model's tokeniser, without its weights."""
    folder = model_folder(name_or_folder, weights=False)
    try:
        return transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    except Exception as error:  # tokenizers raises a bare one for a damaged file.
        raise UserError(f"{name_or_folder} has no usable tokeniser: {cause_of(error)}") from error


def _stop_ids(folder: Path, tokenizer: Any) -> tuple[int, ...]:
    """Every end-of-turn token that the tokeniser or the generation settings declare."""
    declared = [tokenizer.eos_token_id]
    if (file := folder / "generation_config.json").exists():
        try:
            ids = json.loads(file.read_bytes()).get("eos_token_id")
        except (ValueError, AttributeError) as error:
            raise UserError(f"{file} is damaged ({cause_of(error)}). Fetch it again.") from None
        declared += ids if isinstance(ids, list) else [ids]
    return tuple(sorted({token for token in declared if token is not None}))
