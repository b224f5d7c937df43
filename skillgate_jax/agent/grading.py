"""Scoring a workspace once the agent has stopped."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

from skillgate_jax.errors import InfrastructureError, UserError
from skillgate_jax.settings import EpisodeConfig
from skillgate_jax.tasks.sandboxes.opening import open_sandbox
from skillgate_jax.tasks.task import Task
from skillgate_jax.tasks.workspace import OutsideError, Sandbox, Workspace


async def grade(
    task: Task,
    workspace: Workspace,
    config: EpisodeConfig,
    messages: Sequence[Mapping[str, Any]] = (),
) -> float:
    """Runs the task's verifier, and again if it fails.

    Raises:
        InfrastructureError: No try gave a score in [0, 1].
    """
    assert task.verifier is not None
    wants_messages = "messages" in inspect.signature(task.verifier).parameters
    extra = {"messages": messages} if wants_messages else {}
    for _ in range(config.retries + 1):
        try:
            if isinstance(workspace, Sandbox):
                await workspace.begin_grading()
            score = float(await task.verifier(workspace, **extra))
        except UserError, OutsideError:
            raise
        except Exception as error:
            known = isinstance(error, InfrastructureError)
            cause = f"failed: {str(error).rstrip('.')}" if known else f"raised {error!r}"
            continue
        if 0 <= score <= 1:
            return score
        cause = f"returned {score}, which is not in [0, 1]"
    raise InfrastructureError(f"The verifier {cause}.")


async def grade_episode(
    task: Task, workspace: Workspace, config: EpisodeConfig, messages: Sequence[Mapping[str, Any]]
) -> tuple[float, str | None]:
    """`grade`, except that an agent cannot escape a failure by wrecking its sandbox.

    If the verifier gives no score, it is tried on an untouched sandbox. Should it work there and
    fail on the agent's again, what the agent did is the cause, and the score is 0.

    Returns:
        The score and, for such a 0, how the verifier failed.
    """
    try:
        return await grade(task, workspace, config, messages), None
    except InfrastructureError as error:
        if isinstance(error, OutsideError) or not isinstance(workspace, Sandbox):
            raise
    await workspace.check()
    once = config.replace(retries=0)
    async with open_sandbox(task, config, {}) as untouched:
        await grade(task, untouched, once, messages)
    try:
        return await grade(task, workspace, once, messages), None
    except OutsideError:
        raise
    except InfrastructureError as error:
        await workspace.check()
        return 0.0, f"The agent left its sandbox unfit for grading. {error}"
