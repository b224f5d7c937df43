"""The place where an agent's tools act."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple, Protocol, runtime_checkable

from skillgate_jax.errors import InfrastructureError
lazy from skillgate_jax.tasks.sandboxes.files import Files

WORK_DIRECTORY = "/work"  # Where the shell starts, and a task's files are.
SKILLS_ROOT = "/skills"


class OutsideError(InfrastructureError):
    """A verifier failed for a cause outside the sandbox, such as a judge that is down."""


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


class Completed(NamedTuple):
    """How a command with a time limit ended. `output` holds both streams; a long one, its ends."""

    exit_code: int
    output: str
    timed_out: bool = False


@runtime_checkable
class Sandbox(Workspace, Protocol):
    """A workspace with real processes. It is the agent's until `begin_grading`."""

    @property
    def online(self) -> bool:
        """Whether commands have the network, in the present phase."""

    @property
    def services(self) -> Sandbox:
        """Where the environment's services run, out of the agent's reach. Itself, without any."""

    async def exec_for(self, command: str, seconds: float) -> Completed:
        """`exec` with a time limit, at which the shell is killed. The next starts where it was."""

    async def upload(self, source: Path, target: str) -> None:
        """Copies a host file to `target`, or a host folder's contents into it."""

    async def put(self, files: Files) -> None:
        """Adds many files at once, by absolute path."""

    async def run(
        self,
        command: str,
        *,
        seconds: float | None = None,
        env: Mapping[str, str] | None = None,
        cwd: str | None = None,
    ) -> Completed:
        """Runs a command in a new shell, which knows nothing of the persistent one.

        By default it starts in the task's directory and has the verifier's time limit.
        """

    async def check(self) -> None:
        """Raises `InfrastructureError` if the sandbox has gone, which no agent can bring about."""

    async def begin_grading(self) -> None:
        """Ends the agent's processes, and empties `/tests` and `/logs/verifier`.

        From here on, commands have the verifier's network permission. A verifier need not call
        this: it has been called before each of its tries.
        """
