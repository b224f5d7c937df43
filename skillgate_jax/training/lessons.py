"""The supervised updates that a method adds to each step."""

from collections.abc import Callable, Sequence

import numpy as np
import optax

from skillgate_jax import termination
from skillgate_jax.agent.chat import Chat
from skillgate_jax.models.policy import Policy
from skillgate_jax.models.precision import on_cpu
from skillgate_jax.settings import TrainConfig
from skillgate_jax.tasks.problem import Problem
from skillgate_jax.training.losses import supervised_loss
from skillgate_jax.training.method import Method
from skillgate_jax.training.step import TrainState, make_train_step
from skillgate_jax.training.supervised import even_weights

# (state, the step's number) -> (state, metrics)
Teacher = Callable[[TrainState, int], tuple[TrainState, dict[str, float]]]
_CPU_MICRO_BATCH = 768  # No row of a lesson repeats another, so small ones would save nothing.


def make_teacher(
    start: Policy,
    optimiser: optax.GradientTransformation,
    method: Method,
    problems: Sequence[Problem],
    config: TrainConfig,
) -> Teacher:
    """Builds the function that trains on a step's lessons, if the method has any."""
    if method.lessons is None:
        return lambda state, step: (state, {})
    lessons = method.lessons(problems, Chat(start, config), config)
    tokens = config.micro_batch_tokens or (_CPU_MICRO_BATCH if on_cpu() else None)
    train_step = make_train_step(start, optimiser, supervised_loss, micro_batch_tokens=tokens)

    def teach(state: TrainState, step: int) -> tuple[TrainState, dict[str, float]]:
        measured = []
        # The step's first update has used up the state that SIGTERM would fall back on.
        with termination.postponed():
            for batch in lessons(step):
                state, metrics = train_step(state, batch, even_weights(batch))
                measured.append(metrics)
        names = ("loss", "grad_norm") if measured else ()
        return state, {f"lessons/{n}": float(np.mean([m[n] for m in measured])) for n in names}

    return teach
