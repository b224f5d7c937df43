"""The RL loop: draw problems, roll out, assign credit, update, and keep a record."""

import time
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
import optax

import skillgate_kernels as sk
from skillgate_jax.agent.rollout import rollout
from skillgate_jax.agent.trajectory import Trajectory
from skillgate_jax.analysis.metrics import episode_counts, means
from skillgate_jax.models.policy import Policy
from skillgate_jax.runtime import compilations
from skillgate_jax.settings import TrainConfig
from skillgate_jax.tasks.problem import Problem
from skillgate_jax.training import checkpoints, health
from skillgate_jax.training.batch import Batch, is_trainable, make_batch
from skillgate_jax.training.losses import TwoChannelLoss
from skillgate_jax.training.methods import credited_groups, find_method
from skillgate_jax.training.progress import Progress, recent_rates
from skillgate_jax.training.run_folder import RunFolder
from skillgate_jax.training.step import TrainState, TrainStep, init_train_state, make_train_step
from skillgate_jax.training.task_order import Stream, draw_problems


def make_optimiser(config: TrainConfig) -> optax.GradientTransformation:
    """The paper's: AdamW at a constant rate, after clipping the gradient's norm."""
    rate = config.learning_rate or (2e-4 if config.lora_rank else 1e-5)
    return optax.chain(
        optax.clip_by_global_norm(config.max_grad_norm),
        optax.adamw(rate, b1=0.9, b2=0.98, eps=1e-8, weight_decay=config.weight_decay),
    )


def reinforce(
    start: Policy,
    problems: Sequence[Problem],
    config: TrainConfig,
    folder: RunFolder,
    progress: Progress,
) -> Policy:
    """Trains up to `config.steps`, from the folder's last checkpoint."""
    optimiser = make_optimiser(config)
    train_step = make_train_step(
        start,
        optimiser,
        TwoChannelLoss(config.selector_coef, config.kl_coef),
        temperature=config.temperature,
        micro_batch_tokens=config.micro_batch_tokens,
    )
    state, done = (
        init_train_state(start, optimiser),
        checkpoints.saved_steps(folder.checkpoints)[-1],
    )
    if done:
        state = checkpoints.restore_tree(folder.checkpoints / str(done), state)
    if done < config.steps or not done:
        folder.rewind(done)
    history = folder.history(done)
    with progress.stage("Training", config.steps, done) as advance:
        for step in range(done + 1, config.steps + 1):
            state, trajectories, metrics = _step(start, state, train_step, problems, config, step)
            health.require_sound_step(metrics)
            folder.log_step(metrics, trajectories)
            history.append(metrics)
            health.require_some_credit(history, config.groups_per_step)
            if step % config.checkpoint_every == 0 or step == config.steps:
                checkpoints.save_step(folder.checkpoints, step, state)
            advance(note=recent_rates(history))
    return start.with_weights(state.weights)


def _step(
    start: Policy,
    state: TrainState,
    train_step: TrainStep,
    problems: Sequence[Problem],
    config: TrainConfig,
    step: int,
) -> tuple[TrainState, list[Trajectory], dict[str, Any]]:
    began, compiled = time.perf_counter(), compilations()
    trajectories = rollout(
        start.with_weights(state.weights),
        draw_problems(problems, step - 1, config.groups_per_step, config.seed),
        config.replace(max_turns=min(config.max_turns, config.training_turns)),
        group_size=config.group_size,
        temperature=config.temperature,
        seed=(config.seed, Stream.TRAINING, step),
        decode_rows=config.decode_rows,
    )
    sampled = time.perf_counter()
    state, measured = _update(state, train_step, make_batch(trajectories), config)
    metrics = {
        "step": step,
        **means(trajectories),
        **episode_counts(trajectories),
        "left_out": sum(not is_trainable(trajectory) for trajectory in trajectories),
        **measured,
        "compilations": compilations() - compiled,
        "seconds/rollout": sampled - began,
        "seconds/update": time.perf_counter() - sampled,
    }
    return state, trajectories, metrics


def _update(
    state: TrainState, train_step: TrainStep, batch: Batch, config: TrainConfig
) -> tuple[TrainState, dict[str, float]]:
    """Trains on the groups that earned credit. With none, even Adam's momentum stays as it is."""
    assign = find_method(config.method).credit
    credit = assign(batch)
    metrics = sk.credit_metrics(
        credit, batch.group_ids, batch.reads, selector_coef=config.selector_coef
    )
    kept = credited_groups(batch, credit, config.selector_coef)
    if kept.any():
        batch = batch.keeping(kept)
        state, loss_metrics = train_step(state, batch, assign(batch))
        metrics |= sk.summarise_loss(loss_metrics)
    measured = {name: float(value) for name, value in jax.device_get(metrics).items()}
    return state, {"trained_groups": len(np.unique(batch.group_ids[kept])), **measured}
