"""Fitting descriptions and tasks into a prompt. Limits count characters."""

ELLIPSIS = "…"


def shorten(text: str, limit: int) -> str:
    """Keeps the start of a text, and ends it with an ellipsis if anything was cut."""
    if len(text) <= limit:
        return text
    return _head(text, _room(limit)) + ELLIPSIS


def shorten_middle(text: str, limit: int) -> str:
    """Keeps both ends of a text, since a long task often states its request last."""
    if len(text) <= limit:
        return text
    room = _room(limit)
    tail = _head(text[::-1], room // 2)[::-1]
    return _head(text, room - len(tail)) + ELLIPSIS + tail


def _room(limit: int) -> int:
    if limit < len(ELLIPSIS):
        raise ValueError(f"limit={limit}; a shortened text needs at least one character.")
    return limit - len(ELLIPSIS)


def _head(text: str, room: int) -> str:
    """At most `room` characters of a longer text, ending at a word boundary if one is near."""
    # Chinese, or a long URL, may have its only space near the start; cutting there loses it all.
    boundaries = (i for i in range(room, room // 2, -1) if text[i].isspace())
    return text[: next(boundaries, room)].rstrip()
