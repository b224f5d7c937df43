"""Pytrees with something for each layer: stacked on a leading axis, or in lists.

A scan over stacks compiles one layer. On an accelerator it also copies each layer's slice before
using it, which triples the bytes that decoding moves, so decoding there works from lists.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array


def unstack(stacked: Any) -> list:
    """A list of each layer's part."""
    return [_take(stacked, index) for index in range(len(_parts(stacked)[0]))]


def scan_layers(step: Callable[[Array, Any], tuple], x: Array, layers: Any) -> tuple[Array, Any]:
    """`jax.lax.scan`, unrolled if any part of `layers` is a list."""
    if not any(map(_is_list, _parts(layers))):
        return jax.lax.scan(step, x, layers)
    outputs = []
    for layer in unstack(layers):
        x, output = step(x, layer)
        outputs.append(output)
    return x, jax.tree.map(lambda *parts: jnp.stack(parts), *outputs)


def _take(tree: Any, index: int) -> Any:
    return jax.tree.map(lambda part: part[index], tree, is_leaf=_is_list)


def _parts(tree: Any) -> list:
    return jax.tree.leaves(tree, is_leaf=_is_list)


def _is_list(part: Any) -> bool:
    return isinstance(part, list)
