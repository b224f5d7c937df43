"""Saving and restoring pytrees with Orbax. A checkpoint appears whole or not at all.

Each host reads and writes its own devices' shards, so a checkpoint opens on any mesh. Orbax would
restore a flipped bit as a weight, so every array is stored with a checksum.
"""

import contextlib
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import orbax.checkpoint as ocp
from etils import epath

from skillgate_jax import hosts
from skillgate_jax.errors import UserError, cause_of
from skillgate_jax.models.sharding import name_of
from skillgate_jax.runtime import explaining_memory
from skillgate_jax.storage import unwritten, writing
from skillgate_jax.training.orbax_noise import hushed

Location = str | os.PathLike[str]  # A local path, or a gs:// address.
Arrays = dict[str, jax.Array]
START, BASE = "0", "base"  # RL's start, and any frozen weights under it.
_KEPT = 2


def located(path: Location) -> epath.Path:
    return epath.Path(path if "://" in os.fspath(path) else Path(path).resolve())


def save_tree(path: Location, tree: Any) -> None:
    with _writer(path) as write:
        write(located(path), tree)


def restore_tree[Tree](path: Location, like: Tree) -> Tree:
    """Reads the arrays that `like` has, in its types and onto the devices that it has them on."""
    wanted = _by_name(like)
    try:
        with hushed():
            stored = _read(located(path), wanted)
    except UserError:
        raise
    except Exception as error:  # Orbax wraps what TensorStore raises in a bare Exception.
        raise UserError(
            f"The checkpoint {path} is damaged or cannot be read ({cause_of(error)}). "
            f"{_way_on(located(path))}"
        ) from error
    leaves = [stored[name].astype(leaf.dtype) for name, leaf in wanted.items()]
    return jax.tree.unflatten(jax.tree.structure(like), leaves)


def saved_steps(folder: Location) -> list[int]:
    """The steps with a whole checkpoint, in order."""
    try:
        paths = list(located(folder).iterdir()) if located(folder).exists() else []
    except ImportError as error:
        raise UserError(f"{folder} needs the `gcs` extra of skillgate: {error}") from error
    numbered = (path for path in paths if path.name.isdecimal())
    return sorted(int(path.name) for path in numbered if _is_whole(path))


@hosts.once
def reserve(folder: Location, owner: str) -> None:
    """Keeps a second run out of a folder in the minutes before the first saves anything."""
    mark = located(folder) / "run.txt"
    if mark.exists() and (other := mark.read_text()) != owner:
        raise UserError(f"{folder} is for the checkpoints of {other}. Choose another folder.")
    with writing(folder):
        mark.parent.mkdir(parents=True, exist_ok=True)
        mark.write_text(owner)


@contextlib.contextmanager
def saving_steps(folder: Location) -> Iterator[Callable[[int, Any], None]]:
    """Yields `save(step, state)`, which returns once the state is copied off the devices.

    Files are written in the background, and are complete on leaving. Old steps are dropped, but
    for step 0, which is the KL term's reference.
    """
    _drop_leftovers(folder)
    with _writer(f"A checkpoint in {folder}") as write:

        def save(step: int, state: Any) -> None:
            write(located(folder) / str(step), state)
            _drop_old_steps(folder, before=step)

        yield save
    _drop_old_steps(folder)


@explaining_memory("Restoring a checkpoint", "--dtype to bfloat16 with a --lora_rank")
def _read(path: epath.Path, wanted: Arrays) -> Arrays:
    """In the types that they were stored in, which are those of the checksums."""
    with ocp.PyTreeCheckpointer() as checkpointer:
        metadata = checkpointer.metadata(path)
        if metadata.item_metadata is None or metadata.init_timestamp_nsecs is None:
            raise ValueError("its metadata is missing")
        types = {name: each.dtype for name, each in metadata.item_metadata.tree.items()}
        if lacking := wanted.keys() - types.keys():
            raise ValueError(f"it lacks {min(lacking)}")
        item = {
            name: jax.ShapeDtypeStruct(x.shape, types[name], sharding=x.sharding)
            for name, x in wanted.items()
        }
        placing = ocp.checkpoint_utils.construct_restore_args(item)
        arguments = ocp.args.PyTreeRestore(item, restore_args=placing, partial_restore=True)
        stored = checkpointer.restore(path, args=arguments)
    expected = (metadata.custom_metadata or {}).get("checksums", {})  # 0.1.0 stored none.
    for name, found in _checksums(stored).items() if expected else ():
        if found != expected.get(name):
            raise ValueError(f"{name} fails its checksum")
    return stored


def _way_on(path: epath.Path) -> str:
    if path.name in (START, BASE):
        return "Every later step builds on it. Restore it from a copy, or train in another --out."
    steps = saved_steps(path.parent) if path.name.isdecimal() else []
    if not (earlier := [step for step in steps if step < int(path.name)]):
        return "Remove it, and the same command makes it again."
    return f"Remove it, and the same command goes on from step {earlier[-1]}."


@contextlib.contextmanager
def _writer(place: object) -> Iterator[Callable[[epath.Path, Any], None]]:
    checkpointer = ocp.StandardCheckpointer()

    @contextlib.contextmanager
    def explaining_failure() -> Iterator[None]:
        try:
            yield
        except Exception as error:
            raise unwritten(place, error) from error

    def write(path: epath.Path, tree: Any) -> None:
        arrays = _by_name(tree)
        metadata = {"checksums": _checksums(arrays)}
        with explaining_failure():  # It first waits for the save before, which may have failed.
            checkpointer.save(path, arrays, force=True, custom_metadata=metadata)

    with hushed():
        try:
            yield write
        finally:
            with explaining_failure():
                checkpointer.close()


def _checksums(arrays: Arrays) -> dict[str, int]:
    sums = jax.device_get({name: checksum(array) for name, array in arrays.items()})
    return {name: int(total) for name, total in sums.items()}


@jax.jit
def checksum(array: jax.Array) -> jax.Array:
    """A sum of scrambled entries: exact on any mesh, and changed by a change to any one."""
    bits = array.view(f"uint{8 * array.dtype.itemsize}").astype(jnp.uint32)
    scrambled = (bits ^ (bits >> 16)) * jnp.uint32(0x9E3779B1)
    return (scrambled ^ (scrambled >> 15)).sum(dtype=jnp.uint32)


@hosts.once
def _drop_leftovers(folder: Location) -> None:
    """Removes what a killed run was writing or removing."""
    for pattern in ("*.orbax-checkpoint-tmp*", "*.dropped"):
        for path in located(folder).glob(pattern):
            path.rmtree()


@hosts.once
def _drop_old_steps(folder: Location, before: float = float("inf")) -> None:
    for old in [step for step in saved_steps(folder) if 0 < step < before][:-_KEPT]:
        path = located(folder) / str(old)
        if "://" not in os.fspath(path):  # So that a half-removed one is not taken for a step.
            path = path.replace(path.with_suffix(".dropped"))
        path.rmtree()


def _is_whole(path: epath.Path) -> bool:
    """Locally a checkpoint gets its name last. A bucket cannot rename, and gets a marker file."""
    return "://" not in os.fspath(path) or (path / "commit_success.txt").exists()


def _by_name(tree: Any) -> Arrays:
    return {name_of(path): leaf for path, leaf in jax.tree.leaves_with_path(tree)}
