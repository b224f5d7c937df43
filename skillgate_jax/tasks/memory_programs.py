"""The in-memory shell's programs. Each knows its common options and refuses the rest."""

import contextlib
import dataclasses
import errno
import getopt
import math
import posixpath
import re
from collections.abc import Callable, Iterator

import regex

from skillgate_jax.tasks.memory_files import MemoryFiles, os_error

Options = dict[str, str]

_MATCH_SECONDS = 1.0
_MAX_REPEATS = 10_000


@dataclasses.dataclass
class Process:
    """One run of a program."""

    name: str
    files: MemoryFiles
    stdin: str
    print: Callable[[str], None]
    print_error: Callable[[str], None]
    status: int = 0

    def fail(self, message: str, status: int) -> None:
        self.print_error(f"{self.name}: {message}\n")
        self.status = status

    @contextlib.contextmanager
    def carrying_on(self) -> Iterator[None]:
        """Reports one operand's failure, so that the others still get their turn."""
        try:
            yield
        except OSError as error:
            self.fail(
                f"{error.filename}: {error.strerror}", 2 if self.name in ("ls", "grep") else 1
            )

    def inputs(self, paths: list[str]) -> Iterator[tuple[str, str]]:
        """The name and text of each readable file, or of standard input if none is named."""
        for path in paths or ["-"]:
            with self.carrying_on():
                yield path, self.stdin if path == "-" else self.files.read(path)


class _UsageError(Exception):
    pass


def run_program(process: Process, arguments: list[str]) -> int:
    """Runs the program that `process` names, and returns its exit status."""
    if process.name not in _PROGRAMS:
        process.fail("command not found", 127)
        return process.status
    program, letters = _PROGRAMS[process.name]
    if process.name in ("head", "tail") and arguments:
        arguments = [re.sub(r"^-(?=\d)", "-n", arguments[0]), *arguments[1:]]
    try:
        options, operands = ([], arguments) if letters is None else _options(arguments, letters)
        with process.carrying_on():
            program(process, {flag[1]: value for flag, value in options}, operands)
    except (_UsageError, regex.error) as error:
        process.fail(str(error), 2)
    return process.status


def _options(arguments: list[str], letters: str) -> tuple[list[tuple[str, str]], list[str]]:
    try:
        return getopt.gnu_getopt(arguments, letters)
    except getopt.GetoptError as error:
        raise _UsageError(error.msg.replace("not recognized", "is not supported")) from error


def _required(operands: list[str], count: int = 1) -> list[str]:
    if len(operands) < count:
        raise _UsageError("missing operand")
    return operands


def _lines(text: str) -> list[str]:
    """Lines with their ends. Unlike `splitlines`, only a newline ends one."""
    return re.findall(r"[^\n]*\n|[^\n]+", text)


def _cd(process: Process, options: Options, operands: list[str]) -> None:
    files, path = process.files, operands[0] if operands else process.files.home
    if len(operands) > 1:
        raise _UsageError("too many arguments")
    if not files.is_folder(path):
        raise os_error(errno.ENOTDIR if files.is_file(path) else errno.ENOENT, path)
    files.cwd = files.absolute(path)


def _pwd(process: Process, options: Options, operands: list[str]) -> None:
    process.print(process.files.cwd + "\n")


def _exit(process: Process, options: Options, operands: list[str]) -> None:
    process.status = int(process.name == "false")


def _echo(process: Process, options: Options, operands: list[str]) -> None:
    flags = operands.pop(0) if operands and re.fullmatch("-[ne]+", operands[0]) else ""
    text, escapes = " ".join(operands), {"n": "\n", "t": "\t", "r": "\r", "\\": "\\"}
    if "e" in flags:
        text = re.sub(r"\\([ntr\\])", lambda match: escapes[match[1]], text)
    process.print(text if "n" in flags else text + "\n")


def _ls(process: Process, options: Options, operands: list[str]) -> None:
    files, paths = process.files, sorted(operands or ["."])
    printed = False
    for path in sorted(paths, key=files.is_folder):
        with process.carrying_on():
            if not files.exists(path):
                raise os_error(errno.ENOENT, path)
            names = [path]
            if files.is_folder(path) and "d" not in options:
                names = [x for x in files.names(path) if x[0] != "." or options.keys() & {"a", "A"}]
                process.print("\n" * printed + f"{path}:\n" if len(paths) > 1 else "")
            process.print("".join(name + "\n" for name in names))
            printed = True


def _cat(process: Process, options: Options, operands: list[str]) -> None:
    number = 1
    for _, text in process.inputs(operands):
        if "n" in options:
            lines = [f"{i:6}\t{line}" for i, line in enumerate(_lines(text), number)]
            text, number = "".join(lines), number + len(lines)
        process.print(text)


def _head_or_tail(process: Process, options: Options, operands: list[str]) -> None:
    written = options.get("n", "10")
    if not re.fullmatch(r"[+-]?[0-9]{1,18}", written):
        raise _UsageError(f"invalid number of lines: {written}")
    count = int(written)
    for i, (path, text) in enumerate(process.inputs(operands)):
        lines = _lines(text)
        if process.name == "head":
            lines = lines[:count]
        else:
            lines = lines[max(count - 1 if written[0] == "+" else len(lines) - abs(count), 0) :]
        header = "\n" * (i > 0) + f"==> {path} <==\n" if len(operands) > 1 else ""
        process.print(header + "".join(lines))


def _wc(process: Process, options: Options, operands: list[str]) -> None:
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


def _sort(process: Process, options: Options, operands: list[str]) -> None:
    def key(line: str) -> float | str:
        number = re.match(r"\s*-?([0-9]+\.?[0-9]*|\.[0-9]+)", line)
        return line if "n" not in options else float(number[0].strip()) if number else 0.0

    lines = [x.removesuffix("\n") for _, text in process.inputs(operands) for x in _lines(text)]
    if "u" in options:
        lines = list({key(line): line for line in reversed(lines)}.values())
    lines.sort(key=lambda line: (key(line), line), reverse="r" in options)
    process.print("".join(line + "\n" for line in lines))


def _sed(process: Process, options: Options, operands: list[str]) -> None:
    script, *paths = _required(operands)
    match = re.fullmatch(r"([1-9][0-9]{0,9}|\$)(?:,([0-9]{1,10}|\$))?p", script)
    if not match or "n" not in options:
        raise _UsageError("anything but -n 'FIRST,LASTp' is not supported")
    lines = [line for _, text in process.inputs(paths) for line in _lines(text)]
    first, last = (len(lines) if x == "$" else int(x) for x in match.groups(match[1]))
    process.print("".join(lines[first - 1 : max(first, last)]))


def _compile(pattern: str, options: Options) -> "regex.Pattern[str]":
    if "F" in options:
        pattern = regex.escape(pattern)
    elif "E" not in options:  # In basic expressions a backslash turns these on, not off.
        swapped = {c: "\\" + c for c in "(){}|+?"} | {"\\" + c: c for c in "(){}|+?"}
        pattern = re.sub(r"\\?.", lambda match: swapped.get(match[0], match[0]), pattern)
    repeats = math.prod(int(x) or 1 for x in re.findall(r"(?<=\{)[0-9]{1,9}", pattern))
    if repeats > _MAX_REPEATS or pattern.count("(") > 50 or re.search(r"(?<!\\)\(\?", pattern):
        raise _UsageError("this pattern is not supported")
    if "w" in options:
        pattern = rf"(?<!\w)(?:{pattern})(?!\w)"
    return regex.compile(pattern, regex.IGNORECASE if "i" in options else 0)


def _grep(process: Process, options: Options, operands: list[str]) -> None:
    written, *paths = _required(operands)
    pattern, files, found = _compile(written, options), process.files, False
    labelled = len(paths) > 1
    if options.keys() & {"r", "R"}:
        labelled = labelled or any(map(files.is_folder, paths or ["."]))
        paths = [each for path in paths or ["."] for each in _files_below(path, files)]
    for path, text in process.inputs(paths):
        label = f"{path}:" if labelled and "h" not in options else ""
        lines = enumerate((line.removesuffix("\n") for line in _lines(text)), 1)
        hits = [(i, line) for i, line in lines if _search(pattern, line) != ("v" in options)]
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


def _search(pattern: "regex.Pattern[str]", line: str) -> bool:
    try:  # `re` has no timeout, and one bad pattern would hold up every episode.
        return bool(pattern.search(line, timeout=_MATCH_SECONDS))
    except TimeoutError as error:
        raise _UsageError("the pattern takes too long") from error


def _files_below(path: str, files: MemoryFiles) -> list[str]:
    if not files.is_folder(path):
        return [path]
    return list(filter(files.is_file, (posixpath.join(path, x) for x in files.walk(path))))


def _mkdir(process: Process, options: Options, operands: list[str]) -> None:
    for path in _required(operands):
        with process.carrying_on():
            process.files.make_folder(path, parents="p" in options)


def _touch(process: Process, options: Options, operands: list[str]) -> None:
    for path in _required(operands):
        with process.carrying_on():
            if not process.files.exists(path):
                process.files.write(path, "")


def _rm(process: Process, options: Options, operands: list[str]) -> None:
    for path in _required(operands):
        with process.carrying_on():
            if process.files.is_folder(path) and not options.keys() & {"r", "R"}:
                raise os_error(errno.EISDIR, path)
            if posixpath.basename(path.rstrip("/")) in (".", ".."):
                raise os_error(errno.EINVAL, path)
            if process.files.exists(path) or "f" not in options:
                process.files.remove(path)


def _copy_or_move(process: Process, options: Options, operands: list[str]) -> None:
    *sources, destination = _required(operands, 2)
    files, moving = process.files, process.name == "mv"
    into_folder = files.is_folder(destination)
    if len(sources) > 1 and not into_folder:
        raise os_error(errno.ENOTDIR, destination)
    for source in sources:
        with process.carrying_on():
            name = posixpath.basename(source.rstrip("/"))
            target = posixpath.join(destination, name) if into_folder else destination
            _copy(source, target, files, recursive=moving or bool(options.keys() & {"r", "R"}))
            if moving:
                files.remove(source)


def _copy(source: str, target: str, files: MemoryFiles, recursive: bool) -> None:
    if (files.absolute(target) + "/").startswith(files.absolute(source).rstrip("/") + "/"):
        raise OSError(errno.EINVAL, "Cannot go onto or into itself", source)
    below = [(f"{source}/{x}", f"{target}/{x}") for x in files.walk(source)]
    for old, new in [(source, target), *below]:
        if not (recursive and files.is_folder(old)):
            files.write(new, files.read(old))
        elif not files.is_folder(new):
            files.make_folder(new)


# Each program with its options as `getopt` spells them, or None if it reads its own.
_PROGRAMS: dict[str, tuple[Callable[[Process, Options, list[str]], None], str | None]] = {
    "cat": (_cat, "n"),
    "cd": (_cd, ""),
    "cp": (_copy_or_move, "frR"),
    "echo": (_echo, None),
    "false": (_exit, None),
    "grep": (_grep, "EFRchilnqrvw"),
    "head": (_head_or_tail, "n:"),
    "ls": (_ls, "1Aad"),
    "mkdir": (_mkdir, "p"),
    "mv": (_copy_or_move, "f"),
    "pwd": (_pwd, ""),
    "rm": (_rm, "frR"),
    "sed": (_sed, "n"),
    "sort": (_sort, "nru"),
    "tail": (_head_or_tail, "n:"),
    "touch": (_touch, ""),
    "true": (_exit, None),
    "wc": (_wc, "clw"),
}
