"""A workspace that never touches the host's files or shell."""

from collections.abc import Mapping

from skillgate_jax.tasks.memory_files import MemoryFiles
from skillgate_jax.tasks.memory_shell import run_shell
from skillgate_jax.tasks.workspace import WORK_DIRECTORY, CommandResult


class MemoryWorkspace:
    """A `Workspace` of text files in memory, with a small shell.

    Args:
        files: Text by path; relative paths are under `cwd`. It is neither copied nor changed, so
            many workspaces can share one large mapping.
        cwd: Where the shell starts.
    """

    def __init__(self, files: Mapping[str, str], cwd: str = WORK_DIRECTORY):
        self._files = MemoryFiles(files, cwd)

    @property
    def cwd(self) -> str:
        return self._files.cwd

    async def read(self, path: str) -> str:
        return self._files.read(path)

    async def write(self, path: str, content: str) -> None:
        self._files.write(path, content, parents=True)

    async def exec(self, command: str) -> CommandResult:
        return run_shell(command, self._files)
