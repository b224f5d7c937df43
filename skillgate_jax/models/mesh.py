"""The devices that a job runs on, and those that one host samples on."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding

from skillgate_jax.errors import UserError
from skillgate_jax.models.sharding import HEADS, ways, weight_shardings
from skillgate_jax.settings.devices import MESH_AXES, parse_mesh

_SAMPLING_SHARE = 0.25  # Of a device's memory, for the copy of the weights that is sampled from.


def make_mesh(layout: str | Mesh | None = None, devices: Sequence[Any] | None = None) -> Mesh:
    """A mesh from sizes such as "fsdp=8,tensor=2". A `Mesh` passes through.

    Devices left over go to fsdp or, if that has a size, to data. With a size for both they stay
    idle. Neighbours, whose links are fastest, share the tensor axis.
    """
    if isinstance(layout, Mesh):
        return layout
    sizes, devices = parse_mesh(layout), devices or _available()
    named = math.prod(sizes.values())
    spare = next((axis for axis in ("fsdp", "data") if axis not in sizes), None)
    if spare:
        sizes[spare] = max(1, len(devices) // named)
    used = math.prod(sizes.values())
    if used > len(devices) or (used < len(devices) and (spare or jax.process_count() > 1)):
        raise UserError(
            f"--mesh={layout} multiplies to {named}, which does not fit the {len(devices)} "
            f"{devices[0].platform} device(s) here. --dry_run can simulate more."
        )
    shape = [sizes.get(axis, 1) for axis in MESH_AXES]
    return Mesh(np.array(devices[:used]).reshape(shape), MESH_AXES)


def _available() -> list[Any]:
    """Every device, host by host, unless the user has told JAX to use one."""
    if isinstance(chosen := jax.config.values["jax_default_device"], jax.Device):
        return [chosen]
    return sorted(jax.devices(), key=lambda device: (device.process_index, device.id))


def sampling_mesh(mesh: Mesh, weight_bytes: int, key_heads: int) -> Mesh:
    """The same devices, laid out for decoding, with a first axis for the hosts.

    Gathering weights for every token would be far too slow, so there is no fsdp axis. Each host
    splits its copy as `mesh` splits heads, and further if it must, and its rows over the rest.
    """
    hosts = len({device.process_index for device in mesh.devices.flat})
    local = mesh.size // hosts
    least = max(ways(mesh, HEADS), weight_bytes / (_memory(mesh) * _SAMPLING_SHARE))
    parts = next((n for n in range(1, local) if local % n == 0 and n >= least), local)
    tensor = math.gcd(parts, key_heads)
    shape = (hosts, local // parts, parts // tensor, tensor)
    return Mesh(mesh.devices.reshape(shape), ("host", "data", "context", "tensor"))


def _memory(mesh: Mesh) -> float:
    return (mesh.local_devices[0].memory_stats() or {}).get("bytes_limit", math.inf)


def local_copy[Tree](weights: Tree, by_host: Mesh) -> Tree:
    """This host's whole copy of weights, on its own part of a `sampling_mesh`."""
    copies = jax.jit(_same, out_shardings=weight_shardings(weights, by_host))(weights)

    def own(x: jax.Array, sharding: NamedSharding) -> jax.Array:
        shards = [shard.data for shard in x.addressable_shards]
        return jax.make_array_from_single_device_arrays(x.shape, sharding, shards)

    return jax.tree.map(own, copies, weight_shardings(weights, by_host.local_mesh))


def _same[Tree](tree: Tree) -> Tree:
    return tree
