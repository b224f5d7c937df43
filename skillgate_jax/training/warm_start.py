"""The warm start: SFT that teaches a model to make calls, and to follow whichever skill it read.

By default its demonstrations are scripted, and must neither teach the choice of skill nor destroy
it. So no label is used: each reads a skill drawn from the untouched model's own preferences.
"""

import dataclasses
import hashlib
import json
from collections.abc import Sequence

import filelock
import numpy as np
import optax
import scipy.special

from skillgate_jax import hosts
from skillgate_jax.agent.calls import quote_prose
from skillgate_jax.agent.chat import Chat
from skillgate_jax.agent.conversation import scripted
from skillgate_jax.agent.demonstrations import Demonstration
from skillgate_jax.agent.markers import defuse
from skillgate_jax.agent.preferences import name_log_probs, read_call
from skillgate_jax.agent.rollout import play, rollout
from skillgate_jax.agent.trajectory import Trajectory
from skillgate_jax.errors import UserError
from skillgate_jax.models.policy import Policy
from skillgate_jax.progress import Progress
from skillgate_jax.runtime import cache_folder
from skillgate_jax.settings import EpisodeConfig, TrainConfig
from skillgate_jax.skills.skill import Skill
from skillgate_jax.tasks.problem import Problem, fingerprint
from skillgate_jax.tasks.task import ToolUse
from skillgate_jax.training import supervised
from skillgate_jax.training.batch import make_batch
from skillgate_jax.training.checkpoints import restore_tree, save_tree
from skillgate_jax.training.task_order import Stream, draw_problems

_RECIPE = 3  # Part of the cache's key: raise it with any change to what is taught.
_DEMONSTRATIONS = 4  # Of one problem, which make a step.
_SECOND_READ = 0.1  # The share of demonstrations that open another skill before they start work.
_PROBED_TASKS = 4
_STAGE = supervised.Stage("Warm start", "--warm_start_rate")


def warm_start(
    policy: Policy,
    problems: Sequence[Problem],
    config: TrainConfig,
    progress: Progress,
    records: Sequence[Demonstration] = (),
) -> Policy:
    """The policy that RL starts from. Runs that differ only in `seed` or in RL share it.

    Args:
        policy: The untouched model, with the adapters that RL will train, if any.
        problems: The training tasks.
        config: The settings.
        progress: Is told how it goes.
        records: Are imitated in place of scripted episodes.
    """
    if config.warm_start == "off":
        return policy
    if config.warm_start_dropout and not _rank(config):
        raise UserError("--warm_start_dropout is for adapters. Give --warm_start_lora_rank too.")

    def train() -> Policy | None:
        if config.warm_start == "auto" and not records and _makes_reads(policy, problems, config):
            progress.say("The model already makes read calls, so there is no warm start.")
            return None
        return _imitate(_learner(policy, config), problems, records, config, progress)

    if not hosts.alone():  # They would wait for each other's lock, and may not share a cache.
        return _for_rl(taught, config) if (taught := train()) else policy
    path = cache_folder() / "warm-starts" / _cache_key(policy, problems, records, config)
    path.parent.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(f"{path}.lock"):
        if path.exists():
            progress.say(f"Using the warm start in {path}")
            learner = _learner(policy, config)
            taught = learner.with_weights(restore_tree(path, learner.weights))
        elif taught := train():
            save_tree(path, taught.weights)
    return _for_rl(taught, config) if taught else policy


def demonstrations(
    policy: Policy, problem: Problem, config: TrainConfig, rng: np.random.Generator
) -> list[Trajectory]:
    """Scripted episodes, played through the real loop, that read as the policy would choose."""
    preferences = name_log_probs(policy, problem, config).astype(np.float64)
    chances = scipy.special.softmax(preferences / config.warm_start_temperature)
    chat, follow = Chat(policy, config), problem.task.follow
    if follow is None and problem.task.verifier:
        # Its work cannot be scripted, and "Done." after the read would teach giving up.
        problem = problem.ungraded()
    speakers = []
    for _ in range(_DEMONSTRATIONS):
        drawn = rng.choice(len(chances), 1 + (rng.random() < _SECOND_READ), p=chances)
        names = list(dict.fromkeys(problem.slate.names[index] for index in drawn))
        skill = problem.library[names[-1]]
        work = _work(skill, follow(skill), chat) if follow else []
        reads = [read_call(name, chat) for name in names]
        speakers.append(scripted(chat, [*reads, *work, "Done."]))
    return play(policy, [problem], speakers, config)


def _work(skill: Skill, uses: Sequence[ToolUse], chat: Chat) -> list[str]:
    """A turn for each call. Of a procedure with a call to each line, it first repeats that line.

    A small model that makes the bare calls soon loses its place in the procedure.
    """
    calls, lines = [chat.call(*use) for use in uses], skill.body.splitlines()
    if not 1 < len(calls) == len(lines):
        return calls
    said = (quote_prose(defuse(line, chat.template.markers)) for line in lines)
    return [f"{line}\n{call}" for line, call in zip(said, calls, strict=True)]


def _imitate(
    learner: Policy,
    problems: Sequence[Problem],
    records: Sequence[Demonstration],
    config: TrainConfig,
    progress: Progress,
) -> Policy:
    peak = config.warm_start_rate or (1e-3 if _rank(config) else 5e-5)
    rng = np.random.default_rng([config.data_seed, Stream.WARM_START])
    if records:
        batches, steps = supervised.epochs_of(learner, records, problems, config, rng, progress)
        adam = optax.adam(supervised.rate_schedule(config, peak, steps))
    else:
        steps, order_seed = config.warm_start_steps, int(rng.integers(2**31))
        drawn = (draw_problems(problems, step, 1, order_seed)[0] for step in range(steps))
        batches = (make_batch(demonstrations(learner, each, config, rng)) for each in drawn)
        rate = optax.warmup_cosine_decay_schedule(peak / 10, peak, steps // 20, steps, peak / 20)
        adam = optax.adam(rate, b2=0.98)
    return supervised.fit(learner, batches, steps, adam, config, progress, _STAGE)


def _has_own_weights(config: TrainConfig) -> bool:
    """Whether it trains other weights than RL does, which must then be merged."""
    return config.warm_start_lora_rank is not None or config.warm_start_lora_alpha is not None


def _rank(config: TrainConfig) -> int:
    return config.lora_rank if config.warm_start_lora_rank is None else config.warm_start_lora_rank


def _learner(untouched: Policy, config: TrainConfig) -> Policy:
    if not _has_own_weights(config):
        return untouched
    if rank := _rank(config):
        return untouched.with_adapters(rank, config.warm_start_lora_alpha, config.data_seed)
    return untouched.merged()


def _for_rl(taught: Policy, config: TrainConfig) -> Policy:
    if not _has_own_weights(config):
        return taught
    merged = taught.merged()
    return (
        merged.with_adapters(config.lora_rank, seed=config.data_seed)
        if config.lora_rank
        else merged
    )


def _makes_reads(policy: Policy, problems: Sequence[Problem], config: TrainConfig) -> bool:
    drawn = draw_problems(problems, 0, _PROBED_TASKS, config.data_seed)
    probed = [problem.ungraded() for problem in drawn]
    trials = rollout(
        policy, probed, config.replace(max_turns=1), group_size=2, seed=config.data_seed
    )
    return 2 * sum(any(read.exposed for read in trial.reads) for trial in trials) >= len(trials)


def _cache_key(
    policy: Policy,
    problems: Sequence[Problem],
    records: Sequence[Demonstration],
    config: TrainConfig,
) -> str:
    files = [path.resolve() for path in sorted(policy.folder.iterdir()) if path.is_file()]
    names = [field.name for field in dataclasses.fields(EpisodeConfig)]
    names += ["data_seed", "lora_rank", *(n for n in vars(config) if n.startswith("warm_start"))]
    parts = [
        _RECIPE,
        [(str(path), path.stat().st_size, path.stat().st_mtime_ns) for path in files],
        policy.model.config.dtype,
        fingerprint(problems),
        [hashlib.sha256(record.to_line().encode()).hexdigest() for record in records],
        {name: getattr(config, name) for name in names if name != "warm_start_data"},
    ]
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:24]
