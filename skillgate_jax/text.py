"""Keeping users' and models' text as text, wherever it is shown."""

_CONTROLS = {code: 0x2400 + code for code in range(32) if chr(code) not in "\n\t"}
_CONTROLS |= dict.fromkeys([*range(0x7F, 0xA0), *range(0xD800, 0xE000)], 0xFFFD)


def visible(text: str) -> str:
    """Shows control characters, such as a terminal's escape, as symbols. Lengths do not change."""
    return text.translate(_CONTROLS)
