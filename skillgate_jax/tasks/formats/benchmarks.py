"""Telling which benchmark a Harbor task belongs to, as its files do not say so outright."""

import os
import re
from pathlib import Path

TERMINAL_BENCH = "terminal-bench"

_CANARY = re.compile(r"canary GUID|SHOULD NEVER APPEAR IN TRAINING CORPORA", re.IGNORECASE)
_LEADING_CANARY = re.compile(r"\A(?:(?=.*canary)[ \t]*(?:#.*|<!--.*-->[ \t]*)\n)+", re.IGNORECASE)
_BY_FOLDER = {
    "skillsbench": re.compile(r"skills?[-_]?(bench|usage)([-_.].*)?"),
    "seta": re.compile(r"seta([-_.].*)?"),
    "swe-gym": re.compile(r"swe[-_]?gym([-_.].*)?"),
    TERMINAL_BENCH: re.compile(r"terminal[-_]?bench[-_.@\d]*|tb2"),
}
# Terminal-Bench 2.0 has one task with no canary, which its image still gives away.
_BY_CONTENT = {
    TERMINAL_BENCH: re.compile(r"terminal-bench-canary|\balexgshaw/[\w.-]+:"),
    "swe-gym": re.compile(r"\bxingyaoww/sweb\.eval\."),
}
_SAYS_NOTHING = re.compile(r"(harbor[-_]?)?(tasks?|datasets?)|")


def benchmark_name(folder: Path, root: Path, text: str) -> str:
    """A known benchmark's name, else that of the folder that the task came in.

    Args:
        folder: The task, which is `root` or under it.
        root: What the user named.
        text: The task's settings, instruction, Dockerfile and scripts.
    """
    above = Path(os.path.abspath(folder)).parents  # noqa: PTH100, as links keep their names.
    depth = len(folder.relative_to(root).parts)
    names = [(level, path.name) for level, path in enumerate(above, start=1)]
    telling = [(level, name) for level, name in names if not _SAYS_NOTHING.fullmatch(name.lower())]
    # Outermost first: the folders inside the root, then the nearest one that holds them all.
    inside = [name for level, name in reversed(telling) if level < depth]
    candidates = inside + [name for level, name in telling if level >= depth][:1]
    known = [b for n in candidates for b, form in _BY_FOLDER.items() if form.fullmatch(n.lower())]
    known += [benchmark for benchmark, mark in _BY_CONTENT.items() if mark.search(text)]
    return next(iter(known + candidates), "")


def forbids_training(benchmark: str, text: str) -> bool:
    """Whether the task asks, by a canary or as part of Terminal-Bench, never to be trained on."""
    marks = (_CANARY, _BY_CONTENT[TERMINAL_BENCH])
    return benchmark == TERMINAL_BENCH or any(mark.search(text) for mark in marks)


def lives_in_image(dockerfile: str) -> bool:
    """SWE-bench's family of images holds the repository to mend, not just tools."""
    return "sweb.eval." in dockerfile


def without_canary(instruction: str) -> str:
    """Harbor does not show an agent the canary comments that open an instruction."""
    return _LEADING_CANARY.sub("", instruction)
