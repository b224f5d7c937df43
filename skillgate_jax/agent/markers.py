"""The strings that give a conversation its structure, and how other text is kept from them."""

import re
from collections.abc import Callable, Iterable

TAGS = tuple(
    f"<{slash}{name}>" for name in ("tool_call", "tool_response", "think") for slash in ("", "/")
)
"""They frame calls, results and reasoning, whether or not a tokeniser has a token for each."""

TURN_MARKERS = re.compile(
    r"<\|\w++\|?>|<\w++\|>"  # ChatML, Llama 3, Phi and Gemma 4.
    r"|<\uff5c[\w\u2581]++\uff5c"  # DeepSeek, whose bars are full-width.
    r"|<(?:start|end)_of_turn>|</s>|<</?SYS>>"  # Earlier Gemmas and Llamas.
    r"|\[/?(?:INST|SYSTEM_PROMPT|AVAILABLE_TOOLS|TOOL_CALLS|TOOL_RESULTS)\]"  # Mistral.
)
"""What opens or ends a turn in the common families."""

MARKERS = re.compile("|".join([TURN_MARKERS.pattern, *TAGS]))
"""Both kinds, for a model whose tokeniser is not at hand."""


def any_of(markers: Iterable[str]) -> re.Pattern[str]:
    return re.compile("|".join(map(re.escape, markers)) or "(?!)")


def defuse(text: str, markers: re.Pattern[str] = MARKERS) -> str:
    """Puts a zero-width space in each marker, which then reads the same and means nothing."""
    return respell(text, markers, lambda first: f"{first}\u200b")


def respell(text: str, markers: re.Pattern[str], spell: Callable[[str], str]) -> str:
    """Rewrites each marker's first character. Unlike `re.sub`, it finds a marker within another."""
    parts, done = [], 0
    while marker := markers.search(text, done):
        parts += [text[done : marker.start()], spell(marker[0][0])]
        done = marker.start() + 1
    return "".join([*parts, text[done:]])
