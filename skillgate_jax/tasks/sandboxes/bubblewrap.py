"""Sandboxes from the host's own tools, with bubblewrap and no engine.

An outer bubblewrap holds the namespaces and a size-capped disk in memory, and runs the keeper.
Each shell joins it and starts an inner bubblewrap whose root is that disk. So files outlive any
shell, a verifier can have another network than the agent, and nothing touches the host's disk.
"""

import asyncio
import contextlib
import dataclasses
import json
import math
import os
import re
import shutil
import tempfile
from collections.abc import AsyncIterator, Mapping
from pathlib import Path
from typing import IO, Self

from skillgate_jax.errors import UserError
from skillgate_jax.settings.sandbox import SandboxConfig
from skillgate_jax.tasks.environment import Environment
from skillgate_jax.tasks.sandboxes import host
from skillgate_jax.tasks.sandboxes.dockerfile import Step, load_context
from skillgate_jax.tasks.sandboxes.files import FOLDER, Files, write_archive
from skillgate_jax.tasks.sandboxes.layout import Layout, lay_out
from skillgate_jax.tasks.sandboxes.machine import Limits, Machine, Shell, UnavailableError
from skillgate_jax.tasks.sandboxes.shell import KEEPER, Keeper
from skillgate_jax.tasks.sandboxes.watchdog import every, exceeded_cap
from skillgate_jax.tasks.workspace import SKILLS_ROOT, WORK_DIRECTORY

_NOBODY = "65534"  # Root becomes this user, as the kernel exempts root from the process cap.
_WATCH_SECONDS = 0.2
_PROGRAMS = ("bwrap", "nsenter", "setpriv", "setsid", "bash", "tar")
_SOURCES = "/usr/src"  # Dockerfiles like to work here, so it is the sandbox's and not the host's.
_GRADING = ("/tests", "/logs/verifier")


@dataclasses.dataclass(frozen=True, kw_only=True)
class BubblewrapPlan:
    """See `Plan`. `shown` are the host's folders, and `files` the sandbox's own."""

    workdir: str
    env: Mapping[str, str]
    notes: list[str]
    limits: Limits
    files: Files
    shown: list[Path]
    covered: list[Path]
    etc: list[Path]
    name: str = "bubblewrap"

    @classmethod
    def of(cls, environment: Environment, config: SandboxConfig) -> Self:
        if missing := [program for program in _PROGRAMS if not shutil.which(program)]:
            raise UnavailableError(
                f"{missing[0]} is not installed; on Linux, install bubblewrap and util-linux."
            )
        context, limits = load_context(environment), Limits.of(environment, config)
        if environment.needs_engine or (environment.image and context is None):
            raise UnavailableError("it runs no images, and the task's files are in one.")
        tools = host.tool_folders(config.sandbox_tools)
        shown = [*host.system_folders(), *tools]
        etc = host.etc_paths(limits.agent_network or limits.verifier_network)
        layout = Layout({"PATH": host.PATH}, host.root_files(etc))
        if context is not None:
            layout = lay_out(context, layout, _read_only(layout.files, shown))
        workdir = environment.workdir or layout.workdir or WORK_DIRECTORY
        env = {"HOME": "/root", "LANG": "C.UTF-8", "OMP_NUM_THREADS": str(math.ceil(limits.cpus))}
        env |= layout.env | {"PATH": host.tools_on_path(tools) + layout.env["PATH"]}
        plan = cls(
            workdir=workdir,
            env=env,
            notes=[_note(layout.skipped)] if layout.skipped else [],
            limits=limits,
            files=layout.files | {workdir: FOLDER},
            shown=shown,
            covered=host.installed_data(shown),
            etc=[path for path in etc if path.is_dir()],
        )
        plan.refuse_if_shown(environment.context)
        return plan

    def refuse_if_shown(self, private: Path | None) -> None:
        """A task's or a skill's folder must not be among the host's that the agent is shown."""
        if private is None:
            return
        inside = private.resolve().is_relative_to
        folder = next(filter(inside, self.shown), None)
        if folder and not any(map(inside, [*self.covered, Path(_SOURCES)])):
            raise UserError(f"{private} is in {folder}, which the agent can read. Move it out.")

    @contextlib.asynccontextmanager
    async def start(self, skills: Files, beside: Machine | None = None) -> AsyncIterator[Machine]:
        assert beside is None or isinstance(beside, _Machine)
        async with contextlib.AsyncExitStack() as stack:
            with tempfile.TemporaryFile() as archive, tempfile.TemporaryFile() as info:
                await asyncio.to_thread(self._write_disk, skills, archive)
                keeper = await Keeper.start(
                    self._outer(archive.fileno(), info.fileno(), beside),
                    pass_fds=(archive.fileno(), info.fileno()),
                    **_spawn_options(),
                )
                stack.push_async_callback(keeper.close)
                info.seek(0)
                machine = _Machine(self, keeper, json.load(info)["child-pid"])
            await stack.enter_async_context(every(_WATCH_SECONDS, machine.enforce_caps))
            yield machine

    def _write_disk(self, skills: Files, archive: IO[bytes]) -> None:
        def place(path: str) -> str:
            return path if f"{path}/".startswith(f"{_SOURCES}/") else f"/root{path}"

        own = [_SOURCES, SKILLS_ROOT, "/shm"]
        own += [f"/{side}{path}" for side in ("agent", "verifier") for path in _GRADING]
        files = {place(path): entry for path, entry in self.files.items()}
        write_archive(dict.fromkeys(own, FOLDER) | files | skills, archive)
        archive.seek(0)

    def _outer(self, archive: int, info: int, beside: _Machine | None) -> list[str]:
        as_root, size = os.geteuid() == 0, min(self.limits.storage_mb, self.limits.memory_mb) << 20
        if beside is not None:
            command = [*beside.join("--net"), "bwrap"]
        else:
            command = ["bwrap", "--unshare-net"]
            command += [] if as_root else ["--unshare-user", "--uid", "0", "--gid", "0"]
        command += ["--unshare-pid", "--unshare-ipc", "--unshare-uts", "--hostname", "sandbox"]
        command += ["--as-pid-1", "--info-fd", str(info), "--proc", "/proc", "--dev", "/dev"]
        mounts = {path: _in_outer(path) for path in self.shown} | {x: x for x in self.etc}
        # Left to itself, bubblewrap makes these folders private to the user who starts it.
        for folder in sorted(
            {x for path in mounts.values() for x in path.parents} | {Path("/etc")}
        ):
            command += ["--dir", str(folder)]
        for source, target in mounts.items():
            command += ["--ro-bind", str(source), str(target)]
        for name, link in host.system_links().items():
            command += ["--symlink", link, name]
        command += ["--perms", "0777", "--size", str(size), "--tmpfs", "/disk", "--dir", "/tmp"]
        command += ["--remount-ro", "/dev", "--remount-ro", "/", "--chdir", "/"]
        if as_root:
            command += ["setpriv", "--reuid", _NOBODY, "--regid", _NOBODY, "--clear-groups"]
        unpack = f"tar -xof - -C /disk <&{archive} || exit; exec {archive}<&-"
        return [*command, "bash", "-c", f"{unpack}\n{KEEPER}"]

    def inner(self, grading: bool) -> list[str]:
        """Run inside the outer bubblewrap, this runs its arguments on the sandbox's disk."""
        command = ["bwrap", "--unshare-user", "--uid", "0", "--gid", "0", "--disable-userns"]
        command += ["--new-session", "--cap-drop", "ALL"]
        command += ["--cap-add", "CAP_DAC_OVERRIDE", "--cap-add", "CAP_FOWNER"]
        command += ["--bind", "/disk/root", "/", "--bind", "/proc", "/proc"]
        command += ["--dev-bind", "/dev", "/dev", "--bind", "/disk/shm", "/dev/shm"]
        for path in self.shown:
            command += ["--ro-bind", str(_in_outer(path)), str(path)]
        for path in self.covered:
            command += ["--ro-bind", "/tmp", str(path)]
        command += ["--bind", f"/disk{_SOURCES}", _SOURCES] if Path(_SOURCES).is_dir() else []
        command += ["--ro-bind", "/etc", host.HOST_ETC]
        command += ["--ro-bind", f"/disk{SKILLS_ROOT}", SKILLS_ROOT]
        if self.limits.keep_processes:
            # What the agent left running sees other folders here, and cannot move a mount point.
            side = "verifier" if grading else "agent"
            command += ["--bind", "/disk/root/logs", "/logs"]
            for folder in _GRADING:
                command += ["--bind", f"/disk/{side}{folder}", folder]
        return [*command, "--chdir", "/"]


class _Machine:
    """See `Machine`. `pid` is the keeper's on the host."""

    def __init__(self, plan: BubblewrapPlan, keeper: Keeper, pid: int):
        self._plan, self._keeper, self._pid = plan, keeper, pid
        self._grading, self._notice = False, ""

    @property
    def online(self) -> bool:
        return self._plan.limits.online(self._grading)

    def join(self, *namespaces: str) -> list[str]:
        user = [] if os.geteuid() == 0 else ["--user", "--preserve-credentials"]
        return ["nsenter", f"--target={self._pid}", *user, *namespaces]

    async def shell(self, cwd: str, env: Mapping[str, str]) -> Shell:
        await self._keeper.check()  # Or `pid` could be another process's by now.
        enter = self.join("--mount", "--pid", "--ipc", "--uts", *["--net"] * (not self.online))
        enter += [f"--setuid={_NOBODY}", f"--setgid={_NOBODY}"] if os.geteuid() == 0 else []
        # nsenter's own fork would stop whenever the agent stops its child, and never be reaped.
        enter += ["--no-fork", "setsid", "--fork", "--wait", *self._plan.inner(self._grading)]
        # Set inside the shell's own user namespace, the process cap counts its descendants alone.
        limits = self._plan.limits
        caps = f"ulimit -c 0 -d {limits.memory_mb << 10} -u {limits.processes}"
        return await self._keeper.shell(enter, cwd, env, caps, **_spawn_options())

    async def check(self) -> None:
        await self._keeper.check()

    async def end_processes(self) -> None:
        await self._keeper.end_processes()

    async def switch_to_verifier(self) -> None:
        self._grading = True

    def take_notice(self) -> str:
        notice, self._notice = self._notice, ""
        return notice

    def enforce_caps(self) -> None:
        root = Path(f"/proc/{self._pid}/root")
        with contextlib.suppress(OSError):  # If the sandbox has gone, its next use says so.
            if cap := exceeded_cap(root / "proc", root / "disk", self._plan.limits):
                self._notice = f"every process was ended for using {cap}"
                self._keeper.kill_all_from_thread()


def _spawn_options() -> dict:
    """Nothing of the trainer's environment gets in, even as far as a helper's /proc entry."""
    return {"env": {"PATH": host.PATH}, "cwd": "/"}


def _in_outer(path: Path) -> Path:
    return path if path in host.system_folders() else Path(f"/tools{path}")


def _read_only(root: Files, shown: list[Path]) -> re.Pattern[str]:
    paths = [*map(str, shown), *(path for path, entry in root.items() if entry.link), SKILLS_ROOT]
    return re.compile(rf"(?!{_SOURCES}(/|$))(/proc|/dev|{'|'.join(map(re.escape, paths))})(/|$)")


def _note(skipped: list[Step]) -> str:
    steps = (f"line {x.line} ({' '.join([x.keyword, *x.text.split()])[:60]})" for x in skipped)
    return f"bubblewrap cannot honour the Dockerfile's {', '.join(steps)}"
