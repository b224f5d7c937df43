"""Playing many episodes at once with a local model."""

import asyncio
import concurrent.futures
import functools
import json
from collections.abc import Callable, Coroutine, Sequence
from typing import Any, NamedTuple

import numpy as np

from skillgate_jax import hosts, termination
from skillgate_jax.agent.chat import Chat
from skillgate_jax.agent.conversation import Speaker, TokenConversation
from skillgate_jax.agent.episode import run_episode
from skillgate_jax.agent.records import from_record, to_lines
from skillgate_jax.agent.trajectory import Message, Trajectory
from skillgate_jax.errors import UserError
from skillgate_jax.models.policy import Policy
from skillgate_jax.models.sharding import ROWS, ways
from skillgate_jax.runtime import make_room_for_programs
from skillgate_jax.sampling.sampler import Sampler
from skillgate_jax.settings import EpisodeConfig
from skillgate_jax.tasks.problem import Problem

_DEFAULTS = EpisodeConfig()
_SECONDS_BETWEEN_CHECKS = 0.2
_AMPLE_TURN = 1024  # Tokens. A prompt that leaves this many is not refused.


class _Opening(NamedTuple):
    messages: list[Message]
    prompt: list[int]
    room: int  # For tokens after the prompt.


def rollout(
    policy: Policy,
    problems: Sequence[Problem],
    config: EpisodeConfig = _DEFAULTS,
    *,
    group_size: int = 8,
    temperature: float = 1.0,
    presence_penalty: float = 0.0,
    seed: int | Sequence[int] = 0,
    groups: Sequence[int] | None = None,
    decode_rows: int = 32,
    on_batch: Callable[[Sequence[Trajectory]], None] = lambda trajectories: None,
) -> list[Trajectory]:
    """Samples `group_size` episodes of each problem.

    With several hosts, each plays its share of the problems, and all get every trajectory.

    Args:
        policy: Who plays.
        problems: Tasks with their slates, listed in the order given.
        config: The prompt and the budgets.
        group_size: Episodes of each problem. They share one prefill of its prompt.
        temperature: Divides the logits. There is no top-p or top-k, so the loss sees the very
            distribution that was sampled.
        presence_penalty: For evaluation: taken off the logits of a turn's tokens so far.
        seed: With its group and its place there, fixes an episode's randomness.
        groups: A number for each problem; by default its index.
        decode_rows: How many episodes decode together on a device. A finished group makes way for
            the next. It changes speed and memory alone.
        on_batch: Called with whole groups as they finish.

    Returns:
        The trajectories, problem by problem.
    """
    chat, model = Chat(policy, config), policy.model.for_sampling()
    numbers = range(len(problems)) if groups is None else groups
    own = hosts.own_share(list(zip(problems, numbers, strict=True)))
    openings = [_checked_opening(policy, chat, problem, config) for problem, _ in own]
    make_room_for_programs()
    slots = min(len(own), max(1, decode_rows // group_size) * ways(model.mesh, ROWS))
    sampler = Sampler(model, slots or 1, group_size, policy.stop_ids, temperature, presence_penalty)

    async def play_group(problem: Problem, group: int, opening: _Opening) -> list[Trajectory]:
        keys = (np.random.SeedSequence(seed, spawn_key=(group, n)) for n in range(group_size))
        rows = await sampler.open(opening.prompt, np.array([key.generate_state(2) for key in keys]))
        episodes = (
            _episode(
                *(problem, group, opening, chat, config),
                speak=functools.partial(sampler.sample, row),
                close=functools.partial(sampler.close, row),
            )
            for row in rows
        )
        played = await asyncio.gather(*episodes)
        if hosts.alone():
            on_batch(played)
        return played

    def play_own() -> list[list[Trajectory]]:
        return run_to_end(_all([play_group(*a, b) for a, b in zip(own, openings, strict=True)]))

    if hosts.alone():
        return [trajectory for group in play_own() for trajectory in group]
    shares = hosts.gathered(lambda: [to_lines(group) for group in play_own()])
    in_order = (shares[index % len(shares)][index // len(shares)] for index in range(len(problems)))
    played = [from_record(json.loads(line)) for group in in_order for line in group.splitlines()]
    on_batch(played)
    return played


def play(
    policy: Policy,
    problems: Sequence[Problem],
    speakers: Sequence[Speaker],
    config: EpisodeConfig,
    groups: Sequence[int] | None = None,
) -> list[Trajectory]:
    """Runs an episode for each speaker, concurrently. Each problem gets an equal run of them."""
    chat, group_size = Chat(policy, config), len(speakers) // len(problems)
    episodes = []
    for index, problem in enumerate(problems):
        opening, group = _opening(policy, chat, problem, config), groups[index] if groups else index
        for speak in speakers[index * group_size : (index + 1) * group_size]:
            episodes.append(_episode(problem, group, opening, chat, config, speak))
    return run_to_end(_all(episodes))


def checked_prompt(
    policy: Policy, chat: Chat, problem: Problem, config: EpisodeConfig
) -> list[int]:
    """A problem's prompt, if the model has room to answer it."""
    return _checked_opening(policy, chat, problem, config).prompt


def _checked_opening(
    policy: Policy, chat: Chat, problem: Problem, config: EpisodeConfig
) -> _Opening:
    opening, limit = _opening(policy, chat, problem, config), policy.model.config.context_length
    if len(opening.prompt) + min(config.max_turn_tokens, _AMPLE_TURN) > limit:
        raise UserError(
            f"The prompt of task {problem.task.task_id!r} has {len(opening.prompt):,} tokens, "
            f"which leaves no room for a turn in the model's {limit:,}. Lower --slate_size, "
            "--description_chars or --instruction_chars, or use a model with a longer context."
        )
    return opening


def _opening(policy: Policy, chat: Chat, problem: Problem, config: EpisodeConfig) -> _Opening:
    messages, prompt = chat.opening(problem)
    room = min(config.max_episode_tokens, policy.model.config.context_length - len(prompt))
    return _Opening(messages, prompt, room)


async def _episode(
    problem: Problem,
    group: int,
    opening: _Opening,
    chat: Chat,
    config: EpisodeConfig,
    speak: Speaker,
    close: Callable[[], None] = lambda: None,
) -> Trajectory:
    messages, prompt, room = opening
    conversation = TokenConversation(chat, prompt, speak, config.max_turn_tokens, room, close)
    return await run_episode(problem, messages, conversation, config, group)


async def _all[Result](coroutines: Sequence[Coroutine[Any, Any, Result]]) -> list[Result]:
    """Runs them concurrently. SIGTERM abandons them, because episodes can take many minutes."""
    results = asyncio.gather(*coroutines)
    try:
        while not (await asyncio.wait([results], timeout=_SECONDS_BETWEEN_CHECKS))[0]:
            termination.check()
    except BaseException:
        results.cancel()
        await asyncio.gather(results, return_exceptions=True)
        raise
    return results.result()


def run_to_end[Result](coroutine: Coroutine[Any, Any, Result]) -> Result:
    """`asyncio.run`, also in a notebook, whose thread already has an event loop."""
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        with concurrent.futures.ThreadPoolExecutor(1) as thread:
            return thread.submit(asyncio.run, coroutine).result()
    return asyncio.run(coroutine)
