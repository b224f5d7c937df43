"""The supervised systems: they are shown the right read, and make no rollouts."""

import dataclasses
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import optax
import scipy.special
from jaxtyping import Float

from skillgate_jax.agent.calls import quote_prose
from skillgate_jax.agent.chat import Chat
from skillgate_jax.agent.markers import defuse
from skillgate_jax.agent.preferences import read_call
from skillgate_jax.agent.trajectory import Stop, TokenRecord, Trajectory
from skillgate_jax.errors import UserError
from skillgate_jax.models.policy import Policy
from skillgate_jax.progress import Progress
from skillgate_jax.sampling.scoring import continuation_log_probs
from skillgate_jax.settings import TrainConfig
from skillgate_jax.skills.shortening import shorten
from skillgate_jax.skills.slate import Category
from skillgate_jax.tasks.problem import Problem
from skillgate_jax.training import supervised
from skillgate_jax.training.batch import Batch, make_batch, sampled_tokens
from skillgate_jax.training.losses import supervised_loss
from skillgate_jax.training.step import init_train_state, make_train_step
from skillgate_jax.training.task_order import draw_problems

_BC, _DPO = (supervised.Stage(title, "--supervised_rate") for title in ("Selection BC", "DPO"))


class Pair(NamedTuple):
    """Two first turns after one prompt."""

    chosen: Trajectory
    rejected: Trajectory


def sft(
    start: Policy, problems: Sequence[Problem], config: TrainConfig, progress: Progress
) -> Policy:
    """The warm start alone."""
    return start


def selection_bc(
    start: Policy, problems: Sequence[Problem], config: TrainConfig, progress: Progress
) -> Policy:
    """Cross-entropy on a first turn that reads the oracle."""
    usable = _having([Category.ORACLE], problems, config, progress)
    chat, drawn = Chat(start, config), _epochs(usable, config.supervised_epochs or 2, config)
    turns = (
        reading(chat, problem, problem.slate.oracles[0], config, group)
        for group, problem in enumerate(drawn)
    )
    steps = math.ceil(len(drawn) / config.supervised_batch)
    batches = map(make_batch, itertools.batched(turns, config.supervised_batch, strict=False))
    adam = _adam(config, config.supervised_rate or 1e-4, steps)
    return supervised.fit(start, batches, steps, adam, config, progress, _BC)


def selskill_dpo(
    start: Policy, problems: Sequence[Problem], config: TrainConfig, progress: Progress
) -> Policy:
    """DPO of the turn that reads the oracle against each that reads a misleading skill."""
    usable = _having([Category.ORACLE, Category.MISLEADING], problems, config, progress)
    chat, drawn = Chat(start, config), _epochs(usable, config.supervised_epochs or 1, config)
    pairs = (pair for n, each in enumerate(drawn) for pair in pairs_of(chat, each, config, n))
    count = sum(problem.slate.categories.count(Category.MISLEADING) for problem in drawn)
    steps = math.ceil(count / config.supervised_batch)
    adam = _adam(config, config.supervised_rate or 5e-6, steps)
    optimiser = optax.chain(optax.clip_by_global_norm(config.max_grad_norm), adam)
    train_step = make_train_step(
        start, optimiser, supervised_loss, micro_batch_tokens=config.micro_batch_tokens
    )
    state = init_train_state(start, optimiser)
    with progress.stage(_DPO.title, steps) as advance:
        for some in itertools.batched(pairs, config.supervised_batch, strict=False):
            policy = start.with_weights(state.weights)
            batch, weights, loss = dpo_targets(policy, start, some, config.dpo_beta)
            state, metrics = train_step(state, batch, weights)
            advance(note=_DPO.note(loss, metrics["grad_norm"]))
    return start.with_weights(state.weights)


def dpo_targets(
    policy: Policy, reference: Policy, pairs: Sequence[Pair], beta: float
) -> tuple[Batch, Float[np.ndarray, "B T"], float]:
    """A batch, weights under which `supervised_loss` has DPO's gradient, and DPO's loss.

    The loss is the mean of -log sigmoid(z), for z = beta * (margin - the reference's margin). It
    couples two rows, which may fall in different micro-batches. But its derivative by either row's
    log-probability is a number, -/+ beta * sigmoid(-z), that a scoring pass gives beforehand.
    """
    z = beta * (_margins(policy, pairs) - _margins(reference, pairs))
    pull = beta * scipy.special.expit(-z) / len(pairs)
    batch = make_batch([turn for pair in pairs for turn in pair])
    weights = np.outer(pull, [1, -1]).reshape(-1, 1) * batch.assistant_mask
    return batch, weights.astype(np.float32), -float(scipy.special.log_expit(z).mean())


def pairs_of(chat: Chat, problem: Problem, config: TrainConfig, group: int) -> list[Pair]:
    slate = problem.slate
    chosen = reading(chat, problem, slate.oracles[0], config, group)
    misleading = (name for name in slate.names if slate.category(name) == Category.MISLEADING)
    return [Pair(chosen, reading(chat, problem, name, config, group)) for name in misleading]


def reading(chat: Chat, problem: Problem, name: str, config: TrainConfig, group: int) -> Trajectory:
    """A first turn that opens a skill, up to the end of its call. No tool is run."""
    text = read_call(name, chat)
    if config.prompt_style == "paper":  # Only there does the start give reasons before it reads.
        description = shorten(problem.library[name].description, config.description_chars)
        reason = quote_prose(defuse(f"{name} fits this task: {description}", chat.template.markers))
        text = f"<skill_reasoning>\n{reason}\n</skill_reasoning>\n{text}"
    (messages, prompt), said = chat.opening(problem), chat.encode(chat.with_thought(text))
    ids = (np.array(each, np.int32) for each in (prompt, said))
    return Trajectory(
        task_id=problem.task.task_id,
        group=group,
        slate=problem.slate,
        messages=[*messages, {"role": "assistant", "content": text}],
        reads=(),
        score=None,
        stop=Stop.SELECTED,
        tokens=TokenRecord(next(ids), next(ids), ((0, len(said)),), np.zeros(len(said), "f4")),
    )


def _margins(policy: Policy, pairs: Sequence[Pair]) -> Float[np.ndarray, "pairs"]:
    """By how much each chosen turn's log-probability leads. A task's prompt is run once."""
    margins = []
    for _, run in itertools.groupby(pairs, lambda pair: pair.chosen):
        together = list(run)
        records = [*map(sampled_tokens, [together[0].chosen, *(p.rejected for p in together)])]
        turns = [record.response.tolist() for record in records]
        scores = continuation_log_probs(policy.model, records[0].prompt.tolist(), turns)
        margins.append(scores[0] - scores[1:])
    return np.concatenate(margins)


def _having(
    wanted: Sequence[Category], problems: Sequence[Problem], config: TrainConfig, progress: Progress
) -> list[Problem]:
    usable = [each for each in problems if set(wanted) <= set(each.slate.categories)]
    need = f"--method={config.method} needs {' and '.join(wanted)} skills on a slate"
    if not usable:
        raise UserError(f"{need}, and no training task has them. Check `skills` and --slate_mix.")
    if left_out := len(problems) - len(usable):
        progress.say(f"{need}, so {left_out} of {len(problems)} tasks are left out.")
    return usable


def _epochs(problems: Sequence[Problem], epochs: float, config: TrainConfig) -> list[Problem]:
    count, shuffled = max(1, round(epochs * len(problems))), config.slate_order == "shuffled"
    return draw_problems(problems, 0, count, config.seed, shuffle_slates=shuffled)


def _adam(config: TrainConfig, peak: float, steps: int) -> optax.GradientTransformation:
    cosine = dataclasses.replace(config, warm_start_schedule="cosine", warm_start_warmup=0.03)
    return optax.adam(supervised.rate_schedule(cosine, peak, steps))
