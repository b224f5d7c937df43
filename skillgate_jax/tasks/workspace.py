"""The place where an agent's tools act."""

from typing import NamedTuple, Protocol

WORK_DIRECTORY = "/work"  # Where the shell starts, and a task's files are.
SKILLS_ROOT = "/skills"


class CommandResult(NamedTuple):
    """How a shell command ended. `output` holds both of its streams."""

    exit_code: int
    output: str


class Workspace(Protocol):
    """Files and a persistent shell. Relative paths start from the shell's directory.

    A missing file and the like raise `OSError`, which the agent gets to see. A workspace that has
    itself broken raises `InfrastructureError`.
    """

    @property
    def cwd(self) -> str:
        """The shell's directory."""

    async def read(self, path: str) -> str:
        """Returns a file's text."""

    async def write(self, path: str, content: str) -> None:
        """Creates or replaces a file, and the folders above it."""

    async def exec(self, command: str) -> CommandResult:
        """Runs one shell command line."""
