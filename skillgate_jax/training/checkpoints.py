"""Saving and restoring pytrees with Orbax. A checkpoint appears whole or not at all."""

import shutil
from pathlib import Path
from typing import Any, TypeVar

import jax
import orbax.checkpoint as ocp

from skillgate_jax.errors import UserError

Tree = TypeVar("Tree")
_KEPT = 2


def save_tree(path: Path, tree: Any) -> None:
    with ocp.StandardCheckpointer() as checkpointer:
        checkpointer.save(path.resolve(), _by_name(tree), force=True)


def restore_tree(path: Path, like: Tree) -> Tree:
    """Reads the arrays that `like` has, onto the devices that it has them on."""
    wanted = _by_name(like)
    arguments = ocp.args.PyTreeRestore(
        item=wanted,
        restore_args=ocp.checkpoint_utils.construct_restore_args(wanted),
        partial_restore=True,
    )
    try:
        with ocp.PyTreeCheckpointer() as checkpointer:
            stored = checkpointer.restore(path.resolve(), args=arguments)
    except Exception as error:  # Orbax wraps what TensorStore raises in a bare Exception.
        cause = str(error).splitlines()[0][:200]
        raise UserError(f"The checkpoint {path} is damaged ({cause}). Remove it.") from error
    return jax.tree.unflatten(jax.tree.structure(like), [stored[name] for name in wanted])


def saved_steps(folder: Path) -> list[int]:
    """The steps with a checkpoint, in order. One that was cut short has another name."""
    return sorted(int(path.name) for path in folder.glob("*") if path.name.isdecimal())


def save_step(folder: Path, step: int, state: Any) -> None:
    """Saves a step, and then drops old ones but for step 0, which is the KL term's reference."""
    save_tree(folder / str(step), state)
    for old in saved_steps(folder)[1:-_KEPT]:
        shutil.rmtree(folder / str(old))


def _by_name(tree: Any) -> dict[str, jax.Array]:
    """Flat names, so that stored runs do not depend on Flax's or Optax's container types."""
    return {
        jax.tree_util.keystr(path, simple=True, separator=".").removesuffix(".value"): leaf
        for path, leaf in jax.tree.leaves_with_path(tree)
    }
