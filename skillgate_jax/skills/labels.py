"""From the names that a user wrote to those of the library."""

import unicodedata
from collections.abc import Iterable

from skillgate_jax.errors import UserError, nearest
from skillgate_jax.skills.skill import Library

_NAMES_IN_ERROR = 5


def library_name(name: str, library: Library) -> str | None:
    """The library's spelling of a name. A Mac may store é as an e and an accent."""
    spellings = (name, unicodedata.normalize("NFC", name), unicodedata.normalize("NFD", name))
    return next((each for each in spellings if each in library), None)


def library_names(names: Iterable[str], library: Library) -> tuple[str, ...]:
    """The distinct skills that these names mean.

    Raises:
        UserError: The library lacks some. The message has the nearest names.
    """
    found = {name: library_name(name, library) for name in names}
    if unknown := [name for name in found if found[name] is None][:_NAMES_IN_ERROR]:
        causes = (f"no skill is called {n!r:.100}.{_suggestion(n, library)}" for n in unknown)
        raise UserError(" Also, ".join(causes))
    return tuple(dict.fromkeys(filter(None, found.values())))


def _suggestion(name: str, library: Library) -> str:
    # Another letter case, or the name in the front matter, is nearer than any typing slip.
    meant = {skill.name.casefold(): directory for directory, skill in library.items()}
    meant |= {directory.casefold(): directory for directory in library}
    return (
        nearest(meant.get(name.casefold(), name.casefold()), library)
        or " Give a skill's directory name, or leave `skills` empty if none applies."
    )
