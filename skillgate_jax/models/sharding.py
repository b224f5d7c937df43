"""Which axes of the device mesh split which axes of an array.

| Mesh axis | Splits                                                              |
|-----------|---------------------------------------------------------------------|
| data      | rows                                                                |
| fsdp      | rows, and stored weights, which are gathered a layer at a time      |
| context   | tokens and stored weights; heads, wherever tokens look at others    |
| tensor    | heads and hidden units, in weights and activations alike            |

A mesh axis that does not divide an array's axis leaves it whole. So every mesh gives the same
result for every model, and on one device nothing here has any effect.
"""

import math
import re
from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

Axes = Sequence[str]

WHOLE = ()
ROWS = ("data", "fsdp")
TOKENS = ("context",)
FEATURES = ("tensor",)
HEADS = ("tensor", "context")
_STORED = ("fsdp", "context")

INTO_STREAM = re.compile(r"\b(o|down|out)_proj\b")  # Maps whose input is split, not their output.
_OUT_OF_STREAM = re.compile(r"proj\w*\.weight|embed_tokens|lm_head")


def ways(mesh: Mesh | None, axes: Axes) -> int:
    """Into how many parts these mesh axes split an array."""
    return math.prod(mesh.shape.get(axis, 1) for axis in axes) if mesh else 1


def fitted(mesh: Mesh | None, axes: Axes, size: int) -> tuple[str, ...]:
    """Those of `axes` that together divide `size`, the earlier ones first."""
    kept: tuple[str, ...] = ()
    for axis in axes:
        if ways(mesh, [axis]) > 1 and size % ways(mesh, [*kept, axis]) == 0:
            kept += (axis,)
    return kept


def split(mesh: Mesh | None, shape: Sequence[int], *axes: Axes) -> PartitionSpec:
    """Splits an array's leading axes, each over its own mesh axes, as far as they fit."""
    return jax.P(*(fitted(mesh, each, n) or None for each, n in zip(axes, shape, strict=False)))


def constrain(x: jax.Array, mesh: Mesh | None, *axes: Axes) -> jax.Array:
    """Tells the compiler to `split` an array so. With no axes, every device gets all of it."""
    if mesh is None or mesh.size == 1:
        return x
    return jax.lax.with_sharding_constraint(x, NamedSharding(mesh, split(mesh, x.shape, *axes)))


def on_shards(function: Callable, mesh: Mesh | None, inputs: tuple, outputs: Any) -> Callable:
    """Has each device run a function on its own part, where the compiler could not split it."""
    if mesh is None or mesh.size == 1:
        return function
    return jax.shard_map(function, mesh=mesh, in_specs=inputs, out_specs=outputs, check_vma=False)


def weight_sharding(name: str, shape: Sequence[int], mesh: Mesh) -> NamedSharding:
    """Splits matrices. Norms, biases and adapters are small, and every device has them whole."""
    axes: tuple[Axes, ...] = ()
    if _OUT_OF_STREAM.search(name) and len(shape) >= 2:
        matrix = (_STORED, FEATURES) if INTO_STREAM.search(name) else (FEATURES, _STORED)
        axes = (*[WHOLE] * (len(shape) - 2), *matrix)
    return NamedSharding(mesh, split(mesh, shape, *axes) if mesh.size > 1 else jax.P())


def weight_shardings(tree: Any, mesh: Mesh) -> Any:
    """For weights, and for whatever has their names: gradients and an optimiser's moments."""
    return jax.tree.map_with_path(lambda at, x: weight_sharding(name_of(at), x.shape, mesh), tree)


def constrain_weights[Tree](tree: Tree, mesh: Mesh) -> Tree:
    if mesh.size == 1:
        return tree
    return jax.lax.with_sharding_constraint(tree, weight_shardings(tree, mesh))


def name_of(path: jax.tree_util.KeyPath) -> str:
    """A leaf's dotted name, which does not depend on Flax's or Optax's container types."""
    return jax.tree_util.keystr(path, simple=True, separator=".").removesuffix(".value")
