"""The warm start: SFT that teaches a model to make calls, and to follow whichever skill it read.

It must neither teach the choice of skill nor destroy it. So no label is used: each demonstration
reads a skill drawn from the untouched model's own preferences.
"""

import dataclasses
import hashlib
import json
from collections.abc import Sequence

import filelock
import numpy as np
import optax
import scipy.special

from skillgate_jax.agent.calls import format_call
from skillgate_jax.agent.chat import Chat
from skillgate_jax.agent.conversation import scripted
from skillgate_jax.agent.preferences import name_log_probs, read_call
from skillgate_jax.agent.rollout import play, rollout
from skillgate_jax.agent.trajectory import Trajectory
from skillgate_jax.models.policy import Policy
from skillgate_jax.runtime import cache_folder
from skillgate_jax.settings import EpisodeConfig, TrainConfig
from skillgate_jax.tasks.problem import Problem, fingerprint
from skillgate_jax.training.batch import make_batch
from skillgate_jax.training.checkpoints import restore_tree, save_tree
from skillgate_jax.training.losses import supervised_loss
from skillgate_jax.training.progress import Progress
from skillgate_jax.training.step import init_train_state, make_train_step
from skillgate_jax.training.task_order import Stream, draw_problems

_RECIPE = 1  # Part of the cache's key: raise it with any change to what is taught.
_DEMONSTRATIONS = 4  # Of one problem, which make a step.
_SECOND_READ = 0.1  # The share of demonstrations that open another skill before they start work.
_PROBED_TASKS = 4


def warm_start(
    policy: Policy, problems: Sequence[Problem], config: TrainConfig, progress: Progress
) -> Policy:
    """The policy that RL starts from. Runs that differ only in `seed` or in RL share it."""
    if config.warm_start == "off":
        return policy
    path = cache_folder() / "warm-starts" / _cache_key(policy, problems, config)
    path.parent.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(f"{path}.lock"):
        if path.exists():
            progress.say(f"Using the warm start in {path}")
        elif config.warm_start == "auto" and _makes_reads(policy, problems, config):
            progress.say("The model already makes read calls, so there is no warm start.")
            return policy
        else:
            save_tree(path, _imitate(policy, problems, config, progress).weights)
        return policy.with_weights(restore_tree(path, policy.weights))


def demonstrations(
    policy: Policy, problem: Problem, config: TrainConfig, rng: np.random.Generator
) -> list[Trajectory]:
    """Scripted episodes, played through the real loop, that read as the policy would choose."""
    preferences = name_log_probs(policy, problem, config).astype(np.float64)
    chances = scipy.special.softmax(preferences / config.warm_start_temperature)
    chat, follow = Chat(policy), problem.task.follow
    speakers = []
    for _ in range(_DEMONSTRATIONS):
        drawn = rng.choice(len(chances), 1 + (rng.random() < _SECOND_READ), p=chances)
        names = list(dict.fromkeys(problem.slate.names[index] for index in drawn))
        work = follow(problem.library[names[-1]]) if follow else []
        turns = [*map(read_call, names), *(format_call(*call) for call in work), "Done."]
        speakers.append(scripted(chat, turns))
    return play(policy, [problem], speakers, config)


def _imitate(
    untouched: Policy, problems: Sequence[Problem], config: TrainConfig, progress: Progress
) -> Policy:
    steps = config.warm_start_steps
    peak = config.warm_start_rate or (1e-3 if config.lora_rank else 5e-5)
    schedule = optax.warmup_cosine_decay_schedule(peak / 10, peak, steps // 20, steps, peak / 20)
    optimiser = optax.chain(optax.clip_by_global_norm(1.0), optax.adam(schedule, b2=0.98))
    train_step = make_train_step(
        untouched, optimiser, supervised_loss, micro_batch_tokens=config.micro_batch_tokens
    )
    state = init_train_state(untouched, optimiser)
    rng = np.random.default_rng([config.data_seed, Stream.WARM_START])
    order_seed = int(rng.integers(2**31))
    with progress.stage("Warm start", steps) as advance:
        for step in range(steps):
            [problem] = draw_problems(problems, step, 1, order_seed)
            batch = make_batch(demonstrations(untouched, problem, config, rng))
            weights = batch.assistant_mask.astype(np.float32) / max(1, batch.assistant_mask.sum())
            state, metrics = train_step(state, batch, weights)
            advance(note=f"loss {metrics['loss']:.3f}")
    return untouched.with_weights(state.weights)


def _makes_reads(policy: Policy, problems: Sequence[Problem], config: TrainConfig) -> bool:
    probed = draw_problems(problems, 0, _PROBED_TASKS, config.data_seed)
    trials = rollout(
        policy, probed, config.replace(max_turns=1), group_size=2, seed=config.data_seed
    )
    return 2 * sum(any(read.exposed for read in trial.reads) for trial in trials) >= len(trials)


def _cache_key(policy: Policy, problems: Sequence[Problem], config: TrainConfig) -> str:
    files = [path.resolve() for path in sorted(policy.folder.iterdir()) if path.is_file()]
    names = [field.name for field in dataclasses.fields(EpisodeConfig)]
    names += ["data_seed", "lora_rank", *(n for n in vars(config) if n.startswith("warm_start"))]
    parts = [
        _RECIPE,
        [(str(path), path.stat().st_size, path.stat().st_mtime_ns) for path in files],
        policy.model.config.dtype,
        fingerprint(problems),
        {name: getattr(config, name) for name in names},
    ]
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:24]
