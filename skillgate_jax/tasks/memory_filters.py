"""The in-memory shell's programs that read text and print some of it."""

import math
import posixpath
import re
import time

import regex

from skillgate_jax.tasks.allowance import Allowance
from skillgate_jax.tasks.memory_files import MemoryFiles
from skillgate_jax.tasks.memory_process import Options, Process, UsageError, required

_MATCH_SECONDS = 1.0
_WORK_PER_SECOND = 10_000_000
_MAX_PATTERN_CHARS = 4096
_MAX_UNROLLED_CHARS = 500_000
_MAX_GROUPS = 50
_COMPILING_WORK = 16  # For each unrolled character.


def cat(process: Process, options: Options, operands: list[str]) -> None:
    number = 1
    for _, text in process.inputs(operands):
        if "n" in options:
            lines = [f"{i:6}\t{line}" for i, line in enumerate(_lines(text), number)]
            text, number = "".join(lines), number + len(lines)
        process.print(text)


def head_or_tail(process: Process, options: Options, operands: list[str]) -> None:
    written = options.get("n", "10")
    if not re.fullmatch(r"[+-]?[0-9]{1,18}", written):
        raise UsageError(f"invalid number of lines: {written}")
    count = int(written)
    for i, (path, text) in enumerate(process.inputs(operands)):
        lines = _lines(text)
        if process.name == "head":
            lines = lines[:count]
        else:
            lines = lines[max(count - 1 if written[0] == "+" else len(lines) - abs(count), 0) :]
        header = "\n" * (i > 0) + f"==> {path} <==\n" if len(operands) > 1 else ""
        process.print(header + "".join(lines))


def wc(process: Process, options: Options, operands: list[str]) -> None:
    columns = [letter for letter in "lwc" if letter in options or not options]
    totals = dict.fromkeys(columns, 0)
    for path, text in process.inputs(operands):
        size = len(text.encode(errors="replace"))
        counts = {"l": text.count("\n"), "w": len(text.split()), "c": size}
        totals = {letter: totals[letter] + counts[letter] for letter in columns}
        process.print(
            " ".join([*(str(counts[x]) for x in columns), *[path] * bool(operands)]) + "\n"
        )
    if len(operands) > 1:
        process.print(" ".join(map(str, totals.values())) + " total\n")


def sort(process: Process, options: Options, operands: list[str]) -> None:
    def key(line: str) -> float | str:
        number = re.match(r"\s*-?([0-9]+\.?[0-9]*|\.[0-9]+)", line)
        return line if "n" not in options else float(number[0].strip()) if number else 0.0

    lines = [x.removesuffix("\n") for _, text in process.inputs(operands) for x in _lines(text)]
    if "u" in options:
        lines = list({key(line): line for line in reversed(lines)}.values())
    lines.sort(key=lambda line: (key(line), line), reverse="r" in options)
    process.print("".join(line + "\n" for line in lines))


def sed(process: Process, options: Options, operands: list[str]) -> None:
    script, *paths = required(operands)
    match = re.fullmatch(r"([1-9][0-9]{0,9}|\$)(?:,([0-9]{1,10}|\$))?p", script)
    if not match or "n" not in options:
        raise UsageError("anything but -n 'FIRST,LASTp' is not supported")
    lines = [line for _, text in process.inputs(paths) for line in _lines(text)]
    first, last = (len(lines) if x == "$" else int(x) for x in match.groups(match[1]))
    process.print("".join(lines[first - 1 : max(first, last)]))


def _compile(pattern: str, options: Options, allowance: Allowance) -> regex.Pattern[str]:
    if "F" in options:
        pattern = regex.escape(pattern)
    elif "E" not in options:  # In basic expressions a backslash turns these on, not off.
        swapped = {c: "\\" + c for c in "(){}|+?"} | {"\\" + c: c for c in "(){}|+?"}
        pattern = re.sub(r"\\?.", lambda match: swapped.get(match[0], match[0]), pattern)
    if not _is_modest(pattern):
        raise UsageError("this pattern is not supported")
    allowance.spend(_COMPILING_WORK * _unrolled_chars(pattern))
    if "w" in options:
        pattern = rf"(?<!\w)(?:{pattern})(?!\w)"
    try:
        return regex.compile(pattern, regex.I if "i" in options else 0, cache_pattern=False)
    except Exception as error:  # `regex` refuses some patterns with errors other than its own.
        raise UsageError(str(error)) from error


def _is_modest(pattern: str) -> bool:
    return (
        len(pattern) <= _MAX_PATTERN_CHARS
        and pattern.count("(") <= _MAX_GROUPS
        and "(?" not in re.sub(r"\\.", "_", pattern)
        and _unrolled_chars(pattern) <= _MAX_UNROLLED_CHARS
    )


def _unrolled_chars(pattern: str) -> int:
    """At least its size once compiled: `regex` copies a group for each repeat that it must make."""
    counts = (max(int(count), 2) for count in re.findall(r"\{0*([0-9]{1,9})", pattern))
    return len(pattern) * math.prod(counts) * 2 ** pattern.count(")+")


def grep(process: Process, options: Options, operands: list[str]) -> None:
    written, *paths = required(operands)
    files, found = process.files, False
    pattern = _compile(written, options, files.allowance)
    labelled = len(paths) > 1
    if options.keys() & {"r", "R"}:
        labelled = labelled or any(map(files.is_folder, paths or ["."]))
        paths = [each for path in paths or ["."] for each in _files_below(path, files)]
    for path, text in process.inputs(paths):
        label = f"{path}:" if labelled and "h" not in options else ""
        lines = enumerate((line.removesuffix("\n") for line in _lines(text)), 1)
        hits = [x for x in lines if _search(pattern, x[1], files.allowance) != ("v" in options)]
        found = found or bool(hits)
        if "q" in options:
            continue
        if "l" in options:
            process.print(f"{path}\n" if hits else "")
        elif "c" in options:
            process.print(f"{label}{len(hits)}\n")
        else:
            process.print("".join(label + f"{i}:" * ("n" in options) + f"{x}\n" for i, x in hits))
    process.status = process.status or int(not found)


def _search(pattern: regex.Pattern[str], line: str, allowance: Allowance) -> bool:
    began = time.thread_time()
    try:  # `re` has no timeout, and one bad pattern would hold up every episode.
        return bool(pattern.search(line, timeout=_MATCH_SECONDS))
    except TimeoutError as error:
        raise UsageError("the pattern takes too long") from error
    finally:
        allowance.spend(_WORK_PER_SECOND * (time.thread_time() - began))


def _files_below(path: str, files: MemoryFiles) -> list[str]:
    if not files.is_folder(path):
        return [path]
    return list(filter(files.is_file, (posixpath.join(path, x) for x in files.walk(path))))


def _lines(text: str) -> list[str]:
    """Lines with their ends. Unlike `splitlines`, only a newline ends one."""
    return re.findall(r"[^\n]*\n|[^\n]+", text)
