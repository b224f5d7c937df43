"""Matrix products in float32 or bfloat16, always summed in float32."""

import contextlib
import contextvars
import functools
from collections.abc import Iterator
from pathlib import Path

import jax
import jax.numpy as jnp
from jax import lax
from jax.ad_checkpoint import checkpoint_name
from jaxtyping import Array, Float

from skillgate_jax.errors import UserError

DTYPES = ("auto", "float32", "bfloat16")
_FEW_ROWS, _WIDE = 32, 128  # Decoding, and matrices other than adapters.
_simulating = contextvars.ContextVar("simulating", default=False)


def resolve_dtype(dtype: str) -> str:
    """Turns "auto" into bfloat16 where the hardware multiplies it natively, else float32."""
    if dtype not in DTYPES:
        raise UserError(f"dtype={dtype!r}; choose one of {', '.join(DTYPES)}.")
    if dtype != "auto":
        return dtype
    cpu_info = Path("/proc/cpuinfo")
    native = not on_cpu() or (cpu_info.exists() and "avx512_bf16" in cpu_info.read_text())
    return "bfloat16" if native else "float32"


def on_cpu() -> bool:
    return jax.default_backend() == "cpu" and not _simulating.get()


@contextlib.contextmanager
def simulating_accelerators() -> Iterator[None]:
    """Has a CPU trace the programs that an accelerator would run, to see what memory they need."""
    before = _simulating.set(True)
    try:
        yield
    finally:
        _simulating.reset(before)


def activation_dtype(dtype: str) -> str:
    """What products return. CPUs have no fast bfloat16 output or elementwise arithmetic."""
    return "float32" if on_cpu() else dtype


def packed_dtype(dtype: str) -> str:
    """How an array that needs no gradient is stored: on a CPU, bfloat16 as its raw bits.

    XLA's CPU back end widens a whole bfloat16 array to float32 before it slices or updates it,
    which makes decoding ten times slower. It leaves integers alone.
    """
    return "uint16" if dtype == "bfloat16" and jax.default_backend() == "cpu" else dtype


def pack(array: Array, dtype: str) -> Array:
    """Rounds to `dtype`, and stores the result as `packed_dtype` says."""
    return unpack(array).astype(dtype).view(packed_dtype(dtype))


def unpack(array: Array) -> Array:
    """Undoes `pack`. Any other array passes through."""
    return lax.bitcast_convert_type(array, jnp.bfloat16) if array.dtype == jnp.uint16 else array


@functools.partial(jax.custom_jvp, nondiff_argnums=(1, 2))
def keepable(x: Array, name: str, dtype: str) -> Array:
    """Rounds to `dtype`. A backward pass that keeps `name` keeps this, packed, and not `x`."""
    return unpack(checkpoint_name(pack(x, dtype), name)).astype(x.dtype)


@keepable.defjvp
def _keepable_jvp(name: str, dtype: str, primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    return keepable.fun(*primals, name, dtype), tangents[0]


def contract(spec: str, left: Array, right: Array, dtype: str, out: str = "float32") -> Array:
    """An einsum of two arrays that multiplies in `dtype`."""
    left, right = unpack(left).astype(dtype), unpack(right).astype(dtype)
    return jnp.einsum(spec, left, right, preferred_element_type=out)


def transposed(array: Array, dtype: str = "float32") -> Array:
    """Swaps the last two axes of a product's operand or result, and on a CPU moves the entries.

    XLA's CPU back end has fast bfloat16 products for plain operands only. It widens one that is
    merely marked as transposed, and fails to run a product that it has folded a transposition into.
    """
    array = array.astype(dtype)
    if not on_cpu():
        return array.mT
    swapped = lax.optimization_barrier(array).mT
    return lax.optimization_barrier(swapped.ravel()).reshape(swapped.shape)


def project(
    x: Float[Array, "*batch I"], weight: Array, dtype: str, out: str | None = None
) -> Float[Array, "*batch O"]:
    """x @ weight.T for a weight of shape [O, I]. The backward products use `dtype` too."""
    # Elsewhere the batch's axes stay apart, because each may be split over devices.
    rows = x.reshape(-1, x.shape[-1]) if on_cpu() else x
    y = _project(rows, unpack(weight), dtype, out or activation_dtype(dtype))
    return y.reshape(*x.shape[:-1], -1)


@functools.partial(jax.custom_vjp, nondiff_argnums=(2, 3))
def _project(x: Array, weight: Array, dtype: str, out: str) -> Array:
    if on_cpu() and dtype == "float32" and len(x) <= _FEW_ROWS and min(weight.shape) >= _WIDE:
        # A CPU repacks its right operand, so that had better be the small one. Without the barrier,
        # XLA would swap the two back.
        return lax.optimization_barrier(contract("oi,bi->ob", weight, x, dtype, out)).T
    return contract("...i,oi->...o", x, weight, dtype, out)


def _project_forward(
    x: Array, weight: Array, dtype: str, out: str
) -> tuple[Array, tuple[Array, Array]]:
    return _project(x, weight, dtype, out), (x, weight)


def _project_backward(
    dtype: str, out: str, saved: tuple[Array, Array], dy: Array
) -> tuple[Array, Array]:
    x, weight = saved
    dx = contract("...o,oi->...i", dy, weight, dtype, x.dtype.name)
    if x.ndim > 2:
        dweight = contract("...o,...i->oi", dy, x, dtype)
    # Either operand can be the transposed one; an adapter's is far narrower than the other.
    elif x.shape[1] * 8 < dy.shape[1]:
        dweight = transposed(contract("it,to->io", transposed(x, dtype), dy, dtype))
    else:
        dweight = contract("ot,ti->oi", transposed(dy, dtype), x, dtype)
    return dx, dweight.astype(weight.dtype)


_project.defvjp(_project_forward, _project_backward)
