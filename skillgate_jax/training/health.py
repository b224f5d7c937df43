"""Reasons to stop a run that is wasting its time or going wrong."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from skillgate_jax.errors import UserError

GROUPS_TO_EARN_CREDIT = 50
_MUST_BE_FINITE = ("loss", "grad_norm", "lessons/loss", "lessons/grad_norm")


def require_sound_step(metrics: Mapping[str, Any]) -> None:
    """Stops at a broken invariant or a non-finite update, before either reaches a checkpoint."""
    if not all(math.isfinite(metrics.get(name, 0)) for name in _MUST_BE_FINITE):
        raise UserError(
            f"The loss or gradient of step {metrics['step']} is not finite. The last checkpoint is "
            "intact. Train in another --out, with a lower --learning_rate or --dtype=float32."
        )
    broken = [name for name, value in metrics.items() if name.startswith("violation/") and value]
    # A step whose episodes all broke has no tokens, and changes nothing.
    if broken and metrics["tokens"]:
        raise RuntimeError(f"The credit of step {metrics['step']} breaks {', '.join(broken)}.")


def require_some_credit(history: Sequence[Mapping[str, Any]], groups_per_step: int) -> None:
    """Stops once the first 50 groups have all earned nothing, and says why they did not."""
    steps = math.ceil(GROUPS_TO_EARN_CREDIT / groups_per_step)
    if len(history) < steps or any(step["trained_groups"] for step in history[:steps]):
        return
    raise UserError(
        f"None of the first {steps * groups_per_step} groups earned any credit, so nothing is "
        f"being learnt. {_why_no_credit(history[:steps])}"
    )


def _why_no_credit(history: Sequence[Mapping[str, Any]]) -> str:
    ran = [step for step in history if step["tokens"]]
    if not ran:
        return "Every episode broke; its `error` is in the run's trajectories."
    if all(step["clean_oracle"] is None for step in ran):
        return "No oracle was listed, and the rollouts of each task tied. Try easier tasks."
    if not any(step["reads"] for step in ran):
        return (
            "No episode read a skill. Use --warm_start=on, more --warm_start_steps or, if the "
            "model looks around before it reads, more --training_turns."
        )
    if not any(step["clean_oracle"] for step in ran):
        return (
            "No episode read an oracle and nothing else. Try a smaller --slate_size, a larger "
            "--group_size or a stronger --model."
        )
    if all(step["clean_oracle"] in (1, None) for step in ran):
        return "Every episode already reads its oracle alone. Try harder tasks or larger slates."
    return "The rollouts of each task tied. Try a higher --temperature or a larger --group_size."
