"""The clipped two-channel policy loss, with a KL penalty."""

from collections.abc import Mapping

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from skillgate_kernels.batch import Credit

_MAX_LOG_RATIO = 20.0  # Far past any clip range, and far from overflow.
_MAX_KL = 10.0

# Each reported ratio, and the additive metrics that are its numerator and denominator.
_RATIOS = {
    "task/clip_fraction": ("sum/task_clipped", "sum/task_tokens"),
    "selector/clip_fraction": ("sum/selector_clipped", "sum/selector_tokens"),
    "task/mean_ratio": ("sum/task_ratio", "sum/task_tokens"),
    "selector/mean_ratio_positive": ("sum/positive_ratio", "sum/positive_tokens"),
    "selector/mean_ratio_negative": ("sum/negative_ratio", "sum/negative_tokens"),
}


def clipped_surrogate(
    ratio: Float[Array, "B T"],
    advantage: Float[Array, "B #T"],
    clip_low: float | Array = 0.2,
    clip_high: float | Array = 0.28,
) -> Float[Array, "B T"]:
    """PPO's loss for each token: -min(r * A, clip(r, 1 - clip_low, 1 + clip_high) * A)."""
    return -jnp.minimum(ratio * advantage, jnp.clip(ratio, 1 - clip_low, 1 + clip_high) * advantage)


def kl_penalty(log_ratio: Float[Array, "B T"]) -> Float[Array, "B T"]:
    """The k3 estimate exp(d) - 1 - d for d = ref_logp - logp, capped at 10."""
    bounded = jnp.clip(log_ratio, -_MAX_LOG_RATIO, _MAX_LOG_RATIO)
    return jnp.minimum(jnp.expm1(bounded) - bounded, _MAX_KL)


def _log_ratio(logp: Array, baseline: Array, mask: Array) -> Array:
    # Masking after `exp` would be too late: an overflow in padding makes the gradient NaN.
    difference = logp.astype(jnp.float32) - jax.lax.stop_gradient(baseline).astype(jnp.float32)
    return jnp.clip(jnp.where(mask, difference, 0.0), -_MAX_LOG_RATIO, _MAX_LOG_RATIO)


def _ratio_sums(
    ratio: Array, credit: Credit, clip_low: float | Array, clip_high: float | Array
) -> dict[str, Array]:
    """The numerators and denominators of `_RATIOS`."""

    def clipped(advantage: Array) -> Array:
        too_high, too_low = ratio > 1 + clip_high, ratio < 1 - clip_low
        return (too_high & (advantage > 0)) | (too_low & (advantage < 0))

    task, selector = credit.task_weight != 0, credit.selector_weight != 0
    positive = selector & (credit.selector_advantage > 0)
    negative = selector & (credit.selector_advantage < 0)
    per_token = {
        "task_tokens": task,
        "task_clipped": task & clipped(credit.task_advantage[:, None]),
        "task_ratio": task * ratio,
        "selector_tokens": selector,
        "selector_clipped": selector & clipped(credit.selector_advantage),
        "positive_tokens": positive,
        "positive_ratio": positive * ratio,
        "negative_tokens": negative,
        "negative_ratio": negative * ratio,
    }
    return {f"sum/{name}": jnp.sum(value, dtype=jnp.float32) for name, value in per_token.items()}


@jax.jit
def two_channel_loss(
    logp: Float[Array, "B T"],
    old_logp: Float[Array, "B T"],
    ref_logp: Float[Array, "B T"],
    credit: Credit,
    *,
    selector_coef: float | Array = 0.2,
    kl_coef: float | Array = 3e-5,
    clip_low: float | Array = 0.2,
    clip_high: float | Array = 0.28,
) -> tuple[Float[Array, ""], dict[str, Float[Array, ""]]]:
    """The task term + selector_coef * the selector term + kl_coef * KL, each a sum divided by N.

    Args:
        logp: Entry [b, t] is the log-probability of token t. Only this argument gets a gradient,
            and it may hold anything outside the assistant mask.
        old_logp: The same under the policy that sampled.
        ref_logp: The same under the frozen reference.
        credit: For these rows and columns, with the whole batch's `token_count`.
        selector_coef: The paper's lambda.
        kl_coef: The paper's beta.
        clip_low: How far below 1 a ratio may be pushed.
        clip_high: How far above.

    Returns:
        The loss and metrics. Both add up over micro-batches; give the total to `summarise_loss`.
    """
    shapes = [array.shape for array in (logp, old_logp, ref_logp, credit.task_weight)]
    if len(set(shapes)) > 1:
        raise ValueError(f"logp, old_logp, ref_logp and credit must share one shape, not {shapes}.")
    credit = jax.lax.stop_gradient(credit)
    ratio = jnp.exp(_log_ratio(logp, old_logp, credit.assistant_mask))
    task = clipped_surrogate(ratio, credit.task_advantage[:, None], clip_low, clip_high)
    selector = clipped_surrogate(ratio, credit.selector_advantage, clip_low, clip_high)
    per_token = {
        "task_loss": credit.task_weight * task,
        "selector_loss": credit.selector_weight * selector,
        "kl": kl_penalty(-_log_ratio(logp, ref_logp, credit.assistant_mask)),
    }
    count = jnp.maximum(credit.token_count, 1)
    terms = {
        name: jnp.sum(jnp.where(credit.assistant_mask, term, 0.0)) / count
        for name, term in per_token.items()
    }
    loss = terms["task_loss"] + selector_coef * terms["selector_loss"] + kl_coef * terms["kl"]
    return loss, {"loss": loss, **terms, **_ratio_sums(ratio, credit, clip_low, clip_high)}


@jax.jit
def summarise_loss(metrics: Mapping[str, ArrayLike]) -> dict[str, Array]:
    """Turns added-up loss metrics into clip fractions and mean ratios, 0 for an empty channel.

    The `sum/` entries are used up; all others pass through.
    """
    kept = {name: jnp.asarray(x) for name, x in metrics.items() if not name.startswith("sum/")}
    return kept | {
        name: jnp.divide(metrics[total], jnp.maximum(metrics[count], 1))
        for name, (total, count) in _RATIOS.items()
    }
