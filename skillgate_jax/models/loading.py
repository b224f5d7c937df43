"""Reading Hugging Face models, by name or from a folder. Nothing in them is executed."""

import collections
import re
from pathlib import Path

import huggingface_hub
import jax
import jax.numpy as jnp
import numpy as np
import safetensors
import transformers

from skillgate_jax.errors import UserError
from skillgate_jax.models.config import DecoderConfig, decoder_config
from skillgate_jax.models.decoder import Decoder
from skillgate_jax.models.precision import pack, resolve_dtype

_FILES = ["*.json", "model*.safetensors", "*.jinja", "merges.txt", "tokenizer.model"]
_LAYER = re.compile(r"layers\.(\d+)\.")


def model_folder(name_or_folder: str | Path) -> Path:
    """The folder that holds a model, downloaded first if it is a name on the Hub."""
    if (folder := Path(name_or_folder).expanduser()).is_dir():
        return folder
    try:
        return Path(huggingface_hub.snapshot_download(str(name_or_folder), allow_patterns=_FILES))
    except (OSError, ValueError) as error:
        raise UserError(
            f"The model {str(name_or_folder)!r} is not a folder, is not cached and could not be "
            f"downloaded ({str(error).splitlines()[0]}). Check the name and the network."
        ) from error


def load_decoder(folder: Path, dtype: str, *, frozen: bool) -> Decoder:
    """Loads float32 weights or, if they are to stay `frozen`, matrices in `dtype`."""
    try:
        hf = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
    except (OSError, ValueError) as error:
        raise UserError(f"{folder} has no usable config.json: {error}") from error
    config = decoder_config(hf, resolve_dtype(dtype))
    try:
        return Decoder(config, _read_weights(folder, config, frozen))
    except KeyError as error:
        raise UserError(f"The safetensors files in {folder} lack the weight {error}.") from error
    except safetensors.SafetensorError as error:
        raise UserError(f"A safetensors file in {folder} is damaged: {error}") from error


def _read_weights(folder: Path, config: DecoderConfig, frozen: bool) -> dict[str, jax.Array]:
    """Every tensor by its name without "model.", with those of the layers stacked."""
    files = collections.defaultdict[str, dict](dict)
    for path in sorted(folder.glob("model*.safetensors")):
        file = safetensors.safe_open(path, framework="numpy")
        for key in file.keys():  # noqa: SIM118 (not a mapping)
            layer = _LAYER.search(key)
            name = _LAYER.sub("layers.", key).removeprefix("model.")
            files[name][int(layer[1]) if layer else None] = (file, key)

    def read(name: str, sources: dict) -> jax.Array:
        layers = [None] if None in sources else range(config.layers)
        if any(layer not in sources for layer in layers):
            raise KeyError(name)
        tensors = [file.get_tensor(key) for file, key in map(sources.__getitem__, layers)]
        array = jnp.asarray(tensors[0] if None in sources else np.stack(tensors))
        is_matrix = tensors[0].ndim == 2
        return pack(array, config.dtype if frozen and is_matrix else "float32")

    return {name: read(name, sources) for name, sources in files.items()}
