"""A `Sandbox` on any back end, made of two shells: the agent's, and one for everything else."""

import asyncio
import errno
import posixpath
from collections.abc import Mapping
from pathlib import Path
from shlex import quote

from skillgate_jax.tasks.memory_files import os_error
from skillgate_jax.tasks.sandboxes.files import Files, archive_bytes, tree
from skillgate_jax.tasks.sandboxes.machine import MAX_OUTPUT_BYTES, Machine, Reply, Shell
from skillgate_jax.tasks.sandboxes.moved_logs import LOGS, UNMOVED_LOGS, MovedLogs
from skillgate_jax.tasks.sandboxes.shell import exports
from skillgate_jax.tasks.workspace import CommandResult, Completed

_FILE_SECONDS = 120.0
_MAX_FILE_BYTES = MAX_OUTPUT_BYTES - 100  # With its size before it, a file is never cut.
_READ = f"""[ -e "$file" ] || exit {errno.ENOENT}; [ ! -d "$file" ] || exit {errno.EISDIR}
[ -f "$file" ] || exit {errno.EINVAL}; size=$(exec wc -c <"$file") || exit
[ $size -le {_MAX_FILE_BYTES} ] || exit {errno.EFBIG}; echo $size; exec head -c $size "$file" """
# A folder that is a mount point can be emptied but not removed. Each program costs a millisecond.
_EMPTY_GRADING_FOLDERS = f"""(set -- /tests {LOGS}; shopt -s nullglob dotglob
for path; do [ -e $path -o -L $path ] && rm -rf $path 2>/dev/null; done
mkdir -p "$@" && set -- $1/* $2/* && [ $# = 0 ])"""
# The agent's processes may fill this folder again at once, which is no failure.
_EMPTY_UNMOVED_LOGS = f"rm -rf {UNMOVED_LOGS}; mkdir -p {UNMOVED_LOGS}"


class ShellSandbox:
    """See `Sandbox`. Shells start when first needed, and again after one has died.

    `exposed` says that processes which are kept for grading see the verifier's folders. Its logs
    are then moved, anew for each try.
    """

    def __init__(
        self,
        machine: Machine,
        *,
        workdir: str,
        env: Mapping[str, str],
        command_seconds: float,
        verifier_seconds: float,
        keep_processes: bool = False,
        exposed: bool = False,
        services: ShellSandbox | None = None,
    ):
        self._machine, self._workdir, self._env = machine, workdir, env
        self._command_seconds, self._verifier_seconds = command_seconds, verifier_seconds
        self._keep_processes, self._services = keep_processes, services
        self._exposed = exposed
        self._moved: MovedLogs | None = None
        self._agent: Shell | None = None
        self._helper: Shell | None = None
        self._lock = asyncio.Lock()

    @property
    def cwd(self) -> str:
        return self._agent.cwd if self._agent else self._workdir

    @property
    def online(self) -> bool:
        return self._machine.online

    @property
    def services(self) -> ShellSandbox:
        return self._services or self

    async def set_up(self, files: Files) -> None:
        """Adds the task's files, and meanwhile starts the agent's shell."""
        shell, copied = await asyncio.gather(
            self._machine.shell(self._workdir, self._env), self.put(files), return_exceptions=True
        )
        if isinstance(shell, BaseException):
            raise shell
        if isinstance(copied, BaseException):
            raise copied
        self._agent = shell

    async def read(self, path: str) -> str:
        size, content = await self._size_and_content(path)
        if size != b"%d" % len(content):
            # A job that `run` left behind may be printing. A new shell's output is free of it.
            self._helper = None
            _, content = await self._size_and_content(path)
        return content.decode()

    async def _size_and_content(self, path: str) -> tuple[bytes, bytes]:
        reply = await self._help(f"(file={quote(posixpath.join(self.cwd, path))}; {_READ})")
        if reply.exit_code in (errno.ENOENT, errno.EISDIR, errno.EINVAL, errno.EFBIG):
            raise os_error(reply.exit_code, path)
        size, _, content = _checked(reply, path).partition(b"\n")
        return size, content

    async def write(self, path: str, content: str) -> None:
        file = posixpath.join(self.cwd, path)
        folder = quote(posixpath.dirname(file))
        script = f"{{ [ -d {folder} ] || mkdir -p {folder}; }} && cat >{quote(file)}"
        _checked(await self._help(script, data=self._rewritten(content).encode()), path)

    async def upload(self, source: Path, target: str) -> None:
        await self.put(await asyncio.to_thread(tree, source, posixpath.join(self.cwd, target)))

    async def put(self, files: Files) -> None:
        """Adds files by absolute path."""
        if files:
            if self._moved:
                files = await asyncio.to_thread(self._moved.in_files, files)
            data = await asyncio.to_thread(archive_bytes, files)
            _checked(await self._help("tar -xof - -C /", data=data), next(iter(files)))

    async def exec(self, command: str) -> CommandResult:
        return CommandResult(*(await self.exec_for(command, self._command_seconds))[:2])

    async def exec_for(self, command: str, seconds: float) -> Completed:
        async with self._lock:
            if not (self._agent and self._agent.alive):
                self._agent = await self._machine.shell(self.cwd, self._env)
            reply = await self._agent.run(self._rewritten(_script(command)), seconds)
            return self._completed(reply)

    async def run(
        self,
        command: str,
        *,
        seconds: float | None = None,
        env: Mapping[str, str] | None = None,
        cwd: str | None = None,
    ) -> Completed:
        folder = quote(posixpath.join(self._workdir, cwd or ""))
        # The agent may have removed the task's directory, which is no reason not to grade it.
        enter = f"mkdir -p {folder}; cd {folder}" if cwd is None else f"cd {folder}"
        enter = f"cd {folder} 2>/dev/null || {{ {enter}; }} || exit"
        script = f"({enter}; {exports(env or {})}eval {quote(command)}) 98<&-"
        seconds = self._verifier_seconds if seconds is None else seconds
        return self._completed(await self._help(_script(script), seconds))

    async def begin_grading(self) -> None:
        async with self._lock:
            if not self._keep_processes:
                await self._machine.end_processes()
            await self._machine.switch_to_verifier()
            self._machine.take_notice()
            self._agent = self._helper = None
        if self._keep_processes and self._exposed:
            self._moved = MovedLogs()
            await self._help(_EMPTY_UNMOVED_LOGS)
        _checked(await self._help(_EMPTY_GRADING_FOLDERS), LOGS)

    async def check(self) -> None:
        await self._machine.check()
        if self._services is not None:
            await self._services.check()

    async def _help(
        self, script: str, seconds: float = _FILE_SECONDS, data: bytes | None = None
    ) -> Reply:
        """Runs a script in the shell whose state the agent cannot change."""
        async with self._lock:
            if self._helper and self._helper.alive:
                await self._helper.run(":", 10)  # The agent may have killed or stopped it.
            if not (self._helper and self._helper.alive):
                self._helper = await self._machine.shell("/", self._env)
            return await self._helper.run(self._rewritten(script), seconds, data)

    def _rewritten(self, text: str) -> str:
        return self._moved.in_text(text) if self._moved else text

    def _completed(self, reply: Reply) -> Completed:
        output = reply.output.decode(errors="replace")
        if notice := self._machine.take_notice():
            output += f"\n[{notice}]\n"
        return Completed(reply.exit_code, output, reply.timed_out)


def _script(command: str) -> str:
    if "\0" in command:
        raise OSError(errno.EINVAL, "a command cannot hold a NUL character")
    return command


def _checked(reply: Reply, path: str) -> bytes:
    if not reply.exit_code:
        return reply.output
    lines = reply.output.decode(errors="replace").strip().splitlines()
    cause = lines[0].rpartition(": ")[2] if lines else f"exit code {reply.exit_code}"
    raise OSError(errno.EIO, cause, path)
