"""Shell command lines as flat lists of steps, whose characters remember where they were written.

tree-sitter does the parsing. The in-memory shell runs the result, and read attribution inspects it.
"""

import dataclasses
import functools
import glob
import itertools
import re
import time
from collections.abc import Iterable, Iterator
from typing import NamedTuple, Self

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

MAX_SCRIPT_CHARS = 100_000
# To recover from a syntax error, the parser can take quadratic time. It is stopped between chunks,
# except after the last, where an unfinished pipeline is what takes long.
_CHUNK_BYTES, _PARSE_SECONDS, _MAX_PIPES = 4096, 1.0, 2048

_BASH = Language(tree_sitter_bash.language())
_MAX_DEPTH = 32
_JOINERS = {";", "&", "&&", "||", "|", "|&"}
_SEQUENCES = {"program", "list", "pipeline", "redirected_statement", "do_group", "ERROR"}
_REDIRECTS = {"file_redirect", "heredoc_redirect", "herestring_redirect"}
_ONE_LINE = {"command", "file_redirect"}
_SUBSTITUTIONS = {"command_substitution", "process_substitution"}


class Char(NamedTuple):
    """A character, the quote that protects it ("", '"' or "'"), and its place in the source."""

    value: str
    quote: str
    span: tuple[int, int] | None


@dataclasses.dataclass(frozen=True)
class Word:
    """Text with its quotes removed."""

    chars: tuple[Char, ...] = ()

    @classmethod
    def literal(cls, text: str, *, located: bool = False, quote: str = "'") -> Self:
        """Text that the shell has not seen. If `located`, spans count from its start."""
        return cls(
            tuple(Char(c, quote, (i, i + 1) if located else None) for i, c in enumerate(text))
        )

    def __getitem__(self, part: slice) -> Word:
        return Word(self.chars[part])

    def __add__(self, other: Word) -> Word:
        return Word(self.chars + other.chars)

    @functools.cached_property
    def text(self) -> str:
        return "".join(char.value for char in self.chars)

    @property
    def pattern(self) -> str:
        """The word for `fnmatch`, in which quoted wildcards match only themselves."""
        return "".join(glob.escape(char.value) if char.quote else char.value for char in self.chars)

    @property
    def is_glob(self) -> bool:
        return any(char.value in "*?[" and not char.quote for char in self.chars)

    def visible(self, *quotes: str) -> str:
        """The text with NUL for each quoted character, except those inside `quotes`."""
        return "".join(c.value if not c.quote or c.quote in quotes else "\0" for c in self.chars)


class Redirect(NamedTuple):
    """`2> log` is ("2", ">", log). A here-document's target is its text."""

    descriptor: str
    operator: str
    target: Word


@dataclasses.dataclass
class Step:
    """A simple command, or a construct that holds more steps.

    Attributes:
        joiner: The operator before it: `;`, `&`, `&&`, `||`, `|` or `|&`.
        kind: "command", or tree-sitter's name for the construct.
        words: A command's name and arguments, or a loop's or assignment's variable and values.
        redirects: In the order written.
        inner: The body of a construct, or the substitutions in a command.
    """

    joiner: str
    kind: str
    words: list[Word] = dataclasses.field(default_factory=list)
    redirects: list[Redirect] = dataclasses.field(default_factory=list)
    inner: list[Step] = dataclasses.field(default_factory=list)


class Script(NamedTuple):
    """A parsed command line. If it is not `valid`, the steps are those that could be made out."""

    steps: list[Step]
    valid: bool


def parse_script(source: Word) -> Script:
    """Parses shell code up to its `parsed_length`. Constructs nested too deep are left empty."""
    # One byte for each character makes tree-sitter's offsets those of the text.
    code = re.sub(r"[^\x01-\x7f]", "_", source.text[: parsed_length(source.text)]).encode()
    root, valid = _parse(code)
    if (separated := _separate_lines(root, code)) != code:
        root, valid = _parse(separated)
    return Script(_steps([root], source, depth=0), valid)


def parsed_length(text: str) -> int:
    """How much of a script lies within the limits."""
    return len("|".join(text[:MAX_SCRIPT_CHARS].split("|")[: _MAX_PIPES + 1]))


def _parse(code: bytes) -> tuple[Node, bool]:
    """The tree, and whether it is whole and free of errors."""
    deadline, stopped = time.thread_time() + _PARSE_SECONDS, False

    def read(offset: int, _: object) -> bytes:
        nonlocal stopped
        if _CHUNK_BYTES <= offset < len(code) and time.thread_time() > deadline:
            stopped = True
            return b""
        return code[offset : offset + _CHUNK_BYTES]

    root = Parser(_BASH).parse(read).root_node
    return root, not (stopped or root.has_error)


def _separate_lines(root: Node, code: bytes) -> bytes:
    """Puts `;` where the parser ran a command on into the next line.

    It does so after a pipeline of three or more commands, if a later line has a redirect.
    """
    separated, pending = bytearray(code), [root]
    while pending:
        node = pending.pop()
        pending += node.children
        parts = [child for child in node.children if child.type != "comment"]
        for left, right in itertools.pairwise(parts if node.type in _ONE_LINE else []):
            gap = code[left.end_byte : right.start_byte]
            if re.search(rb"(?<!\\)\n", gap):
                separated[left.end_byte : right.start_byte] = b";".ljust(len(gap))
    return bytes(separated)


def _steps(nodes: list[Node], source: Word, depth: int) -> list[Step]:
    steps: list[Step] = []
    pending, joiner = nodes[::-1] if depth < _MAX_DEPTH else [], ";"
    while pending:
        node = pending.pop()
        if node.type in _SEQUENCES:
            if node.type == "redirected_statement" and not node.child_by_field_name("body"):
                steps.append(Step(joiner, "command"))
            pending += reversed(node.children)
        elif node.type in _REDIRECTS:
            # tree-sitter hangs a trailing redirect on a whole list; it belongs to the last command.
            steps = steps or [Step(joiner, "command")]
            pending += reversed(_add_redirect(steps[-1], node, source, depth))
        elif node.type in _JOINERS:
            joiner = node.type
        elif node.is_named and node.type != "comment":
            steps.append(_step(node, joiner, source, depth))
            joiner = ";"
    return [*steps, Step("&", "command")] if joiner == "&" else steps


def _step(node: Node, joiner: str, source: Word, depth: int) -> Step:
    step = Step(joiner, node.type)
    fields = ["name", "argument"] if node.type == "command" else ["name", "variable", "value"]
    words = [child for field in fields for child in node.children_by_field_name(field)]
    _add_words(step, words, source, depth)
    word_ids = {word.id for word in words}
    others = [child for child in node.children if child.id not in word_ids]
    if node.type == "command":
        for redirect in (child for child in others if child.type in _REDIRECTS):
            _add_redirect(step, redirect, source, depth)
        others = [child for child in others if child.type not in _REDIRECTS]
    step.inner += _steps(others, source, depth + 1)
    return step


def _add_words(step: Step, nodes: list[Node], source: Word, depth: int) -> None:
    step.words += [_unquote(source[node.start_byte : node.end_byte]) for node in nodes]
    step.inner += _steps(list(_substitutions(nodes)), source, depth + 1)


def _add_redirect(step: Step, node: Node, source: Word, depth: int) -> list[Node]:
    """Adds a redirect to a step, and returns the rest of a here-document's first line."""
    parts = node.children
    descriptor = ""
    if parts[0].type == "file_descriptor":
        descriptor, parts = source[parts[0].start_byte : parts[0].end_byte].text, parts[1:]
    if not parts:
        return []
    operator, *operands = parts
    if node.type == "heredoc_redirect":
        step.redirects.append(Redirect(descriptor, operator.type, _here_document(node, source)))
        arguments = node.children_by_field_name("argument")
        _add_words(step, arguments, source, depth)
        taken = {argument.id for argument in arguments}
        return [x for x in operands if not x.type.startswith("heredoc_") and x.id not in taken]
    position = len(step.words)
    _add_words(step, operands, source, depth)  # Words after the target are the command's own.
    target = step.words.pop(position) if operands else Word()
    step.redirects.append(Redirect(descriptor, operator.type, target))
    return []


def _here_document(node: Node, source: Word) -> Word:
    parts = {child.type: child for child in node.children}
    if not {"heredoc_start", "heredoc_body"} <= parts.keys():
        return Word()
    delimiter, body = parts["heredoc_start"], parts["heredoc_body"]
    # The parser skips the blank lines and the indent that a body starts with.
    text = source.text
    start = text.find("\n", len(text[: body.start_byte].rstrip())) + 1
    quote = "'" if re.search(r"['\"\\]", text[delimiter.start_byte : delimiter.end_byte]) else '"'
    return Word(tuple(char._replace(quote=quote) for char in source.chars[start : body.end_byte]))


def _substitutions(nodes: Iterable[Node]) -> Iterator[Node]:
    pending = list(nodes)[::-1]
    while pending:
        node = pending.pop()
        if node.type in _SUBSTITUTIONS:
            yield node
        else:
            pending += reversed(node.children)


def _unquote(written: Word) -> Word:
    """Removes quotes and escapes, as `shlex` would if it kept positions."""
    chars, quote, escaped = [], "", False
    for char, following in zip(written.chars, written.text[1:] + " ", strict=False):
        if escaped:
            escaped = False
            chars += [char._replace(quote="'")] if char.value != "\n" else []
        elif char.value == "\\" and (not quote or (quote == '"' and following in '$`"\\\n')):
            escaped = True
        elif char.value in "'\"" and quote in ("", char.value):
            quote = "" if quote else char.value
        else:
            chars.append(char._replace(quote=quote))
    return Word(tuple(chars))
