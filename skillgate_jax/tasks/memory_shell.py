"""A small shell over in-memory files: lists, pipes, redirects, here-documents and globs.

It refuses what it cannot do faithfully, such as variables and loops, before it runs anything.
"""

import dataclasses
import io
import re

from skillgate_jax.tasks.allowance import Allowance, OverspentError
from skillgate_jax.tasks.memory_files import MAX_FILE_CHARS, MemoryFiles
from skillgate_jax.tasks.memory_process import Process
from skillgate_jax.tasks.memory_programs import run_program
from skillgate_jax.tasks.shell_syntax import Redirect, Step, Word, parse_script, parsed_length
from skillgate_jax.tasks.workspace import CommandResult

_MAX_STEPS = 256
_MAX_WORK = 32_000_000  # A few seconds at most, during which every other episode waits.
_NULL = "/dev/null"
_INPUTS = {"<", "<<", "<<<"}
_OUTPUTS = {">", ">>", "&>", "&>>"}


def run_shell(command: str, files: MemoryFiles) -> CommandResult:
    """Runs a command line. Output past the size of the largest file is cut."""
    if parsed_length(command) < len(command):
        return CommandResult(2, "sh: command too long\n")
    steps, valid = parse_script(Word.literal(command))
    if not valid:
        return CommandResult(2, "sh: syntax error\n")
    if len(steps) > _MAX_STEPS:
        return CommandResult(2, "sh: command too long\n")
    if feature := next(filter(None, map(_unsupported, steps)), None):
        return CommandResult(2, f"sh: {feature} is not supported\n")
    terminal, status, files.allowance = _Stream(), 0, Allowance(_MAX_WORK)
    try:
        for pipeline in _pipelines(steps):
            if pipeline[0].joiner != ("&&" if status else "||"):
                status = _run_pipeline(pipeline, files, terminal)
    except OverspentError:
        terminal.write("sh: stopped: too much work for one command\n")
        status = 2
    cut = "\nsh: output cut\n" if len(terminal.text) > MAX_FILE_CHARS else ""
    return CommandResult(status, terminal.text[:MAX_FILE_CHARS] + cut)


def _unsupported(step: Step) -> str | None:
    if step.kind != "command" or step.inner:
        return (step.inner[0] if step.kind == "command" else step).kind.replace("_", " ")
    if step.joiner in ("&", "|&"):
        return step.joiner
    for descriptor, operator, target in step.redirects:
        known = operator in _INPUTS | _OUTPUTS or (operator == ">&" and target.text in ("1", "2"))
        if not known or descriptor not in (("", "0") if operator in _INPUTS else ("", "1", "2")):
            return descriptor + operator
    for word in [*step.words, *(redirect.target for redirect in step.redirects)]:
        if re.search(r"\$[\w{(?$@*#!]|`", word.visible('"')) or "$\0" in word.visible():
            return "$ expansion"
        if re.search(r"\{(?=[^{}]*+\})[^{}]*?(,|\.\.)", word.visible()):
            return "brace expansion"
    return None


@dataclasses.dataclass
class _Stream:
    """The terminal, a pipe, or text on its way to the file at `path`."""

    path: str | None = None
    buffer: io.StringIO = dataclasses.field(default_factory=io.StringIO)

    @property
    def text(self) -> str:
        return self.buffer.getvalue()

    def write(self, text: str) -> None:
        # One character too many is kept, which tells that the limit was passed.
        self.buffer.write(text[: MAX_FILE_CHARS + 1 - self.buffer.tell()])


def _pipelines(steps: list[Step]) -> list[list[Step]]:
    pipelines: list[list[Step]] = []
    for step in steps:
        if step.joiner != "|" or not pipelines:
            pipelines.append([])
        pipelines[-1].append(step)
    return pipelines


def _run_pipeline(steps: list[Step], files: MemoryFiles, terminal: _Stream) -> int:
    stdin, status, cwd = "", 0, files.cwd
    for step in steps:
        stdout = terminal if step is steps[-1] else _Stream()
        try:
            status = _run_command(step, files, stdin, {"1": stdout, "2": terminal})
        except OSError as error:
            terminal.write(f"sh: {error.filename}: {error.strerror}\n")
            status = 1
        stdin = "" if stdout is terminal else stdout.text
        if len(steps) > 1:  # Each part of a pipeline has a directory of its own.
            files.cwd = cwd
        if len(stdin) > MAX_FILE_CHARS:
            terminal.write("sh: too much data for a pipe\n")
            return 1
    return status


def _run_command(step: Step, files: MemoryFiles, stdin: str, streams: dict[str, _Stream]) -> int:
    arguments = [each for word in step.words for each in _expand(word, files)]
    for redirect in step.redirects:
        if redirect.operator in _INPUTS:
            stdin = _input(redirect, files)
        else:
            streams = streams | _output(redirect, files, streams)
    status = 0
    if arguments:
        process = Process(arguments[0], files, stdin, streams["1"].write, streams["2"].write)
        status = run_program(process, arguments[1:])
    for stream in streams.values():
        if stream.path and stream.text:
            files.write(stream.path, files.read(stream.path) + stream.text)
            stream.buffer = io.StringIO()  # Both descriptors may share the stream.
    return status


def _expand(word: Word, files: MemoryFiles) -> list[str]:
    if re.match(r"~(/|$)", word.visible()):
        word = Word.literal(files.home) + word[1:]
    return (files.glob(word.pattern) if word.is_glob else []) or [word.text]


def _input(redirect: Redirect, files: MemoryFiles) -> str:
    if redirect.operator == "<":
        path = _expand(redirect.target, files)[0]
        return "" if path == _NULL else files.read(path)
    return redirect.target.text + ("\n" if redirect.operator == "<<<" else "")


def _output(
    redirect: Redirect, files: MemoryFiles, streams: dict[str, _Stream]
) -> dict[str, _Stream]:
    """The descriptors that a redirect changes. Its file is created or emptied at once."""
    descriptor, operator, target = redirect
    path = _expand(target, files)[0]
    if operator == ">&":
        stream = streams[path]
    elif path == _NULL:
        stream = _Stream()
    else:
        if not (operator.endswith(">>") and files.is_file(path)):
            files.write(path, "")
        stream = _Stream(files.absolute(path))
    return dict.fromkeys("12" if operator.startswith("&") else descriptor or "1", stream)
