"""Sandboxes from Harbor's environments, which include many clouds.

Harbor runs one command at a time and keeps no shell, so a shell here is a state file.
"""

import asyncio
import base64
import contextlib
import dataclasses
import math
import secrets
import tempfile
from collections.abc import AsyncIterator, Iterator, Mapping
from pathlib import Path
from shlex import quote
from typing import Any, Self

from skillgate_jax.errors import InfrastructureError
from skillgate_jax.settings.sandbox import SandboxConfig
from skillgate_jax.tasks.environment import Environment
from skillgate_jax.tasks.sandboxes.files import FOLDER, Files, archive_bytes, write_folder
from skillgate_jax.tasks.sandboxes.images import sources
from skillgate_jax.tasks.sandboxes.machine import (
    MAX_OUTPUT_BYTES,
    TIMED_OUT,
    Limits,
    Machine,
    NoShellError,
    Reply,
    Shell,
    UnavailableError,
)
from skillgate_jax.tasks.sandboxes.shell import exports
from skillgate_jax.tasks.workspace import SKILLS_ROOT, WORK_DIRECTORY

_NOTE = "Harbor caps no processes, cannot make skills read-only, and outlives a killed run"
_INLINE_BYTES = 50_000  # More would not fit on a command line, and is uploaded.
_SPARE_SECONDS = 60
_RUN = f"""set -m
( {{{{ source $S.state; }}}} 2>/dev/null
  trap '{{{{ export -p; declare -f; printf "cd %q\\n" "$PWD"; }}}} >'$S'.state; pwd >'$S.cwd EXIT
  eval "$(<$S.script)" ) <$S.data >$S.out 2>&1 & job=$!
( sleep {{seconds}}; : >$S.late; kill -9 -- -$job ) </dev/null &>/dev/null & timer=$!
wait $job 2>/dev/null; echo $?; kill -9 -- -$timer; ls $S.late 2>/dev/null | wc -l
echo "$(<$S.cwd)"; half={MAX_OUTPUT_BYTES // 2}
{{{{ head -c $half $S.out; [ $(wc -c <$S.out) -le $((2 * half)) ] || printf '\\n[...]\\n'
  tail -c +$((half + 1)) $S.out | tail -c $half; }}}} | base64
rm -f $S.script $S.data $S.out $S.late"""
_PROCESSES = "cd /proc; echo [0-9]*"
# A provider's own processes must live: those from before the agent, and this command's ancestors.
_END_OTHERS = """cd /proc; keep=" {spared} "; pid=$$
while [ $pid -gt 1 ]; do keep+="$pid "; stat=$(<$pid/stat); set -- ${{stat##*) }}; pid=$2; done
for signal in STOP STOP KILL; do for pid in [0-9]*; do
  [[ $keep = *" $pid "* ]] || kill -$signal $pid 2>/dev/null; done; done; true"""


@dataclasses.dataclass(frozen=True, kw_only=True)
class HarborPlan:
    """See `Plan`. `kind` names Harbor's environment, and `files` are its build context."""

    kind: str
    files: Files
    image: str | None
    build_seconds: float
    limits: Limits
    workdir: str = WORK_DIRECTORY
    env: Mapping[str, str] = dataclasses.field(default_factory=dict)
    notes: list[str] = dataclasses.field(default_factory=lambda: [_NOTE])
    name: str = "harbor"

    @classmethod
    def of(cls, environment: Environment, config: SandboxConfig) -> Self:
        try:
            import harbor.environments.factory  # noqa: F401
        except ImportError:
            raise UnavailableError("`pip install harbor`.") from None
        if environment.services:
            raise UnavailableError("it cannot keep a task's services apart from the agent.")
        if not config.build_network:
            raise UnavailableError("its builds always have the network; allow --build_network.")
        context, image = sources(environment)
        plan = cls(
            kind=config.harbor_environment,
            files=context.for_engine() if context and not image else {},
            image=image if image or context else config.sandbox_image,
            build_seconds=environment.build_seconds,
            limits=Limits.of(environment, config),
        )
        try:
            own = asyncio.run(plan._own_directory())  # This also builds the image, once.
        except (InfrastructureError, OSError) as error:
            raise UnavailableError(str(error)) from error
        return dataclasses.replace(plan, workdir=environment.workdir or own or WORK_DIRECTORY)

    async def _own_directory(self) -> str:
        async with self._started() as machine:
            return (await machine.bash("pwd")).strip().rstrip("/")

    @contextlib.asynccontextmanager
    async def start(self, skills: Files, beside: Machine | None = None) -> AsyncIterator[Machine]:
        async with self._started() as machine:
            unpack = f"mkdir -p {quote(self.workdir)} && tar -xof - -C /"
            data = archive_bytes({SKILLS_ROOT: FOLDER} | skills)
            if (reply := await (await machine.shell("/", {})).run(unpack, 120, data)).exit_code:
                raise InfrastructureError(f"The skills could not be copied: {reply.output!r}")
            machine.spared = (await machine.bash(_PROCESSES)).strip()
            yield machine

    @contextlib.asynccontextmanager
    async def _started(self) -> AsyncIterator[_Machine]:
        with tempfile.TemporaryDirectory(prefix="skillgate-") as folder:
            with _as_ours():
                environment = self._create(Path(folder))
            try:
                with _as_ours():
                    await asyncio.wait_for(environment.start(force_build=False), self.build_seconds)
                yield _Machine(environment, self.limits)
            finally:
                with _as_ours():
                    await asyncio.shield(environment.stop(delete=True))

    def _create(self, folder: Path) -> Any:
        from harbor.environments.factory import EnvironmentFactory
        from harbor.models.task.config import EnvironmentConfig
        from harbor.models.trial import config as trial
        from harbor.models.trial.paths import TrialPaths

        write_folder({"": FOLDER} | self.files, folder / "environment")
        paths, limits = TrialPaths(folder / "trial"), self.limits
        paths.mkdir()
        kind = {"import_path" if ":" in self.kind else "type": self.kind}
        return EnvironmentFactory.create_environment_from_config(
            config=trial.EnvironmentConfig(**kind),
            environment_dir=folder / "environment",
            environment_name="skillgate",
            session_id=f"skillgate-{secrets.token_hex(8)}",
            trial_paths=paths,
            task_env_config=EnvironmentConfig(
                docker_image=self.image,
                build_timeout_sec=self.build_seconds,
                cpus=math.ceil(limits.cpus),
                memory_mb=limits.memory_mb,
                storage_mb=limits.storage_mb,
            ),
            network_policy=_network(limits.agent_network),
            phase_network_policies=[_network(limits.verifier_network)],
        )


def _network(online: bool) -> Any:
    from harbor.models.task.config import NetworkPolicy

    return NetworkPolicy(network_mode="public" if online else "no-network")


@contextlib.contextmanager
def _as_ours() -> Iterator[None]:
    """Each provider has errors of its own, and Harbor exits when a key is missing."""
    try:
        yield
    except (Exception, SystemExit) as error:
        raise InfrastructureError(f"Harbor failed: {error!r}") from error


class _Machine:
    """See `Machine`. `spared` lists the processes that are not the agent's."""

    def __init__(self, environment: Any, limits: Limits):
        self._environment, self._limits = environment, limits
        self._grading, self.spared = False, ""

    @property
    def online(self) -> bool:
        return self._limits.online(self._grading)

    async def bash(self, script: str, seconds: float = 0) -> str:
        limit = math.ceil(seconds) + _SPARE_SECONDS
        with _as_ours():
            command = f"bash -c {quote(script)} 2>/dev/null"
            result = await self._environment.exec(command, timeout_sec=limit, user="root")
        return result.stdout or ""

    async def writer(self, content: bytes, path: str) -> str:
        """A command that leaves `content` at `path`."""
        if len(content) <= _INLINE_BYTES // 2:
            return f"base64 -d <<<'{base64.b64encode(content).decode()}' >{path}\n"
        with tempfile.NamedTemporaryFile() as file, _as_ours():
            Path(file.name).write_bytes(content)
            await self._environment.upload_file(file.name, path)
        return ""

    async def shell(self, cwd: str, env: Mapping[str, str]) -> Shell:
        shell = _Shell(self)
        await shell.run(f"{exports(env)}cd -- {quote(cwd)} || cd /", 10)
        return shell

    async def check(self) -> None:
        await self.bash("true")

    async def end_processes(self) -> None:
        await self.bash(_END_OTHERS.format(spared=self.spared))

    async def switch_to_verifier(self) -> None:
        self._grading = True
        with _as_ours():
            await self._environment.set_network_policy(_network(self.online))

    def take_notice(self) -> str:
        return ""


class _Shell:
    """See `Shell`. It keeps its directory, functions and exported variables."""

    def __init__(self, machine: _Machine):
        self._machine, self._stem = machine, f"/tmp/.shell-{secrets.token_hex(8)}"
        self.cwd, self.alive = "/", True

    async def run(self, script: str, seconds: float, data: bytes | None = None) -> Reply:
        inputs = await self._machine.writer(script.encode(), f"{self._stem}.script")
        inputs += await self._machine.writer(data or b"", f"{self._stem}.data")
        command = f"S={self._stem}\n{inputs}{_RUN.format(seconds=seconds)}"
        printed = await self._machine.bash(command, seconds)
        try:
            exit_code, late, cwd, output = f"{printed}\n".split("\n", 3)
            self.cwd, self.alive = cwd or self.cwd, not int(late)
            return Reply(
                TIMED_OUT if int(late) else int(exit_code),
                base64.b64decode(output),
                bool(int(late)),
            )
        except ValueError:
            self.alive = False
            raise NoShellError("the shell was killed, or cannot start") from None
