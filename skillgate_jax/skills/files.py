"""Reading a user's text file, with errors that name it."""

from pathlib import Path

from skillgate_jax.errors import UserError


def read_text(path: Path, max_bytes: int) -> str:
    """The text of a UTF-8 file, without a byte-order mark and with line feeds as line ends."""
    try:
        if (size := path.stat().st_size) > max_bytes:
            raise UserError(
                f"{path} has {size:,} bytes and the limit is {max_bytes:,}. Make it smaller."
            )
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise UserError(
            f"{path} cannot be read: {error.strerror}. Check the path and its permissions."
        ) from error
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise UserError(f"{path}, line {line}: this is not UTF-8 text. Save it as UTF-8.") from None
