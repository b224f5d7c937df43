"""Validating skills and tasks before a long run."""

import asyncio
import contextlib
import dataclasses
import inspect
import os
import unicodedata
from collections.abc import Sequence
from typing import Any

from skillgate_jax.agent.grading import grade
from skillgate_jax.analysis.tables import Table
from skillgate_jax.errors import InfrastructureError, UserError
from skillgate_jax.settings.check import CheckConfig
from skillgate_jax.skills.findings import AllFindings
from skillgate_jax.skills.loading import load_skills
from skillgate_jax.skills.skill import MAX_DESCRIPTION_CHARS, Library, Skill
from skillgate_jax.tasks.formats.harbor_scripts import TEST_OUTPUT, ending, tail
from skillgate_jax.tasks.sandboxes.opening import open_workspace, prepare
from skillgate_jax.tasks.sources import load_tasks
from skillgate_jax.tasks.task import Task
from skillgate_jax.tasks.workspace import Completed, Workspace


@dataclasses.dataclass(frozen=True, kw_only=True)
class CheckResult:
    """What `check` found.

    Attributes:
        skills: How many loaded, bundled ones too; likewise `tasks`.
        solution: Each verifier's reward for the reference solution, by task id. None if there is
            no solution, or it could not be graded.
        idle: The same for an agent that does nothing.
        problems: What would stop a run or spoil its rewards, each with its file.
        warnings: What a run repairs or leaves out.
        sandboxes: Where the tasks ran, and what could not be honoured there.
    """

    skills: int
    tasks: int
    solution: dict[str, float | None]
    idle: dict[str, float | None]
    problems: list[str]
    warnings: list[str]
    sandboxes: list[str]

    @property
    def summary(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    def table(self) -> Table:
        def shown(reward: float | None) -> str:
            return "-" if reward is None else f"{reward:g}"

        rows = [(name, shown(self.solution[name]), shown(self.idle[name])) for name in self.idle]
        return Table("Rewards", ("Task", "Solution", "Idle"), rows)


def check(config: CheckConfig) -> CheckResult:
    """Loads skills and tasks, and grades each task once solved and once untouched.

    Nothing in the files makes it raise: every problem is listed in the result.
    """
    findings = AllFindings()
    library, tasks = _load(config, findings)
    for name, skill in library.items():
        _check_skill(name, skill, findings)
    graded = [task for task in tasks if task.verifier is not None]
    _warn_of_gaps(graded, findings)
    ready, sandboxes = _prepare(graded, config, findings)
    rewards = asyncio.run(_run_all(ready, library, config, findings))
    return CheckResult(
        skills=len(library),
        tasks=len(tasks),
        solution={task.task_id: rewards.get((task.task_id, True)) for task in graded},
        idle={task.task_id: rewards.get((task.task_id, False)) for task in graded},
        problems=list(dict.fromkeys(findings.problems)),
        warnings=list(dict.fromkeys(findings.warnings)),
        sandboxes=sandboxes,
    )


def _load(config: CheckConfig, findings: AllFindings) -> tuple[Library, list[Task]]:
    library = None
    if config.skills is not None:
        with findings.watching():
            library = load_skills(config.skills, findings) or None
    elif config.executable:
        library = {}  # Such tasks may run with their bundled skills alone.
    if config.tasks is not None:
        with findings.watching():
            return load_tasks(config, library, findings)
    return library or {}, []


def _check_skill(name: str, skill: Skill, findings: AllFindings) -> None:
    """What loads here, and may not in the agent that the skill is for."""
    place = skill.folder / "SKILL.md" if skill.folder else f"The skill {name!r}"
    if skill.folder and skill.name != skill.folder.name:
        findings.warn(f"{place}: the name {skill.name!r} is not the directory's. Make them agree.")
    if len(skill.description) > MAX_DESCRIPTION_CHARS:
        findings.warn(f"{place}: cut the description to {MAX_DESCRIPTION_CHARS} characters.")
    if not unicodedata.is_normalized("NFC", name):
        findings.warn(
            f"{place}: the directory's name has accents apart from their letters (NFD), and a "
            "model may write them joined. Rename it."
        )
    if not skill.body:
        findings.warn(f"{place}: there is no body. Write what the agent should do.")


def _warn_of_gaps(tasks: Sequence[Task], findings: AllFindings) -> None:
    for task in tasks:
        if task.solution is None:
            findings.warn(
                f"{_place(task)} has no solution, so nothing shows that it can be passed."
            )
    if count := sum(not task.skills for task in tasks):
        findings.warn(f"Tasks with no right skill: {count}. `skillgate slates` can write oracles.")
    if count := sum(not task.trainable for task in tasks):
        findings.warn(f"Tasks that may be evaluated on and never trained on: {count}.")


def _prepare(
    tasks: Sequence[Task], config: CheckConfig, findings: AllFindings
) -> tuple[list[Task], list[str]]:
    """The tasks that have a sandbox, and what there is to say of those."""
    ready = []
    for task in tasks:
        try:
            prepare([task], config)
            ready.append(task)
        except (UserError, InfrastructureError) as error:
            findings.problem(UserError(f"{_place(task)}: {error}"))
    return ready, prepare(ready, config)


async def _run_all(
    tasks: Sequence[Task], library: Library, config: CheckConfig, findings: AllFindings
) -> dict[tuple[str, bool], float | None]:
    """Rewards by task id and whether the solution ran."""
    # Solutions compute all the time, so more of them than cores would only run out of time.
    turns = asyncio.Semaphore(min(config.max_sandboxes, os.cpu_count() or 1))

    async def run(task: Task, solved: bool) -> tuple[float | None, str | None]:
        async with turns:
            return await _trial(task, library, config, solved)

    trials = [(task, solved) for task in tasks for solved in (True, False)]
    trials = [(task, solved) for task, solved in trials if task.solution or not solved]
    outcomes = await asyncio.gather(*(run(*trial) for trial in trials))
    rewards = {}
    for (task, solved), (reward, problem) in zip(trials, outcomes, strict=True):
        rewards[task.task_id, solved] = reward
        if problem:
            findings.problem(UserError(f"{_place(task)}: {problem}"))
    return rewards


async def _trial(
    task: Task, library: Library, config: CheckConfig, solved: bool
) -> tuple[float | None, str | None]:
    """The reward, and what is wrong with it."""
    messages = [{"role": "user", "content": task.instruction}]
    oracles = {name: library[name] for name in task.skills}
    try:
        async with open_workspace(task, config, oracles) as workspace:
            done = await task.solution(workspace) if solved and task.solution else None
            reward = await grade(task, workspace, config, messages)
            how = await _account(done, workspace)
    except (InfrastructureError, UserError) as error:
        return None, f"{error}{_async_advice(task)}"
    except Exception as error:  # A solution in Python is the user's own code.
        return None, f"it could not be run ({error!r}).{_async_advice(task)}"
    scores = f"scores {reward:g}, and {task.pass_score:g} passes"
    if solved and reward < task.pass_score:
        return reward, f"the solution {scores}.{how} Mend the solution or the tests."
    if not solved and reward >= task.pass_score:
        return reward, f"doing nothing {scores}. Make the tests stricter."
    return reward, None


def _async_advice(task: Task) -> str:
    """For a task that broke. A plain function is no fault by itself: it may return a coroutine."""
    for role, function in (("verifier", task.verifier), ("solution", task.solution)):
        if inspect.isfunction(function) and not inspect.iscoroutinefunction(function):
            return f" Write the {role} with `async def`, and `await` each call to the workspace."
    return ""


async def _account(solving: object, workspace: Workspace) -> str:
    """What a solution's script and the tests said last."""
    if not isinstance(solving, Completed):
        return ""
    account = f" It {ending(solving)}."
    with contextlib.suppress(OSError):
        account += f" The tests ended with {tail(await workspace.read(TEST_OUTPUT))}."
    return account


def _place(task: Task) -> str:
    return str(task.fields.get("folder") or f"The task {task.task_id!r}")
