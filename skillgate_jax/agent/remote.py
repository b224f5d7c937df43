"""Playing episodes with a model behind an endpoint, in the same loop as a local one."""

import asyncio
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from skillgate_jax.agent.calls import format_turn, parse_calls
from skillgate_jax.agent.conversation import Turn
from skillgate_jax.agent.episode import run_episode
from skillgate_jax.agent.markers import TURN_MARKERS, defuse
from skillgate_jax.agent.prompt import opening_messages, tool_responses
from skillgate_jax.agent.rollout import run_to_end
from skillgate_jax.agent.tools import tool_schemas
from skillgate_jax.agent.trajectory import Message, Stop, Trajectory
from skillgate_jax.endpoints.client import Endpoint, NativeCall
from skillgate_jax.errors import UserError
from skillgate_jax.settings import EvalConfig
from skillgate_jax.tasks.problem import Problem

MAX_BROKEN_IN_A_ROW = 24
_tagged_calls = functools.partial(parse_calls, syntax="json")


class RemoteConversation:
    """Keeps the messages that the endpoint is sent anew for each turn."""

    def __init__(self, endpoint: Endpoint, problem: Problem, config: EvalConfig, **options: Any):
        self._endpoint, self._config, self._options = endpoint, config, options
        self._native = config.tool_calls == "native"
        self.opening = opening_messages(problem, config, self._native)
        self._messages = opening_messages(problem, config, self._native, defuse)
        if self._native:
            self._options["tools"] = tool_schemas(problem.task, config)
        if config.thinking in ("on", "off"):  # As vLLM and SGLang take it; others refuse it.
            switch = {"enable_thinking": config.thinking == "on"}
            self._options["extra_body"] = {"chat_template_kwargs": switch}
        if config.presence_penalty:  # Some servers refuse the field itself.
            self._options["presence_penalty"] = config.presence_penalty
        self._calls: list[NativeCall] = []
        self._prompt_tokens: int | None = None
        self._used = 0

    async def next_turn(
        self, results: Sequence[str], deadline: float, request: str | None = None
    ) -> Turn | None:
        room = self._config.max_episode_tokens - self._used
        if room <= 0:
            return None
        self._show([defuse(result) for result in results])
        if request:
            self._messages.append({"role": "user", "content": request})
        budget = min(room, self._config.max_turn_tokens)
        reply = await self._endpoint.complete(
            self._messages, max_completion_tokens=budget, **self._options
        )
        self._remember(reply.text, reply.calls)
        self._prompt_tokens = self._prompt_tokens or reply.input_tokens or 0
        uncounted = 0 if self._config.count_prompt else self._prompt_tokens
        self._used = (reply.input_tokens or 0) + (reply.output_tokens or 0) - uncounted
        calls = [(call.name, call.arguments) for call in reply.calls]
        text = format_turn(reply.text, calls) if self._native else reply.text
        full = Stop.EPISODE_TOKENS if budget == room else Stop.TURN_TOKENS
        cut_by = full if reply.cut_off else None
        return Turn(text, cut_by, reply.input_tokens, reply.output_tokens, parse=_tagged_calls)

    def record(self) -> None:
        """An endpoint gives no token ids."""

    def close(self) -> None:
        """An endpoint holds nothing between turns."""

    def _show(self, results: Sequence[str]) -> None:
        if self._native:
            self._messages += [
                {"role": "tool", "tool_call_id": call.id, "content": result}
                for call, result in zip(self._calls, results, strict=False)
            ]
        elif results:
            self._messages.append({"role": "user", "content": tool_responses(results)})

    def _remember(self, text: str, calls: list[NativeCall]) -> None:
        # The server tokenises all of this again, so a marker that the model quoted would act.
        quoted = functools.partial(defuse, markers=TURN_MARKERS)
        message: Message = {"role": "assistant", "content": quoted(text)}
        self._calls = calls
        if self._native and calls:
            message["tool_calls"] = [
                {"id": id, "type": "function", "function": {"name": name, "arguments": quoted(x)}}
                for id, name, x in calls
            ]
        self._messages.append(message)


def remote_rollout(
    problems: Sequence[Problem],
    config: EvalConfig,
    *,
    group_size: int,
    temperature: float,
    seed: int | Sequence[int],
    groups: Sequence[int],
    on_batch: Callable[[Sequence[Trajectory]], None],
) -> None:
    """Like `rollout`, at `config.endpoint`. `on_batch` gets each group as it finishes."""
    slots, broken_in_a_row = asyncio.Semaphore(config.concurrency), 0

    async def trial(endpoint: Endpoint, problem: Problem, group: int, member: int) -> Trajectory:
        nonlocal broken_in_a_row
        async with slots:
            state = np.random.SeedSequence(seed, spawn_key=(group, member)).generate_state(1)
            conversation = RemoteConversation(
                endpoint, problem, config, temperature=temperature, seed=int(state[0] >> 1)
            )
            played = await run_episode(problem, conversation.opening, conversation, config, group)
        broken_in_a_row = broken_in_a_row + 1 if played.stop == Stop.BROKEN else 0
        if broken_in_a_row >= MAX_BROKEN_IN_A_ROW:
            raise UserError(
                f"{broken_in_a_row} trials in a row broke, so the evaluation stops. With --out, "
                f"the same command resumes it. {played.error}"
            )
        return played

    async def play_group(endpoint: Endpoint, problem: Problem, group: int) -> None:
        trials = (trial(endpoint, problem, group, member) for member in range(group_size))
        on_batch(await asyncio.gather(*trials))

    async def play_all() -> None:
        async with Endpoint(config) as endpoint:
            pairs = zip(problems, groups, strict=True)
            await asyncio.gather(*(play_group(endpoint, *pair) for pair in pairs))

    run_to_end(play_all())
