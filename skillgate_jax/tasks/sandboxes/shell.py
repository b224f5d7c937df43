"""Talking through pipes to a sandbox's first process, and to the shells in it."""

import asyncio
import contextlib
import os
import re
import secrets
import shlex
from collections.abc import Mapping, Sequence
from typing import Any, Self

from skillgate_jax.errors import InfrastructureError
from skillgate_jax.tasks.sandboxes.machine import MAX_OUTPUT_BYTES, TIMED_OUT, NoShellError, Reply

START_SECONDS = 120.0
MAX_PRINTED_BYTES = 128 << 20  # A command that prints more is stopped.
_KILLED = 137

# Process 1, which nothing in the sandbox can kill. Each line that it reads names processes to end,
# which takes no fork and so works at the process cap. Its input closes when the trainer ends in
# any way, even by SIGKILL. It then exits, and the kernel ends the rest of the sandbox.
KEEPER = """trap '' HUP INT QUIT ILL TRAP ABRT BUS FPE USR1 SEGV USR2 PIPE ALRM TERM XCPU XFSZ \
VTALRM SYS
echo ready
while read -r target quietly; do kill -9 -- "$target" 2>/dev/null; [ "$quietly" ] || echo ready
done"""

# Reads scripts that end in NUL from descriptor 98, and ends each one's output with a mark. The
# mark is in the loop's condition, where a stray `continue` cannot skip it. The loop is a subshell,
# so that its exit gets a mark too: a background job that holds the pipe would hide it otherwise.
# If memory runs out, the first line has the kernel pick the shell over the keeper or the trainer.
_SHELL = r"""exec 2>&1; echo 1000 2>/dev/null >/proc/self/oom_score_adj
(exec 98<&0 99>&1 </dev/null
while { builtin printf '\0%s %d %d %s\0' MARK "$?" "$$" "$PWD" >&99
  IFS= builtin read -r -d '' -u 98 _script; } 2>/dev/null
do builtin eval "$_script" 99>&-; done)
printf '\0%s %d 0 \0' MARK "$?" """
# A script that fails may leave its data unread, where the next script is due. So the shell exits.
_WITH_DATA = (
    "head -c {size} <&98 | {{ {script} && {{ ! read -rd '' -n1 || cat >/dev/null; }}; }} || exit"
)


class _Process:
    """A child in a session of its own, so that Ctrl-C reaches the trainer alone."""

    def __init__(self, process: asyncio.subprocess.Process):
        assert process.stdin and process.stdout
        self._process, self._input, self._output = process, process.stdin, process.stdout

    @staticmethod
    async def _spawn(command: Sequence[str], **options: Any) -> asyncio.subprocess.Process:
        pipe = asyncio.subprocess.PIPE
        try:
            return await asyncio.create_subprocess_exec(
                *command,
                stdin=pipe,
                stdout=pipe,
                start_new_session=True,
                **options,
            )
        except OSError as error:
            raise InfrastructureError(f"{command[0]} did not start: {error}") from error

    def hang_up(self) -> None:
        if not self._input.is_closing():
            self._input.transport.abort()

    async def close(self) -> None:
        """Waits for the process to end, which a keeper does once its input is closed."""
        self.hang_up()
        try:
            async with asyncio.timeout(START_SECONDS):
                while await self._output.read(1 << 16):
                    pass
                await self._process.wait()
        except TimeoutError:
            with contextlib.suppress(ProcessLookupError):
                self._process.kill()


class Keeper(_Process):
    """A sandbox's process 1. The sandbox lasts exactly as long as it does."""

    def __init__(self, process: asyncio.subprocess.Process):
        super().__init__(process)
        self._shells: list[PipeShell] = []
        self._lock = asyncio.Lock()

    @classmethod
    async def start(cls, command: Sequence[str], **options: Any) -> Self:
        keeper = cls(await cls._spawn(command, stderr=asyncio.subprocess.STDOUT, **options))
        try:
            await keeper._await_ready("did not start")
        except BaseException:
            await keeper.close()
            raise
        return keeper

    async def _await_ready(self, otherwise: str) -> None:
        try:
            await asyncio.wait_for(self._output.readuntil(b"ready\n"), START_SECONDS)
        except asyncio.IncompleteReadError as error:
            said = error.partial.decode(errors="replace").strip()[-1000:]
            raise InfrastructureError(f"The sandbox {otherwise}. {said}".strip()) from None
        except (TimeoutError, OSError, asyncio.LimitOverrunError) as error:
            raise InfrastructureError(f"The sandbox {otherwise}: {error!r}.") from None

    async def kill(self, target: int) -> None:
        """As kill(2): -N is a process group, and -1 every process but the keeper."""
        async with self._lock:
            if not self._input.is_closing():
                self._input.write(b"%d\n" % target)
            await self._await_ready("has gone")

    def kill_all_from_thread(self) -> None:
        """For a watchdog, which cannot wait for the event loop. The keeper does not answer."""
        with contextlib.suppress(OSError, ValueError):
            os.write(self._input.get_extra_info("pipe").fileno(), b"-1 quietly\n")

    async def check(self) -> None:
        """Raises `InfrastructureError` if the sandbox has gone."""
        await self.kill(1)  # The kernel spares process 1.

    async def end_processes(self) -> None:
        await self.kill(-1)
        await self._close_shells()

    async def shell(
        self,
        enter: Sequence[str],
        cwd: str,
        env: Mapping[str, str],
        first: str = "",
        /,
        **options: Any,
    ) -> PipeShell:
        """Starts a shell with `enter`, a command that runs its arguments in the sandbox.

        `first` is a line of bash to run before anything else.
        """
        mark = secrets.token_hex(8)
        command = [*enter, "bash", "-c", f"{first}\n{_SHELL.replace('MARK', mark)}"]
        # What `enter` itself has to say is kept apart from the output of scripts.
        process = await self._spawn(command, stderr=asyncio.subprocess.PIPE, **options)
        self._shells.append(shell := PipeShell(process, mark, self))
        await shell.reply(START_SECONDS)
        if shell.alive:
            await shell.run(f"{exports(env)}cd -- {shlex.quote(cwd)} || cd /", START_SECONDS)
        if not shell.alive:
            raise NoShellError(f"no shell starts: {await shell.complaint()}")
        return shell

    async def _close_shells(self) -> None:
        while self._shells:
            await self._shells[-1].close()
            self._shells.pop()

    async def close(self) -> None:
        await super().close()
        await self._close_shells()


def exports(env: Mapping[str, str]) -> str:
    return "".join(f"export {shlex.quote(f'{name}={value}')}; " for name, value in env.items())


class PipeShell(_Process):
    """A `Shell` at the other end of two pipes."""

    def __init__(self, process: asyncio.subprocess.Process, mark: str, keeper: Keeper):
        super().__init__(process)
        self._mark = re.compile(rb"\x00%s (\d+) (\d+) ([^\0]*)\0" % mark.encode())
        self._keeper, self._group, self._unread = keeper, 0, b""
        self.cwd = "/"

    @property
    def alive(self) -> bool:
        return not self._input.is_closing() and not self._output.at_eof()

    async def run(self, script: str, seconds: float, data: bytes | None = None) -> Reply:
        if data is not None:
            script = _WITH_DATA.format(size=len(data), script=script)
        self._input.write(script.encode() + b"\0" + (data or b""))
        return await self.reply(seconds)

    async def complaint(self) -> str:
        assert self._process.stderr
        with contextlib.suppress(TimeoutError):
            said = await asyncio.wait_for(self._process.stderr.read(1000), 1)
            return said.decode(errors="replace").strip()
        return "it does not answer"

    async def reply(self, seconds: float) -> Reply:
        output, exit_code, timed_out = _Output(), None, False
        try:
            async with asyncio.timeout(seconds):
                exit_code = await self._read_to_mark(output)
        except TimeoutError:
            timed_out = True
        except asyncio.CancelledError:  # Its next reply would belong to this script.
            self.hang_up()
            raise
        if exit_code is None:
            self.hang_up()
            output.add(self._unread)
            # Also tells a shell that was killed from a sandbox that has gone.
            await self._keeper.kill(-self._group if self._group > 1 else 1)
            exit_code = TIMED_OUT if timed_out else _KILLED
        return Reply(exit_code, output.kept(), timed_out)

    async def _read_to_mark(self, output: _Output) -> int | None:
        while not (mark := self._mark.search(self._unread)):
            output.add(self._unread[:-8192])  # The rest may be the start of a mark.
            self._unread = self._unread[-8192:]
            if output.total > MAX_PRINTED_BYTES:
                self._unread += b"\n[stopped: too much output]\n"
                return None
            if not (chunk := await self._output.read(1 << 18)):
                return None
            self._unread += chunk
        output.add(self._unread[: mark.start()])
        self._unread = self._unread[mark.end() :]
        if int(mark[2]):
            self._group, self.cwd = int(mark[2]), mark[3].decode(errors="replace")
        else:
            self.hang_up()
        return int(mark[1])


class _Output:
    """The head and the tail of a stream."""

    def __init__(self) -> None:
        self._head, self._tail, self.total = bytearray(), bytearray(), 0

    def add(self, chunk: bytes) -> None:
        half = MAX_OUTPUT_BYTES // 2
        room = half - len(self._head)
        self._head += chunk[:room]
        self._tail += chunk[room:]
        del self._tail[:-half]
        self.total += len(chunk)

    def kept(self) -> bytes:
        gap = b"\n[...]\n" if self.total > MAX_OUTPUT_BYTES else b""
        return bytes(self._head + gap + self._tail)
