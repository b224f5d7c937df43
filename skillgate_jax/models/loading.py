"""Reading Hugging Face models, by name or from a folder. Nothing in them is executed."""

import json
import re
from pathlib import Path
from typing import Any

import jax
import numpy as np
import safetensors
import transformers
from jax.sharding import Mesh

from skillgate_jax.errors import UserError, cause_of
from skillgate_jax.hub import find_model, weight_files
from skillgate_jax.models.config import DecoderConfig, decoder_config
from skillgate_jax.models.decoder import Decoder
from skillgate_jax.models.precision import packed_dtype, resolve_dtype
from skillgate_jax.models.sharding import weight_sharding
from skillgate_jax.runtime import explaining_memory

_TOKENIZER = ["*token*.json", "tokenizer.model", "vocab.*", "merges.txt"]
_PROMPT = ["*.jinja", "chat_template.json", "skillgate.json"]
_FILES = ["*config.json", "*.index.json", *_PROMPT, *_TOKENIZER]
_WEIGHTS = ["model*.safetensors", "adapter_model.safetensors"]
_TEXT_MODEL = re.compile(r"^(model\.)?(language_model\.)?")
_LAYER = re.compile(r"layers\.(\d+)\.(.+)")
_OUTSIDE_LAYERS = ("embed_tokens.weight", "norm.weight", "lm_head.weight")


def model_folder(name_or_folder: str | Path, *, weights: bool = True) -> Path:
    """The folder that holds a model, downloaded first if it is a name on the Hub."""
    return find_model(name_or_folder, _FILES + _WEIGHTS if weights else _FILES)


def read_architecture(folder: Path) -> Any:
    """A model's `transformers` configuration."""
    try:
        return transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
    except (OSError, ValueError) as error:
        raise UserError(f"{folder} has no usable config.json: {cause_of(error)}") from error


@explaining_memory("Loading the model", "--dtype to bfloat16 with a --lora_rank")
def load_decoder(
    folder: Path, dtype: str, *, frozen: bool, mesh: str | Mesh | None = None
) -> Decoder:
    """Loads float32 weights or, if they are to stay `frozen`, matrices in `dtype`."""
    config = decoder_config(read_architecture(folder), resolve_dtype(dtype), mesh)
    if not any(folder.glob("model*.safetensors*")):
        raise UserError(
            f"{folder} has no model.safetensors. A .bin file is a pickle, which can run code, and "
            "is never loaded. If you trust it, load it in transformers and call save_pretrained."
        )
    try:
        return Decoder(config, _read_weights(folder, config, frozen))
    except KeyError as error:
        raise UserError(f"The safetensors files in {folder} lack the weight {error}.") from error
    except (safetensors.SafetensorError, FileNotFoundError, json.JSONDecodeError) as error:
        raise UserError(f"A safetensors file in {folder} is missing or damaged: {error}") from error


def _read_weights(folder: Path, config: DecoderConfig, frozen: bool) -> dict[str, jax.Array]:
    """The text model's tensors, with those of each kind of layer stacked as the decoder has them.

    Each device's shard is read on its own, so no host holds more than its devices do. A
    multimodal checkpoint's vision tower and draft head are left unread.
    """
    sources = open_tensors(folder)

    def read(name: str, parts: list[str], stack: tuple[int, ...] = ()) -> jax.Array:
        tensors = [file.get_slice(key) for file, key in (sources[part] for part in parts)]
        shape = (*stack, *tensors[0].get_shape())
        is_matrix = len(shape) == len(stack) + 2
        dtype = config.dtype if frozen and is_matrix else "float32"

        def read_shard(index: Any) -> np.ndarray:
            shard = np.stack([tensor[index[len(stack) :]] for tensor in tensors])
            return shard.reshape(stack + shard.shape[1:]).astype(dtype).view(packed_dtype(dtype))

        sharding = weight_sharding(name, shape, config.mesh)
        return jax.make_array_from_callback(shape, sharding, read_shard)

    weights = {name: read(name, [name]) for name in _OUTSIDE_LAYERS if name in sources}
    numbers = np.arange(config.blocks * (config.delta_layers + 1)).reshape(config.blocks, -1)
    in_layers = [match for name in sources if (match := _LAYER.fullmatch(name))]
    for kind, layers in (("layers", numbers[:, -1]), ("delta_layers", numbers[:, :-1])):
        for part in sorted({match[2] for match in in_layers if int(match[1]) in layers}):
            names = [f"layers.{layer}.{part}" for layer in layers.flat]
            weights[f"{kind}.{part}"] = read(part, names, layers.shape)
    return weights


def open_tensors(folder: Path) -> dict[str, tuple[Any, str]]:
    """Each tensor's file and key, by its name within the text model."""
    files = [safetensors.safe_open(path, framework="numpy") for path in weight_files(folder)]
    return {_TEXT_MODEL.sub("", key): (file, key) for file in files for key in file.keys()}  # noqa: SIM118 (not a mapping)
