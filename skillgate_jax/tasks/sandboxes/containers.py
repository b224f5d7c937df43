"""Sandboxes that are containers, through the Docker or Podman command line."""

import asyncio
import contextlib
import dataclasses
import errno
import os
import secrets
import shutil
import tempfile
from collections.abc import AsyncIterator, Mapping
from pathlib import Path
from shlex import quote
from typing import Self

from skillgate_jax.errors import InfrastructureError
from skillgate_jax.settings.sandbox import SandboxConfig
from skillgate_jax.tasks.environment import Environment
from skillgate_jax.tasks.memory_files import os_error
from skillgate_jax.tasks.sandboxes.files import FOLDER, Files, write_folder
from skillgate_jax.tasks.sandboxes.images import (
    engine_options,
    engine_output,
    get_image,
    image_workdir,
)
from skillgate_jax.tasks.sandboxes.machine import Limits, Machine, Shell, UnavailableError
from skillgate_jax.tasks.sandboxes.shell import KEEPER, Keeper
from skillgate_jax.tasks.sandboxes.watchdog import every
from skillgate_jax.tasks.workspace import SKILLS_ROOT, WORK_DIRECTORY

DISK_WATCH_SECONDS = 5.0
# A host shell around the engine. It outlives a killed trainer, and so can still tidy up.
_RUN_AND_TIDY = """folder=$1 snapshot=$2 engine=$3; shift 2; trap '' PIPE
"$@"; cd /; rm -rf -- "$folder"
[ -z "$snapshot" ] || "$engine" rmi --force "$snapshot" >/dev/null"""


@dataclasses.dataclass(frozen=True, kw_only=True)
class ContainerPlan:
    """See `Plan`. `name` is also the engine's command."""

    name: str
    image: str
    workdir: str
    limits: Limits
    env: Mapping[str, str] = dataclasses.field(default_factory=dict)
    notes: list[str] = dataclasses.field(default_factory=list)

    @classmethod
    def of(cls, engine: str, environment: Environment, config: SandboxConfig) -> Self:
        image = get_image(engine, environment, config)
        workdir = environment.workdir or image_workdir(engine, image) or WORK_DIRECTORY
        return cls(name=engine, image=image, workdir=workdir, limits=Limits.of(environment, config))

    @contextlib.asynccontextmanager
    async def start(self, skills: Files, beside: Machine | None = None) -> AsyncIterator[Machine]:
        assert beside is None or isinstance(beside, _Container)
        container = _Container(self, skills)
        own_network = None if self.limits.agent_network else "none"
        await container.launch(f"container:{beside.name}" if beside else own_network)
        try:
            async with every(DISK_WATCH_SECONDS, container.enforce_disk_cap):
                yield container
        finally:
            await container.keeper.close()

    def run_options(self) -> list[str]:
        limits = self.limits
        options = ["--interactive", "--rm", "--pull=never", "--log-driver=none", "--user=0:0"]
        options += ["--security-opt=no-new-privileges"]
        options += [f"--memory={limits.memory_mb}m", f"--memory-swap={limits.memory_mb}m"]
        options += [f"--cpus={min(limits.cpus, os.cpu_count() or 1)}"]
        options += [f"--pids-limit={limits.processes}", f"--ulimit=fsize={limits.storage_mb << 20}"]
        return [*options, *engine_options(self.name), "--entrypoint=bash"]


class _Container:
    """See `Machine`."""

    keeper: Keeper
    name: str
    _folder: Path

    def __init__(self, plan: ContainerPlan, skills: Files):
        self._plan, self._skills = plan, skills
        self._grading, self._disk_is_full, self._notice = False, False, ""

    @property
    def online(self) -> bool:
        return self._plan.limits.online(self._grading)

    async def launch(self, network: str | None, snapshot: str = "") -> None:
        engine, name = self._plan.name, f"skillgate-{secrets.token_hex(8)}"
        folder = Path(tempfile.mkdtemp(prefix="skillgate-"))
        run = [engine, "run", f"--name={name}", *self._plan.run_options()]
        run += [f"--volume={folder}{SKILLS_ROOT}:{SKILLS_ROOT}:ro,z"]
        run += [f"--network={network}"] if network else []
        run += [
            snapshot or self._plan.image,
            "-c",
            f"mkdir -p {quote(self._plan.workdir)}\n{KEEPER}",
        ]
        command = ["sh", "-c", _RUN_AND_TIDY, "sh", str(folder), snapshot, *run]
        try:
            # Not in a thread, which could write on after a cancelled episode has tidied up.
            write_folder({SKILLS_ROOT: FOLDER} | self._skills, folder)
            # Podman's monitor leaves a file in its directory when the memory cap is reached.
            self.keeper = await Keeper.start(command, cwd=folder)
            self.name, self._folder = name, folder
        except BaseException:
            shutil.rmtree(folder, ignore_errors=True)
            raise

    async def shell(self, cwd: str, env: Mapping[str, str]) -> Shell:
        if self._disk_is_full and not self._grading:
            raise os_error(errno.ENOSPC, cwd)
        enter = [self._plan.name, "exec", "--interactive", self.name]
        return await self.keeper.shell(enter, cwd, env, cwd=self._folder)

    async def check(self) -> None:
        await self.keeper.check()

    async def end_processes(self) -> None:
        await self.keeper.end_processes()

    async def switch_to_verifier(self) -> None:
        """A container's network is fixed, so a verifier that needs another gets a copy."""
        limits, engine = self._plan.limits, self._plan.name
        if not self._grading and limits.verifier_network != limits.agent_network:
            before, snapshot = self.keeper, f"localhost/{self.name}"
            try:
                await asyncio.to_thread(engine_output, engine, "commit", self.name, snapshot)
            except UnavailableError as error:
                raise InfrastructureError(str(error)) from error
            await self.launch(None if limits.verifier_network else "none", snapshot)
            await before.close()
        self._grading = True

    def take_notice(self) -> str:
        notice, self._notice = self._notice, ""
        return notice

    def enforce_disk_cap(self) -> None:
        """Engines have a quota on few file systems. One file is capped by the kernel."""
        inspect = ["container", "inspect", "--size", "--format={{.SizeRw}}", self.name]
        with contextlib.suppress(UnavailableError, ValueError):  # It is being replaced or removed.
            cap = self._plan.limits.storage_mb
            if int(engine_output(self._plan.name, *inspect)) > cap << 20:
                self._disk_is_full = True
                self._notice = f"every process was ended for using more than {cap} MB of disk"
                self.keeper.kill_all_from_thread()
