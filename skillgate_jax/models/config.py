"""The shape of a decoder, read from a Hugging Face configuration."""

import dataclasses
from typing import Any

from skillgate_jax.errors import UserError


@dataclasses.dataclass(frozen=True, kw_only=True)
class DecoderConfig:
    """What the weights' shapes do not tell, and the type that products are taken in."""

    layers: int
    head_width: int
    norm_eps: float
    rope_theta: float
    tied_embeddings: bool
    context_length: int
    dtype: str


def decoder_config(hf: Any, dtype: str) -> DecoderConfig:
    """Converts a `transformers` configuration, refusing whatever the decoder would get wrong."""
    if hf.model_type != "llama":
        raise UserError(f"The architecture {hf.model_type!r} is not supported; use a Llama model.")
    for setting, value, supported in (
        ("rope_type", hf.rope_parameters["rope_type"], "default"),
        ("hidden_act", hf.hidden_act, "silu"),
        ("quantization_config", getattr(hf, "quantization_config", None), None),
    ):
        if value != supported:
            raise UserError(f"The model has {setting}={value!r}; only {supported!r} is supported.")
    return DecoderConfig(
        layers=hf.num_hidden_layers,
        head_width=hf.head_dim,
        norm_eps=hf.rms_norm_eps,
        rope_theta=hf.rope_parameters["rope_theta"],
        tied_embeddings=hf.tie_word_embeddings,
        context_length=hf.max_position_embeddings,
        dtype=dtype,
    )
