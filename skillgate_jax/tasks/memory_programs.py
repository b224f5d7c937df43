"""The in-memory shell's programs. Each knows its common options and refuses the rest."""

import errno
import getopt
import posixpath
import re
from collections.abc import Callable

from skillgate_jax.tasks import memory_filters as filters
from skillgate_jax.tasks.memory_files import MemoryFiles, os_error
from skillgate_jax.tasks.memory_process import Options, Process, UsageError, required

_MAX_ARGUMENTS = 4096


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
    except UsageError as error:
        process.fail(str(error), 2)
    return process.status


def _options(arguments: list[str], letters: str) -> tuple[list[tuple[str, str]], list[str]]:
    if len(arguments) > _MAX_ARGUMENTS:  # `getopt` takes quadratic time.
        raise UsageError("Argument list too long")
    try:
        return getopt.gnu_getopt(arguments, letters)
    except getopt.GetoptError as error:
        raise UsageError(error.msg.replace("not recognized", "is not supported")) from error


def _cd(process: Process, options: Options, operands: list[str]) -> None:
    files, path = process.files, operands[0] if operands else process.files.home
    if len(operands) > 1:
        raise UsageError("too many arguments")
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


def _mkdir(process: Process, options: Options, operands: list[str]) -> None:
    for path in required(operands):
        with process.carrying_on():
            process.files.make_folder(path, parents="p" in options)


def _touch(process: Process, options: Options, operands: list[str]) -> None:
    for path in required(operands):
        with process.carrying_on():
            if not process.files.exists(path):
                process.files.write(path, "")


def _rm(process: Process, options: Options, operands: list[str]) -> None:
    for path in required(operands):
        with process.carrying_on():
            if process.files.is_folder(path) and not options.keys() & {"r", "R"}:
                raise os_error(errno.EISDIR, path)
            if posixpath.basename(path.rstrip("/")) in (".", ".."):
                raise os_error(errno.EINVAL, path)
            if process.files.exists(path) or "f" not in options:
                process.files.remove(path)


def _copy_or_move(process: Process, options: Options, operands: list[str]) -> None:
    *sources, destination = required(operands, 2)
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
    "cat": (filters.cat, "n"),
    "cd": (_cd, ""),
    "cp": (_copy_or_move, "frR"),
    "echo": (_echo, None),
    "false": (_exit, None),
    "grep": (filters.grep, "EFRchilnqrvw"),
    "head": (filters.head_or_tail, "n:"),
    "ls": (_ls, "1Aad"),
    "mkdir": (_mkdir, "p"),
    "mv": (_copy_or_move, "f"),
    "pwd": (_pwd, ""),
    "rm": (_rm, "frR"),
    "sed": (filters.sed, "n"),
    "sort": (filters.sort, "nru"),
    "tail": (filters.head_or_tail, "n:"),
    "touch": (_touch, ""),
    "true": (_exit, None),
    "wc": (filters.wc, "clw"),
}
