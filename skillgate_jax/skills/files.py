"""Reading a user's text file, with errors that name it."""

from pathlib import Path

from skillgate_jax.errors import UserError

_SAVE = 'Save it as UTF-8; in Excel, that is "CSV UTF-8".'


def read_text(path: Path, max_bytes: int) -> str:
    """The text of a UTF-8 file, without a byte-order mark and with line feeds as line ends."""
    try:
        if (size := path.stat().st_size) > max_bytes:
            raise UserError(
                f"{path} has {size:,} bytes and the limit is {max_bytes:,}. Make it smaller."
            )
        if not path.is_file():  # A pipe or a device has no size, and may never end.
            raise UserError(f"{path} is not an ordinary file. Give one that is.")
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise UserError(
            f"{path} cannot be read: {error.strerror}. Check the path and its permissions."
        ) from error
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise line_error(path, line, f"this is not UTF-8 text. {_SAVE}") from None
    if "\0" in text[:2]:  # UTF-16 without a mark passes for UTF-8.
        raise line_error(path, 1, f"this is not UTF-8 text. {_SAVE}")
    return text


def line_error(path: Path, line: int, message: str) -> UserError:
    return UserError(f"{path}, line {line}: {message}")
