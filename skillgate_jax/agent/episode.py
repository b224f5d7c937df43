"""The agent loop: take a turn, run its calls, note its reads, and at the end grade the work."""

import contextlib
import dataclasses
import json
import math
import time
from collections.abc import Sequence

from skillgate_jax.agent.attribution import attribute
from skillgate_jax.agent.calls import ToolCall, gaps
from skillgate_jax.agent.conversation import Conversation, Turn
from skillgate_jax.agent.grading import grade_episode
from skillgate_jax.agent.reads import ReadContext
from skillgate_jax.agent.tools import run_tool, tools_for
from skillgate_jax.agent.trajectory import Message, ReadAction, Stop, Trajectory
from skillgate_jax.errors import InfrastructureError
from skillgate_jax.settings import EpisodeConfig
from skillgate_jax.tasks.problem import Problem
from skillgate_jax.tasks.sandboxes.opening import open_workspace
from skillgate_jax.tasks.workspace import Workspace

MAX_CALLS_PER_TURN = 5
MAX_SELECTION_TURNS = 3
DOUBLE_CHECK = (
    "Before you finish, check that the task is really done. If anything is left, carry on with "
    "the tools. If not, give your final answer."
)


@dataclasses.dataclass
class _Log:
    messages: list[Message]
    reads: list[ReadAction] = dataclasses.field(default_factory=list)
    turns: list[Turn] = dataclasses.field(default_factory=list)
    calls_run: list[list[ToolCall]] = dataclasses.field(default_factory=list)  # For each turn.
    malformed: int = 0
    first: int = dataclasses.field(init=False)  # Where the opening ends.

    def __post_init__(self) -> None:
        self.first = len(self.messages)

    def add(self, turn: Turn) -> None:
        self.messages.append({"role": "assistant", "content": turn.text})
        self.turns.append(turn)
        self.calls_run.append([])

    def transcript(self) -> list[Message]:
        """The messages as a verifier gets them."""
        messages = [dict(message) for message in self.messages]
        said = (message for message in messages[self.first :] if message["role"] == "assistant")
        for message, turn, calls in zip(said, self.turns, self.calls_run, strict=True):
            message["content"] = _prose(turn)
            message["tool_calls"] = [
                {"name": call.tool, "arguments": call.arguments} for call in calls if not call.error
            ]
        return messages


async def run_episode(
    problem: Problem,
    opening: Sequence[Message],
    conversation: Conversation,
    config: EpisodeConfig,
    group: int = 0,
) -> Trajectory:
    """Plays one episode in a workspace of its own.

    An episode that runs out of a budget is graded as it stands. One whose workspace or verifier
    breaks gets no score.
    """
    task, log = problem.task, _Log(list(opening))
    skills = {name: problem.library[name] for name in problem.slate.names}
    score = error = None
    with contextlib.ExitStack() as speaking:
        speaking.callback(conversation.close)
        try:
            async with open_workspace(task, config, skills) as workspace:
                stop = await _play(problem, conversation, workspace, config, log)
                speaking.close()  # The sampler can use its slot while this episode is graded.
                if task.verifier is not None:
                    score, error = await grade_episode(task, workspace, config, log.transcript())
        except InfrastructureError as broken:
            stop, error = Stop.BROKEN, str(broken)
    return Trajectory(
        task_id=task.task_id,
        instruction_hash=task.instruction_hash,
        benchmark=task.benchmark,
        group=group,
        slate=problem.slate,
        messages=log.messages,
        reads=tuple(log.reads),
        score=score,
        pass_score=task.pass_score,
        stop=stop,
        malformed_calls=log.malformed,
        error=error,
        input_tokens=_total([turn.input_tokens for turn in log.turns]),
        output_tokens=_total([turn.output_tokens for turn in log.turns]),
        tokens=conversation.record(),
    )


async def _play(
    problem: Problem,
    conversation: Conversation,
    workspace: Workspace,
    config: EpisodeConfig,
    log: _Log,
) -> Stop:
    task, selection_only = problem.task, problem.task.verifier is None
    own_limit = MAX_SELECTION_TURNS if selection_only else task.max_turns
    deadline = time.monotonic() + min(config.max_seconds, task.max_seconds or math.inf)
    hands = _Hands(problem, workspace, config, log, deadline)
    results: list[str] = []
    request = None
    for _ in range(min(config.max_turns, own_limit or config.max_turns)):
        turn = await conversation.next_turn(results, deadline, request)
        if turn is None:
            return Stop.EPISODE_TOKENS
        log.messages += [{"role": "user", "content": request}] if request else []
        log.add(turn)
        if turn.cut_by:
            return turn.cut_by
        checks = config.double_check and not selection_only
        answered = all(call.error for call in turn.calls) if checks else not turn.calls
        results = await hands.run_calls(turn)
        if answered and (request or not checks):
            return Stop.ANSWERED
        request = DOUBLE_CHECK if answered else None
        if selection_only and log.reads:
            return Stop.SELECTED
        log.messages += [{"role": "tool", "content": text} for text in results]
        if time.monotonic() > deadline:
            return Stop.TIMEOUT
        if _is_looping(log.turns, config.loop_turns):
            return Stop.LOOP
    return Stop.MAX_TURNS


class _Hands:
    """Runs the calls of each turn, and logs them and their reads."""

    def __init__(
        self, problem: Problem, workspace: Workspace, config: EpisodeConfig, log: _Log, end: float
    ):
        self._slate, self._workspace = problem.slate, workspace
        self._config, self._log = config, log
        self._tools = tools_for(problem.task, config, end)
        self._context = ReadContext(problem.library)

    async def run_calls(self, turn: Turn) -> list[str]:
        """One result for each call, whether it was run or not."""
        results, done = [], self._log.calls_run[-1]
        for index, call in enumerate(turn.calls):
            if index >= MAX_CALLS_PER_TURN:
                results += [f"error: only the first {MAX_CALLS_PER_TURN} calls of a turn are run"]
            elif self._config.skip_repeated_calls and any(_is_repeat(call, x) for x in done):
                results += ["error: not run, as it repeats an earlier call of this turn"]
            else:
                done.append(call)
                results += [await self._run(call, turn)]
        return results

    async def _run(self, call: ToolCall, turn: Turn) -> str:
        context = dataclasses.replace(self._context, cwd=self._workspace.cwd)
        limit, index = self._config.observation_chars, len(self._log.turns) - 1
        result = await run_tool(call, self._workspace, max_chars=limit, tools=self._tools)
        reads, self._context = attribute(call, result.ok, context, self._slate, turn, index)
        self._log.reads += reads
        self._log.malformed += call.error is not None or call.tool not in self._tools
        return result.text


def _prose(turn: Turn) -> str:
    """A turn's text without its calls."""
    return "".join(turn.text[start:end] for start, end in gaps(turn.text, turn.calls)).strip()


def _is_repeat(call: ToolCall, earlier: ToolCall) -> bool:
    return not call.error and (call.tool, call.arguments) == (earlier.tool, earlier.arguments)


def _is_looping(turns: Sequence[Turn], limit: int) -> bool:
    """The paper's check: turns that agree on how their prose and each call's arguments begin."""

    def gist(turn: Turn) -> tuple:
        text, calls = turn.text, turn.calls
        prose = text[: calls[0].span[0]] if calls else text
        return prose[:120], *((call.name, json.dumps(call.arguments)[:80]) for call in calls)

    return 0 < limit <= len(turns) and len({gist(turn) for turn in turns[-limit:]}) == 1


def _total(counts: Sequence[int | None]) -> int | None:
    return None if None in counts else sum(filter(None, counts))
