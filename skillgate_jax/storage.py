"""Writing files so that a full disk or a kill leaves the last good state, and stored versions."""

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path

from skillgate_jax.errors import UserError, cause_of

PARTIAL = ".partial"  # Ends the name of a file that is not yet whole.
# safetensors, tokenizers and TensorStore raise no OSError, and give the system's code as text.
_SYSTEM_ERROR = re.compile(r"(?:os error |os_error_code=')(\d+)")


@contextlib.contextmanager
def writing(path: object) -> Iterator[None]:
    """Turns a write that the system refuses into a message that names the path."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        if not isinstance(error, OSError) and not _SYSTEM_ERROR.search(str(error)):
            raise
        raise unwritten(path, error) from error


def unwritten(path: object, error: Exception) -> UserError:
    quoted = _SYSTEM_ERROR.search(str(error))
    code = int(quoted[1]) if quoted else getattr(error, "errno", None)
    return UserError(
        f"{path} could not be written ({os.strerror(code) if code else cause_of(error)}). What was "
        "saved before is intact. Mend that, and run the same command again."
    )


def write_whole(path: Path, text: str) -> None:
    """The file appears whole, or stays as it was."""
    with writing(path):
        if path.exists() and not path.is_file():  # A device, such as /dev/stdout, is not replaced.
            path.write_text(text, encoding="utf-8")
            return
        target = path.resolve()
        target.parent.mkdir(parents=True, exist_ok=True)
        partial = target.with_name(f".{target.name}{PARTIAL}")
        try:
            partial.write_text(text, encoding="utf-8")
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)


def append_lines(path: Path, text: str) -> None:
    """Adds all of the lines or, if the disk fills, none. Only a kill can leave half of one."""
    with writing(path):
        size = path.stat().st_size if path.exists() else 0
        try:
            with path.open("a", encoding="utf-8") as file:
                file.write(text)
        except OSError:
            with contextlib.suppress(OSError):
                os.truncate(path, size)
            raise


def drop_half_line(path: Path) -> None:
    if path.exists():
        os.truncate(path, path.read_bytes().rfind(b"\n") + 1)


def require_known_version(path: object, version: object, newest: int) -> None:
    """Refuses a stored format that this release could misread."""
    if not isinstance(version, int):
        raise UserError(f"{path} is damaged: its format_version is {version!r:.40}, not a number.")
    if version > newest:
        raise UserError(f"{path} was written by a newer SkillGate. Upgrade to open it.")
