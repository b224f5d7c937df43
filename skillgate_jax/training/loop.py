"""The RL loop: draw problems, roll out, assign credit, update, and keep a record."""

import dataclasses
import json
import time
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import optax

from skillgate_jax import hosts, termination
from skillgate_jax.agent.chat import Chat
from skillgate_jax.agent.trajectory import Trajectory
from skillgate_jax.analysis.audit import share_and_sign
from skillgate_jax.analysis.metrics import episode_counts, means
from skillgate_jax.errors import Terminated, UserError
from skillgate_jax.models.policy import Policy
from skillgate_jax.progress import Progress
from skillgate_jax.runtime import compilations
from skillgate_jax.settings import TrainConfig
from skillgate_jax.tasks.problem import Problem
from skillgate_jax.training import checkpoints, health
from skillgate_jax.training.batch import is_trainable, make_batch
from skillgate_jax.training.collection import collect
from skillgate_jax.training.credit_spans import credit_spans
from skillgate_jax.training.curves import recent_rates, tensorboard
from skillgate_jax.training.lessons import Teacher, make_teacher
from skillgate_jax.training.losses import TwoChannelLoss
from skillgate_jax.training.method import Method
from skillgate_jax.training.run_folder import RunFolder
from skillgate_jax.training.step import TrainState, TrainStep, init_train_state, make_train_step
from skillgate_jax.training.update import update


class _Learnt(NamedTuple):
    """All that one step hands to the next."""

    train: TrainState
    method: Any


def learning_rate(config: TrainConfig) -> float:
    with_adapters = 5e-4 if config.has_lessons else 2e-4
    return config.learning_rate or (with_adapters if config.lora_rank else 1e-5)


def make_optimiser(config: TrainConfig) -> optax.GradientTransformation:
    """The paper's: AdamW at a constant rate, after clipping the gradient's norm."""
    rate = learning_rate(config)
    return optax.chain(
        optax.clip_by_global_norm(config.max_grad_norm),
        optax.adamw(rate, b1=0.9, b2=0.98, eps=1e-8, weight_decay=config.weight_decay),
    )


def make_loss(config: TrainConfig) -> TwoChannelLoss:
    return TwoChannelLoss(config.selector_coef, config.kl_coef, config.clip_low, config.clip_high)


def groups_played(history: Sequence[Mapping[str, Any]], config: TrainConfig) -> int:
    """Replaced ones too."""
    return sum(config.groups_per_step + step.get("replaced_groups", 0) for step in history)


def reinforce(
    start: Policy,
    method: Method,
    problems: Sequence[Problem],
    config: TrainConfig,
    folder: RunFolder,
    progress: Progress,
) -> Policy:
    """Trains up to `config.steps`, from the folder's last checkpoint.

    On SIGTERM it abandons the step that it is in, and saves the one before.
    """
    optimiser, tokens = make_optimiser(config), config.micro_batch_tokens
    train_step = make_train_step(
        start,
        optimiser,
        make_loss(config),
        temperature=config.temperature,
        micro_batch_tokens=tokens,
    )
    teach = make_teacher(start, optimiser, method, problems, config)
    state = init_train_state(start, optimiser)
    done = checkpoints.saved_steps(folder.checkpoints)[-1]
    # The step has what it needs of the start, whose weights may be a whole model's worth.
    start = start.with_weights(state.weights)
    if done:
        state = checkpoints.restore_tree(folder.checkpoints / str(done), state)
    if done < config.steps or not done or len(folder.history()) > done:
        folder.rewind(done)
    history, saved = folder.history(done), done
    remembers = folder.has(_state_file(done)) or (done > 0 and method.state is not None)
    learnt = _Learnt(state, folder.read_json(_state_file(done)) if remembers else method.state)
    del state
    with (
        termination.deferred(),
        checkpoints.saving_steps(folder.checkpoints) as save,
        progress.stage("Training", config.steps, done) as advance,
        tensorboard(config.tensorboard if hosts.is_first() else None, done) as plot,
    ):

        def checkpoint(step: int) -> None:
            # First, so that no checkpoint is ever without it.
            if learnt.method is not None or method.state is not None:
                folder.write_json(_state_file(step), learnt.method)
            save(step, learnt.train)

        for step in range(done + 1, config.steps + 1):
            try:
                learnt, played, metrics = _step(
                    start, learnt, train_step, teach, method, problems, config, history
                )
            except Terminated:
                if saved < step - 1:
                    checkpoint(step - 1)
                raise
            health.require_sound_step(metrics)
            folder.log_step(metrics, played)
            plot(metrics)
            history.append(metrics)
            if config.require_credit:
                health.require_some_credit(history, config.groups_per_step)
            if step % config.checkpoint_every == 0 or step == config.steps:
                checkpoint(saved := step)
            advance(note=recent_rates(history))
    return start.with_weights(learnt.train.weights)


def _step(
    start: Policy,
    learnt: _Learnt,
    train_step: TrainStep,
    teach: Teacher,
    method: Method,
    problems: Sequence[Problem],
    config: TrainConfig,
    history: Sequence[Mapping[str, Any]],
) -> tuple[_Learnt, list[Trajectory], dict[str, Any]]:
    step, began, compiled = len(history) + 1, time.perf_counter(), compilations()
    hosts.gathered(termination.check)
    policy = start.with_weights(learnt.train.weights)
    drawn = groups_played(history, config) // len(method.variants)
    memory = _as_stored(learnt.method)  # A copy, in case this step changes it and is abandoned.
    kept, replaced = collect(policy, problems, config, step, drawn, method.variants, memory)
    sampled, chat = time.perf_counter(), Chat(start, config)
    suffixes = [(row, s) for row, each in enumerate(kept) for s in method.suffixes(each, chat)]
    batch = make_batch(kept, suffixes)._replace(state=memory)
    batch = batch if method.uses_oracles else batch.unlabelled()
    state, credit, measured = update(learnt.train, train_step, batch, method, config.selector_coef)
    state, taught = teach(state, step)
    credited = zip(kept, credit_spans(kept, credit, start.tokenizer), strict=True)
    trajectories = [dataclasses.replace(each, credit=spans) for each, spans in credited] + replaced
    metrics = {
        "step": step,
        **means(trajectories),
        **episode_counts(trajectories),
        "left_out": sum(not is_trainable(trajectory) for trajectory in trajectories),
        "replaced_groups": len(replaced) // config.group_size,
        **share_and_sign(trajectories),
        **measured,
        **taught,
        "compilations": compilations() - compiled,
        "seconds/rollout": sampled - began,
        "seconds/update": time.perf_counter() - sampled,
    }
    return _Learnt(state, _as_stored(method.next_state(batch))), trajectories, metrics


def _state_file(step: int) -> str:
    return f"method_state/{step}.json"


def _as_stored(state: Any) -> Any:
    """A method's state as a resumed run would find it."""
    try:
        return json.loads(json.dumps(state))
    except TypeError as error:
        raise UserError(f"A method's state must be JSON: {error}. Use .tolist().") from None
