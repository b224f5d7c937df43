"""Run-time checks and diagnostics of a whole batch's credit."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from skillgate_kernels.advantages import group_sum
from skillgate_kernels.batch import Credit, Reads
from skillgate_kernels.sharding import compiler_sharded
from skillgate_kernels.spans import span_mask, spread_over_spans

_TOLERANCE = 1e-4  # Relative. Float32 sums of millions of weights stay well inside it.


def _mismatch(actual: Array, expected: Array | float, scale: Array) -> Array:
    """The error as a share of `scale`, or 0 if rounding explains it. NaN stays NaN."""
    error = jnp.abs(actual - expected) / jnp.maximum(scale, 1)
    return jnp.where(error <= _TOLERANCE, 0.0, error)


def _total(per_token: Array) -> Array:
    # Row by row, so that rounding grows with B + T and not with their product.
    return per_token.sum(axis=1).sum()


def _span_violations(credit: Credit, reads: Reads) -> dict[str, Array]:
    length = credit.assistant_mask.shape[1]
    call_start, call_end = jnp.unstack(reads.call_span, axis=-1)
    name_start, name_end = jnp.unstack(reads.name_span, axis=-1)
    nested = (call_start <= name_start) & (name_start < name_end) & (name_end <= call_end)
    in_call = span_mask(reads.call_span, reads.valid, length)
    names = spread_over_spans(jnp.ones(reads.valid.shape), reads.name_span, reads.valid, length)
    return {
        "span_out_of_range": jnp.sum(reads.valid & ((call_start < 0) | (call_end > length))),
        "name_outside_call": jnp.sum(reads.valid & ~nested),
        "call_not_sampled": jnp.sum(in_call & ~credit.assistant_mask),
        "names_overlap": jnp.sum(names > 1),
    }


def _weight_violations(credit: Credit) -> dict[str, Array]:
    task, selector, count = credit.task_weight != 0, credit.selector_weight != 0, credit.token_count
    selector_total = jnp.where(jnp.any(credit.selector_advantage != 0), count, 0.0)
    return {
        "no_task_tokens": ~jnp.any(task),
        "channels_overlap": jnp.sum(task & selector),
        "weight_not_sampled": jnp.sum((task | selector) & ~credit.assistant_mask),
        "task_weight_sum": _mismatch(_total(credit.task_weight), count, count),
        "selector_weight_sum": _mismatch(_total(credit.selector_weight), selector_total, count),
    }


def _advantage_violations(credit: Credit, group_ids: Array, reads: Reads) -> dict[str, Array]:
    def off_centre(advantages: Array) -> Array:
        scale = group_sum(jnp.abs(advantages), group_ids)
        return jnp.max(_mismatch(group_sum(advantages, group_ids), 0.0, scale))

    name_start = reads.name_span[..., 0]
    per_read = jnp.take_along_axis(credit.selector_advantage, name_start, axis=1, mode="clip")
    return {
        "group_id_out_of_range": jnp.sum((group_ids < 0) | (group_ids >= len(group_ids))),
        "task_advantage_sum": off_centre(credit.task_advantage[:, None]),
        "selector_advantage_sum": off_centre(jnp.where(reads.valid, per_read, 0.0)),
    }


def _diagnostics(credit: Credit, group_ids: Array, reads: Reads) -> dict[str, Array]:
    def groups_with(rows: Array) -> Array:
        return jnp.count_nonzero(jnp.bincount(group_ids, rows.astype(int), length=len(group_ids)))

    groups = groups_with(credit.assistant_mask.any(axis=1))  # Rows of padding make no group.
    tied = groups - groups_with(credit.assistant_mask.any(axis=1) & (credit.task_advantage != 0))
    live = groups_with(jnp.any(credit.selector_advantage != 0, axis=1))
    task_norm = jnp.linalg.norm(credit.task_weight * credit.task_advantage[:, None])
    selector_norm = jnp.linalg.norm(credit.selector_weight * credit.selector_advantage)
    return {
        "groups": groups,
        "reads": jnp.sum(reads.valid),
        "tokens": credit.token_count,
        "task/tied_groups": tied / jnp.maximum(groups, 1),
        "task/tokens": jnp.count_nonzero(credit.task_weight),
        "task/weight": _total(credit.task_weight),
        "selector/live_groups": live / jnp.maximum(groups, 1),
        "selector/tokens": jnp.count_nonzero(credit.selector_weight),
        "selector/weight": _total(credit.selector_weight),
        "selector/norm_ratio": jnp.where(task_norm > 0, selector_norm / task_norm, 0.0),
    }


@jax.jit
@compiler_sharded
def credit_metrics(
    credit: Credit, group_ids: Int[Array, "B"], reads: Reads, *, selector_coef: float | Array = 0.2
) -> dict[str, Float[Array, ""]]:
    """Checks and describes the credit of a whole batch, not of a micro-batch.

    Returns:
        Scalars, listed in docs/method.md. Those named `violation/...` are exactly 0 when their
        invariant holds. `selector_coef` scales `selector/norm_ratio` alone.
    """
    reads = reads._replace(valid=reads.valid.astype(bool))
    violations = {
        **_span_violations(credit, reads),
        **_weight_violations(credit),
        **_advantage_violations(credit, group_ids, reads),
    }
    metrics = _diagnostics(credit, group_ids, reads)
    metrics["selector/norm_ratio"] *= selector_coef
    metrics |= {f"violation/{name}": value for name, value in violations.items()}
    return {name: jnp.asarray(value, jnp.float32) for name, value in metrics.items()}
