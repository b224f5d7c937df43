"""Choosing a back end for each task: the first that works here and suits it."""

import asyncio
import collections
import concurrent.futures
import dataclasses
import threading
from collections.abc import Iterable

from skillgate_jax.errors import InfrastructureError, UserError
from skillgate_jax.settings.sandbox import SandboxConfig
from skillgate_jax.tasks.environment import Environment
from skillgate_jax.tasks.sandboxes.bubblewrap import BubblewrapPlan
from skillgate_jax.tasks.sandboxes.containers import ContainerPlan
from skillgate_jax.tasks.sandboxes.images import engine_output
from skillgate_jax.tasks.sandboxes.machine import Plan, UnavailableError
from skillgate_jax.tasks.task import Task
lazy from skillgate_jax.tasks.sandboxes.harbor import HarborPlan

_AUTOMATIC = ("docker", "podman", "bubblewrap")
_BUILDS_AT_ONCE = 4
_SKIPPED_STEPS = "A task that needs a skipped step always scores 0. Run `skillgate check` to see."
_ENGINE_CAPS = "cat /sys/fs/cgroup/{,memory/,pids/}{memory.max,memory.limit_in_bytes,pids.max}"

_plans: dict[tuple, Plan] = {}
_planning = threading.Lock()


def prepare(tasks: Iterable[Task], config: SandboxConfig) -> list[str]:
    """Chooses each task's back end, and builds its image.

    Returns:
        Lines for the run to say: which back ends it uses, and what they cannot honour.

    Raises:
        UserError: No back end can run some task.
    """
    by_environment: dict[Environment, dict[str, None]] = collections.defaultdict(dict)
    for task in tasks:
        if task.environment is not None:
            by_environment[task.environment][task.task_id] = None
    ids = [list(each) for each in by_environment.values()]
    chooser = _Chooser(config)
    # Threads also give each trial an event loop of its own, which a notebook's thread cannot.
    with concurrent.futures.ThreadPoolExecutor(_BUILDS_AT_ONCE) as threads:
        choices = list(threads.map(chooser.choose, by_environment, (each[0] for each in ids)))
    for environment, (plan, _) in zip(by_environment, choices, strict=True):
        _plans[_key(environment, config)] = plan
    return _describe(choices, ids)


async def plan_for(task: Task, config: SandboxConfig) -> Plan:
    """The plan that `prepare` made for a task, which is called now if it was not before."""
    assert task.environment is not None
    key = _key(task.environment, config)

    def prepare_once() -> None:
        with _planning:
            if key not in _plans:
                prepare([task], config)

    if key not in _plans:
        await asyncio.to_thread(prepare_once)
    return _plans[key]


def _key(environment: Environment, config: SandboxConfig) -> tuple:
    return environment, *(getattr(config, x.name) for x in dataclasses.fields(SandboxConfig))


class _Chooser:
    """Remembers which back ends and images work, so that each is tried out once."""

    def __init__(self, config: SandboxConfig):
        self._config, self._lock = config, threading.Lock()
        self._faults: dict[str, str | None] = {}
        self._tried_out: set[tuple[str, str]] = set()

    def choose(self, environment: Environment, task_id: str) -> tuple[Plan, dict[str, str]]:
        """A plan, and why each back end before it was passed over."""
        folder = environment.context
        if folder and not environment.image and not (folder / "Dockerfile").is_file():
            raise UserError(f"{folder} has no Dockerfile. Add one, or name an image.")
        reasons: dict[str, str] = {}
        for name in _AUTOMATIC if self._config.sandbox == "auto" else [self._config.sandbox]:
            try:
                return self._plan(name, environment), reasons
            except UnavailableError as error:
                reasons[name] = str(error)
        raise UserError(
            f"No sandbox can run task {task_id!r}."
            + "".join(f"\n  {name}: {reason}" for name, reason in reasons.items())
            + "\nInstall Docker or Podman, or on Linux bubblewrap (apt install bubblewrap)."
        )

    def _plan(self, name: str, environment: Environment) -> Plan:
        if name == "harbor":
            return HarborPlan.of(environment, self._config)
        if name == "bubblewrap":
            plan: Plan = BubblewrapPlan.of(environment, self._config)
        else:
            self._check_engine(name)
            plan = ContainerPlan.of(name, environment, self._config)
        trial = name, plan.image if isinstance(plan, ContainerPlan) else ""
        if trial not in self._tried_out:
            asyncio.run(_try_out(plan))
            self._tried_out.add(trial)
        return plan

    def _check_engine(self, name: str) -> None:
        with self._lock:
            if name not in self._faults:
                self._faults[name] = None
                try:
                    engine_output(name, "version", seconds=60)
                except UnavailableError as error:
                    self._faults[name] = str(error)
        if fault := self._faults[name]:
            raise UnavailableError(fault)


async def _try_out(plan: Plan) -> None:
    try:
        async with plan.start({}) as machine:
            reply = await (await machine.shell("/", plan.env)).run(_ENGINE_CAPS, 60)
    except (InfrastructureError, OSError) as error:
        raise UnavailableError(str(error)) from error
    # A rootless engine without control groups only warns, and then caps nothing.
    if isinstance(plan, ContainerPlan):
        caps = {b"%d" % (plan.limits.memory_mb << 20), b"%d" % plan.limits.processes}
        if not caps <= set(reply.output.splitlines()):
            raise UnavailableError("it cannot cap memory and processes; delegate cgroups v2 to it.")


def _describe(choices: list[tuple[Plan, dict[str, str]]], ids: list[list[str]]) -> list[str]:
    counts, passed_over, notes = collections.Counter[str](), dict[str, str](), []
    for (plan, reasons), task_ids in zip(choices, ids, strict=True):
        counts[plan.name] += len(task_ids)
        passed_over = reasons | passed_over
        notes += [f"{task_ids[0]}: {note}." for note in plan.notes]
    lines = [f"Sandbox: {name}, for {n} task{'s' * (n > 1)}." for name, n in counts.items()]
    lines += [f"Passed over {name}: {reason}" for name, reason in passed_over.items()]
    if any(isinstance(plan, BubblewrapPlan) and plan.notes for plan, _ in choices):
        notes.append(_SKIPPED_STEPS)
    return lines + notes
