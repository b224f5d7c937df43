"""Lets kernels that mix rows take arrays from a mesh with explicit axes."""

import functools
from collections.abc import Callable

import jax


def compiler_sharded[**Args, Result](kernel: Callable[Args, Result]) -> Callable[Args, Result]:
    """Leaves a kernel's inner layout to the compiler. Results are split by row, like the input.

    Groups cross devices, so explicit axes would otherwise demand a layout for every gather and
    scatter. On one device, or a mesh with automatic axes, this does nothing.
    """

    @functools.wraps(kernel)
    def wrapped(*args: Args.args, **kwargs: Args.kwargs) -> Result:
        leaves, tree = jax.tree.flatten((args, kwargs))
        arrays = [x for x in leaves if isinstance(x, jax.Array)]
        layouts = [jax.typeof(x).sharding for x in arrays if x.ndim]
        layout = next((each for each in layouts if each.mesh.explicit_axes), None)
        if layout is None:
            return kernel(*args, **kwargs)

        def flat_kernel(arrays: list[jax.Array]) -> Result:
            given = iter(arrays)
            args, kwargs = jax.tree.unflatten(
                tree, (next(given) if isinstance(x, jax.Array) else x for x in leaves)
            )
            return kernel(*args, **kwargs)

        shapes = jax.eval_shape(
            flat_kernel, [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in arrays]
        )
        by_rows = jax.tree.map(lambda x: jax.P(*layout.spec[: min(x.ndim, 1)]), shapes)
        with jax.sharding.use_abstract_mesh(layout.mesh):
            return jax.sharding.auto_axes(flat_kernel, out_sharding=by_rows)(arrays)

    return wrapped
