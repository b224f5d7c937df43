"""Where arrays live. Weights are replicated, and a batch's groups are spread over the devices."""

from typing import TypeVar

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

Tree = TypeVar("Tree")
DATA_AXIS = "data"


def default_mesh() -> Mesh:
    """Every device, on the data axis."""
    return Mesh(np.array(jax.devices()), (DATA_AXIS,))


def replicate(tree: Tree, mesh: Mesh) -> Tree:
    return jax.device_put(tree, NamedSharding(mesh, PartitionSpec()))


def spread(tree: Tree, mesh: Mesh, axis: int) -> Tree:
    """Splits one axis of each array over the data axis; arrays without it are replicated."""

    def sharding(x: np.ndarray) -> NamedSharding:
        spec = PartitionSpec(*[None] * axis, DATA_AXIS) if x.ndim > axis else PartitionSpec()
        return NamedSharding(mesh, spec)

    return jax.device_put(tree, jax.tree.map(sharding, tree))
