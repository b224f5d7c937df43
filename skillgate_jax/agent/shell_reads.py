"""Which files a shell command shows, worked out from its text without running it."""

import collections
import contextlib
import dataclasses
import itertools
import posixpath
import re
from collections.abc import Iterator
from typing import NamedTuple

from skillgate_jax.tasks.allowance import Allowance, OverspentError
from skillgate_jax.tasks.shell_syntax import Step, Word, parse_script

# Programs that print their operands, each with its short options that take a value.
_PRINTERS = {
    **dict.fromkeys(["cat", "tac", "nl", "less", "more", "bat", "strings", "od", "xxd"], ""),
    **dict.fromkeys(["sort", "uniq", "cut", "paste", "fold", "rev", "diff"], ""),
    **dict.fromkeys(["head", "tail"], "nc"),
    **dict.fromkeys(["grep", "egrep", "fgrep"], "efmABC"),
    "rg": "efgtmABC",
    "sed": "ef",
    "awk": "fFv",
}
_SEARCHERS = {"grep", "egrep", "fgrep", "rg"}
_TAKE_A_SCRIPT = _SEARCHERS | {"sed", "awk"}
_WRAPPERS = {"sudo", "env", "time", "timeout", "nice", "nohup", "command", "exec"}
_WRAPPER_OPTION = re.compile(r"-(?!v$).*|\w+=.*|[\d.]+[smh]?")
_SHELLS = {"sh", "bash", "zsh", "dash"}
_INTERPRETER = re.compile(r"python[\d.]*|node|perl|ruby")
_CODE_OPTION = re.compile(r"-[a-zA-Z]*[ceE]|-p|--eval")
_PATH_IN_CODE = re.compile(r"""[^\s'"`(),;<>=]+""")
_WRITE_AFTER_PATH = re.compile(r"""['"]\s*(,\s*(mode\s*=\s*)?['"][wax]b?['"]|\)\.write_)""")
_VARIABLE = re.compile(r"\$(?:(\w+)|\{(\w+)\})")
_SUBSHELLS = {"subshell", "command_substitution", "process_substitution"}
MAX_PATH = 4096
_MAX_EXPANSIONS = 64
_MAX_NESTED_SHELLS = 4
# Variables and loops let a short command stand for a vast one. A loop of 64 rounds fits in this.
_WORK_PER_CHAR, _LEAST_WORK, _MOST_WORK = 256, 50_000, 4_000_000
_OPENING_WORK, _PARSING_WORK = 4, 16  # For each character; copying one is 1.

Path = tuple[Word, ...]
"""The segments of an absolute path."""


class Opened(NamedTuple):
    """A file that is shown, or a folder if `recursive`, with the word that asked for it."""

    path: Path
    word: Word
    recursive: bool = False


def resolve(directory: Path, word: Word) -> Path:
    """Joins and normalises paths, as `posixpath` would if it kept positions."""
    segments = [] if word.text.startswith(("/", "~", "$")) else list(directory)
    for match in re.finditer(r"[^/]+", word.text):
        if match[0] == "..":
            del segments[-1:]
        elif match[0] != ".":
            segments.append(word[match.start() : match.end()])
    return tuple(segments)


def opened_by(command: Word, directory: Path) -> tuple[list[Opened], Path]:
    """What a command shows, in order, and the directory it ends in, if all of it succeeds.

    It is followed only as far as an amount of work in proportion to its length allows.
    """
    work = min(_LEAST_WORK + _WORK_PER_CHAR * len(command.chars), _MOST_WORK)
    shell, opened = _Shell(Allowance(work), directory), []
    with contextlib.suppress(OverspentError):
        for file in shell.walk(parse_script(command).steps):
            shell.allowance.spend(_OPENING_WORK * (_length(file.path) + len(file.word.chars)))
            opened.append(file)
    return opened, shell.directory


@dataclasses.dataclass
class _Shell:
    """The part of a shell's state that decides what a path means."""

    allowance: Allowance
    directory: Path
    previous: Path = ()
    variables: collections.ChainMap[str, list[Word]] = dataclasses.field(
        default_factory=collections.ChainMap
    )
    nesting: int = 0

    def fork(self) -> _Shell:
        return dataclasses.replace(
            self, variables=self.variables.new_child(), nesting=self.nesting + 1
        )

    def walk(self, steps: list[Step]) -> Iterator[Opened]:
        piped: list[Word] = []
        for step in steps:
            words = [each for word in step.words for each in self.expand(word)]
            if step.kind in ("variable_assignment", "for_statement") and words:
                self.variables[words[0].text] = words[1:]
            yield from (self.fork() if step.kind in _SUBSHELLS else self).walk(step.inner)
            for redirect in step.redirects:
                if redirect.operator == "<":
                    yield from self.open(self.expand(redirect.target))
            if step.kind == "command" and (words := _unwrap(words)):
                piped = piped if step.joiner == "|" else []
                yield from self.run(words, step, piped)
                piped = piped or words

    def expand(self, word: Word) -> list[Word]:
        """Fills in the variables that this command line set. A loop's has several values."""
        words, end = [Word()], 0
        for match in _VARIABLE.finditer(word.visible('"')):
            if values := self.variables.get(match[1] or match[2]):
                between, end = word[end : match.start()], match.end()
                choices = itertools.islice(itertools.product(words, values), _MAX_EXPANSIONS)
                words = [(head + between + value)[:MAX_PATH] for head, value in choices]
                self.allowance.spend(sum(1 + len(each.chars) for each in words))
        if not end:
            return [word]
        self.allowance.spend(len(words) * (len(word.chars) - end))
        return [head + word[end:] for head in words]

    def open(self, words: list[Word], recursive: bool = False) -> Iterator[Opened]:
        return (Opened(resolve(self.directory, word), word, recursive) for word in words)

    def run(self, words: list[Word], step: Step, piped: list[Word]) -> Iterator[Opened]:
        program, arguments = _program(words), words[1:]
        if program in ("cd", "pushd", "popd"):
            self.change_directory(program, arguments)
        elif program in _PRINTERS:
            yield from self.print_files(program, words, has_input=bool(piped))
        elif program == "find" and _prints(arguments):
            yield from self.open(_find_roots(words), recursive=True)
        elif program == "xargs" and _prints(arguments) and piped:
            self.allowance.spend(sum(1 + len(word.chars) for word in piped))
            if _program(piped) == "find":
                yield from self.open(_find_roots(piped), recursive=True)
            elif _program(piped) in ("ls", "echo"):
                yield from self.open(_split_options(piped[1:], "")[1])
        elif program in _SHELLS and self.nesting < _MAX_NESTED_SHELLS:
            code = _inline_code(arguments, step)
            self.allowance.spend(_PARSING_WORK * len(code.chars))
            yield from self.fork().walk(parse_script(code).steps)
        elif _INTERPRETER.fullmatch(program):
            yield from self.open(_paths_in_code(_inline_code(arguments, step)))

    def change_directory(self, program: str, arguments: list[Word]) -> None:
        target = next(iter(_split_options(arguments, "")[1]), Word.literal("~"))
        back = program == "popd" or target.text == "-"
        directory = self.previous if back else resolve(self.directory, target)
        self.allowance.spend(len(directory))
        if _length(directory) <= MAX_PATH:
            self.directory, self.previous = directory, self.directory

    def print_files(self, program: str, words: list[Word], has_input: bool) -> Iterator[Opened]:
        options, files = _split_options(words[1:], _PRINTERS[program])
        if program == "sed" and options & {"i", "in-place"}:
            return
        if program in _TAKE_A_SCRIPT and not options & {"e", "f", "regexp", "expression", "file"}:
            files = files[1:]
        recursive = program == "rg" or (
            program in _SEARCHERS and bool(options & {"r", "R", "recursive"})
        )
        if recursive and not files and not has_input:
            yield Opened(self.directory, words[0], recursive=True)
        yield from self.open(files, recursive)


def _program(words: list[Word]) -> str:
    return posixpath.basename(words[0].text)


def _length(path: Path) -> int:
    return sum(1 + len(segment.chars) for segment in path)


def _unwrap(words: list[Word]) -> list[Word]:
    """Drops `sudo`, `timeout 5` and the like."""

    def wraps(word: Word) -> bool:
        return _program([word]) in _WRAPPERS or bool(_WRAPPER_OPTION.fullmatch(word.text))

    wrapped = words and _program(words) in _WRAPPERS
    return list(itertools.dropwhile(wraps, words)) if wrapped else words


def _split_options(arguments: list[Word], with_value: str) -> tuple[set[str], list[Word]]:
    """Option names and operands. Unlike `getopt`, it needs no list of every option."""
    options, operands, remaining = set(), [], iter(arguments)
    for word in remaining:
        text = word.text
        if text == "--":
            operands += list(remaining)
        elif text.startswith("--"):
            options.add(text[2:].partition("=")[0])
        elif text.startswith("-") and text != "-":
            end = next((i for i, letter in enumerate(text) if letter in with_value), len(text))
            options.update(text[1 : end + 1])
            if end == len(text) - 1:
                next(remaining, None)
        else:
            operands.append(word)
    return options, operands


def _prints(arguments: list[Word]) -> bool:
    return any(word.text in _PRINTERS for word in arguments)


def _find_roots(words: list[Word]) -> list[Word]:
    return list(itertools.takewhile(lambda word: not word.text.startswith("-"), words[1:]))


def _inline_code(arguments: list[Word], step: Step) -> Word:
    """The code after `-c` or `-e`, or on standard input. Running a script file gives none."""
    for option, following in itertools.pairwise([*arguments, Word()]):
        if _CODE_OPTION.fullmatch(option.text):
            return following
        if option.text == "-":
            break
        if not option.text.startswith("-"):
            return Word()
    return next((r.target for r in step.redirects if r.operator.startswith("<<")), Word())


def _paths_in_code(code: Word) -> list[Word]:
    """Paths of skill bodies. Code that names a skill's other files mostly imports or runs them."""
    text = code.text
    return [
        # Code that holds a wildcard passes it to a glob function, so no quote protects it.
        Word(tuple(char._replace(quote="") for char in code.chars[match.start() : match.end()]))
        for match in _PATH_IN_CODE.finditer(text)
        if match[0].endswith(("SKILL.md", "README.md"))
        and not _WRITE_AFTER_PATH.match(text, match.end())
    ]
