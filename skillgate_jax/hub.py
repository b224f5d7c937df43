"""Finding a model's files: in a folder, in the Hugging Face cache, or else on the Hub."""

import contextlib
import functools
import json
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import huggingface_hub
from huggingface_hub import constants
from huggingface_hub.utils import filter_repo_objects

from skillgate_jax.errors import UserError, cause_of

PATIENCE = 10  # Seconds for the Hub's first answer. Its client would wait for ever.
_DOWNLOADS = 8  # At a time.
_LONGEST_WAIT = 2**31 // 1000  # In seconds. With more, httpcore2 overflows as it connects.


def find_model(name_or_folder: str | Path, patterns: Sequence[str]) -> Path:
    """A folder with those of the model's files that match. A cached model needs no network."""
    if (folder := Path(name_or_folder).expanduser()).is_dir():
        return folder
    name, files = str(name_or_folder), list(patterns)
    with contextlib.suppress(OSError, ValueError, KeyError):
        found = _cached(name, files)
        if _is_whole(found, weights=any("safetensors" in each for each in files)):
            return found
    try:
        return _download(name, files)
    except Exception as error:  # Its HTTP client's errors come through, and are no OSError.
        raise UserError(
            f"The model {name!r} is not a folder, is not cached and could not be downloaded "
            f"({cause_of(error).rstrip('.')}). Check the name and the network."
        ) from error


def weight_files(folder: Path, pattern: str = "model*.safetensors") -> list[Path]:
    """The shards that a model's index lists or, without one, the files that match."""
    if (index := folder / "model.safetensors.index.json").exists():
        shards = set(json.loads(index.read_bytes())["weight_map"].values())
        return [folder / name for name in sorted(shards)]
    return sorted(folder.glob(pattern))


def _download(name: str, patterns: list[str]) -> Path:
    """File by file: a whole snapshot needs a second listing, which some mirrors do not serve."""
    for limit in ("HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT"):  # Years, for some mirrors.
        setattr(constants, limit, min(getattr(constants, limit), _LONGEST_WAIT))
    listed = huggingface_hub.model_info(name, revision="main", timeout=PATIENCE).siblings or []
    files = filter_repo_objects((each.rfilename for each in listed), allow_patterns=patterns)
    with ThreadPoolExecutor(_DOWNLOADS) as pool:
        list(pool.map(functools.partial(huggingface_hub.hf_hub_download, name), files))
    return _cached(name, patterns)


def _cached(name: str, patterns: list[str]) -> Path:
    found = huggingface_hub.snapshot_download(name, allow_patterns=patterns, local_files_only=True)
    return Path(found)


def _is_whole(snapshot: Path, *, weights: bool) -> bool:
    """The cache may hold only what another program asked for, such as the tokeniser."""
    shards = weight_files(snapshot, "*.safetensors")
    has_weights = bool(shards) and all(shard.exists() for shard in shards)
    described = any((snapshot / name).exists() for name in ("config.json", "adapter_config.json"))
    return described and any(snapshot.glob("tokenizer*")) and (has_weights or not weights)
