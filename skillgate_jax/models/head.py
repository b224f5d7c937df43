"""Log-probabilities of chosen tokens, from a few rows of logits at a time.

The loops stop at the last column that any row needs, so one compiled program serves any number
of trained tokens. Such loops have no automatic gradient, hence the hand-written one.
"""

import functools

import jax
import jax.numpy as jnp
from jax import lax
from jax.sharding import Mesh
from jaxtyping import Array, Float, Int

from skillgate_jax.models.precision import contract, on_cpu, transposed, unpack
from skillgate_jax.models.sharding import FEATURES, ROWS, TOKENS, constrain, on_shards, split

# Tokens whose logits exist at one time.
CPU_CHUNK, ACCELERATOR_CHUNK = 256, 2048


def target_log_probs(
    hidden: Float[Array, "B T D"],
    head: Array,
    targets: Int[Array, "B T"],
    counts: Int[Array, "B"],
    temperature: float,
    dtype: str,
    mesh: Mesh | None = None,
) -> Float[Array, "B T"]:
    """log softmax(hidden @ head.T / temperature)[targets], and 0 from `counts` on in each row.

    Each device scores its own tokens against the whole vocabulary.
    """
    wanted = jnp.arange(targets.shape[1])[None] < counts[:, None]
    by_token = split(mesh, targets.shape, ROWS, (*TOKENS, *FEATURES))
    score = functools.partial(_wanted_log_probs, temperature=temperature, dtype=dtype)
    on_each = on_shards(score, mesh, (jax.P(), by_token, by_token, by_token), by_token)
    # Gathered first: JAX 0.12 cannot add a shard_map's gradient of a whole array in place.
    return on_each(constrain(head, mesh), hidden, targets, wanted)


def _wanted_log_probs(
    head: Array, hidden: Array, targets: Array, wanted: Array, temperature: float, dtype: str
) -> Array:
    rows, width = targets.shape
    columns = min(width, max(1, (CPU_CHUNK if on_cpu() else ACCELERATOR_CHUNK) // rows))

    def chunked(x: Array) -> Array:
        x = jnp.pad(x, [(0, 0), (0, -width % columns)] + [(0, 0)] * (x.ndim - 2))
        x = x.reshape(rows, -1, columns, *x.shape[2:]).swapaxes(0, 1)
        return x.reshape(len(x), rows * columns, *x.shape[3:])

    needed = -(-wanted.sum(-1).max() // columns)
    scores = _score(chunked(hidden), unpack(head), chunked(targets), needed, temperature, dtype)
    scores = scores.reshape(-1, rows, columns).swapaxes(0, 1).reshape(rows, -1)[:, :width]
    return jnp.where(wanted, scores, 0.0)


@functools.partial(jax.custom_vjp, nondiff_argnums=(4, 5))
def _score(
    hidden: Array, head: Array, targets: Array, needed: Array, temperature: float, dtype: str
) -> Array:
    return _forward(hidden, head, targets, needed, temperature, dtype)[0]


def _forward(
    hidden: Array, head: Array, targets: Array, needed: Array, temperature: float, dtype: str
) -> tuple[Array, tuple]:
    def score_chunk(index: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        scores, lses = carry
        logits = contract("td,vd->tv", hidden[index], head, dtype)
        lse = jax.nn.logsumexp(logits / temperature, axis=-1)
        chosen = jnp.take_along_axis(logits, targets[index][:, None], axis=-1)[:, 0]
        return scores.at[index].set(chosen / temperature - lse), lses.at[index].set(lse)

    scores, lses = lax.fori_loop(0, needed, score_chunk, (jnp.zeros(targets.shape),) * 2)
    return scores, (hidden, head, targets, needed, lses)


def _backward(temperature: float, dtype: str, saved: tuple, d_scores: Array) -> tuple:
    hidden, head, targets, needed, lses = saved

    def pull_back(index: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        d_hidden, d_head = carry
        logits = contract("td,vd->tv", hidden[index], head, dtype) / temperature
        is_target = jnp.arange(len(head))[None] == targets[index][:, None]
        slopes = is_target - jnp.exp(logits - lses[index][:, None])
        d_logits = slopes * (d_scores[index][:, None] / temperature)
        return (
            d_hidden.at[index].set(contract("tv,vd->td", d_logits, head, dtype, hidden.dtype.name)),
            d_head + contract("vt,td->vd", transposed(d_logits, dtype), hidden[index], dtype),
        )

    zeros = (jnp.zeros_like(hidden), jnp.zeros(head.shape))
    d_hidden, d_head = lax.fori_loop(0, needed, pull_back, zeros)
    return d_hidden, d_head.astype(head.dtype), None, None


_score.defvjp(_forward, _backward)
