"""Read attribution: which skills a turn opens, and which characters made each choice.

One implementation serves training, evaluation and audits. The rules are in docs/method.md.
"""

import bisect
import dataclasses
import fnmatch
import re
import shlex
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from skillgate_jax.agent.calls import ToolCall, parse_calls
from skillgate_jax.agent.shell_reads import MAX_PATH, Opened, Path, opened_by, resolve
from skillgate_jax.agent.trajectory import Span
from skillgate_jax.skills.skill import Library
from skillgate_jax.tasks.shell_syntax import MAX_SCRIPT_CHARS, Word

_READ_TOOLS = {"read", "read_file", "view_file"}
_SHELL_TOOLS = {"exec", "bash", "shell", "exec_command", "shell_command", "run_shell_command"}
_SKILL_TOOLS = {"skill", "activate_skill"}
_BODIES = ("SKILL.md", "README.md")
_AGENT_FOLDERS = {".claude", ".agents", ".codex", ".gemini", ".openclaw", ".opencode"}
_BRACES = re.compile(r"\{([^{},]*+,[^{}]*+)\}")
_MAX_NAME = 255  # Of a file or folder. Longer patterns would also take `fnmatch` quadratic time.


@dataclasses.dataclass(frozen=True)
class Read:
    """One read action. Spans count characters of the turn's text.

    Attributes:
        skill: The directory name, or the name as written if the library has no such skill.
            None for a wildcard or recursive read.
        call_span: The whole call, tags included.
        name_span: The name or pattern. If an earlier call changed into the skill's directory,
            the relative path stands in for it. In a parsed call, name spans do not overlap.
        patterns: What a wildcard or recursive read matches, for `fnmatch`.
        resolved: False if there is a library and it has no such skill.
        needs_success: True for a `Skill` tool: drop the read if the call returned an error.
            A read by path counts even if it fails.
    """

    skill: str | None
    call_span: Span
    name_span: Span
    patterns: tuple[str, ...] = ()
    resolved: bool = True
    needs_success: bool = False


@dataclasses.dataclass(frozen=True)
class ReadContext:
    """What came before a call.

    Attributes:
        library: Resolves nested folders, `plugin:name` and front-matter names.
        cwd: The shell's directory.
        opened: Skills read so far. Opening their other files is execution.
    """

    library: Library | None = None
    cwd: str = "/"
    opened: frozenset[str] = frozenset()


def find_reads(turn_text: str, context: ReadContext | None = None) -> list[Read]:
    """The reads of an assistant's turn in order, taking every well-formed call as executed."""
    context, reads = context or ReadContext(), []
    for call in parse_calls(turn_text):
        found, context = follow_call(call, context)
        reads += found
    return reads


def exposed_skills(read: Read, names: Iterable[str]) -> list[str]:
    """Those of `names` that a read shows, in their own order. A wildcard can show several."""
    return [
        name
        for name in names
        if name == read.skill or any(fnmatch.fnmatchcase(name, each) for each in read.patterns)
    ]


class _Target(NamedTuple):
    """The part of a path that picks skills, and whether the file is their body."""

    name: Word
    is_body: bool


def follow_call(call: ToolCall, context: ReadContext) -> tuple[list[Read], ReadContext]:
    """A call's reads, and the context after it."""
    if call.error is not None:
        return [], context
    if call.tool in _SKILL_TOOLS:
        reads = _skill_tool_reads(call, context.library)
        return reads, _after(reads, context)
    key, files, cwd = _opened_files(call, context.cwd)
    reads, claimed = [], list[Span]()
    for file in files:
        target = _target(file, context.library)
        if target and (target.is_body or target.name.text not in context.opened):
            spans = _spans(call, key, [target.name, file.word])
            # Without offsets every span is the whole call, and the reads have to share it.
            free = (span for span in spans if not call.offsets.get(key) or _claim(span, claimed))
            if span := next(free, None):
                reads.append(_path_read(target.name, call.span, span, context.library))
                context = _after(reads[-1:], context)
    return reads, dataclasses.replace(context, cwd=cwd)


def _after(reads: list[Read], context: ReadContext) -> ReadContext:
    shown: set[str] = set()
    for read in reads:
        shown.update([read.skill] if read.skill else exposed_skills(read, context.library or ()))
    if shown <= context.opened:
        return context
    return dataclasses.replace(context, opened=context.opened | shown)


def _argument(call: ToolCall, *keys: str) -> tuple[str, str]:
    """The first of `keys` that holds text, and that text. Both are empty if none does."""
    for key in keys:
        value = call.arguments.get(key)
        if isinstance(value, list) and all(isinstance(part, str) for part in value):
            value = shlex.join(value) if call.tool in _SHELL_TOOLS else None
        if isinstance(value, str) and value:
            return key, value[:MAX_SCRIPT_CHARS]
    return "", ""


def _skill_tool_reads(call: ToolCall, library: Library | None) -> list[Read]:
    # Claude Code's `Skill` refuses the `name` argument that the other agents' tools take.
    key, written = _argument(call, *(["skill"] if call.name == "Skill" else ["skill", "name"]))
    if not (name := written.strip().removeprefix("/")):
        return []
    skill = _look_up(name, library) if library is not None else name
    start = written.index(name)
    span = call.locate(key, (start, start + len(name)))
    return [Read(skill or name, call.span, span, resolved=bool(skill), needs_success=True)]


def _look_up(name: str, library: Library) -> str | None:
    """The directory that a name means. A front-matter name must be unique to count."""
    for candidate in name, re.split("[:/]", name)[-1]:
        if candidate in library:
            return candidate
        matches = [directory for directory, skill in library.items() if skill.name == candidate]
        if len(matches) == 1:
            return matches[0]
    return None


def _opened_files(call: ToolCall, cwd: str) -> tuple[str, list[Opened], str]:
    """The argument that names files, those files, and the shell's directory afterwards."""
    directory = resolve((), Word.literal(cwd[:MAX_PATH]))
    if call.tool in _READ_TOOLS:
        key, text = _argument(call, "path", "file_path", "filePath", "absolute_path")
        word = Word.literal(text, located=True)
        return key, [Opened(resolve(directory, word), word)] if key else [], cwd
    if call.tool not in _SHELL_TOOLS:
        return "", [], cwd
    key, command = _argument(call, "command", "cmd")
    _, workdir = _argument(call, "workdir", "dir_path")
    start = resolve(directory, Word.literal(workdir))
    files, end = opened_by(Word.literal(command, located=True), start)
    return key, files, cwd if workdir else "/" + "/".join(segment.text for segment in end)


def _target(file: Opened, library: Library | None) -> _Target | None:
    """What a path means for skills, if anything."""
    below = _below_skills_root(file.path, at_least=0 if file.recursive else 2)
    if file.recursive and not below:
        holds_root = not file.path or file.path[-1].text in _AGENT_FOLDERS
        everything = _Target(Word.literal("*", quote=""), is_body=True)
        return everything if holds_root or below is not None else None
    if not below:
        return None
    if file.recursive and (len(below) == 1 or below[-1].text in (library or ())):
        return _Target(below[-1], is_body=True)
    *folders, leaf = below
    known = [folder for folder in folders if folder.text in (library or ())]
    if leaf.text == "SKILL.md":  # Only a skill's own folder holds one, however deep that lies.
        return _Target(folders[-1], is_body=True)
    name = (known or folders)[0]
    is_body = name is folders[-1] and any(_names(leaf, body) for body in _BODIES)
    return _Target(name, is_body)


def _below_skills_root(path: Path, at_least: int) -> Path | None:
    """The segments after the last `skills` that has enough of them."""
    for i in reversed(range(len(path) - at_least)):
        if path[i].text == "skills" or (i == 0 and _names(path[i], "skills")):
            return path[i + 1 :]
    return None


def _names(segment: Word, name: str) -> bool:
    """Whether a path's segment is that name, or a pattern for it."""
    if segment.is_glob and len(segment.chars) <= _MAX_NAME:
        return fnmatch.fnmatchcase(name, segment.pattern)
    return segment.text == name


def _spans(call: ToolCall, key: str, words: list[Word]) -> Iterator[Span]:
    """Where each word lies in the turn, if it was written there."""
    for word in words:
        if places := [char.span for char in word.chars if char.span]:
            yield call.locate(key, (min(places)[0], max(places)[1]))


def _claim(span: Span, claimed: list[Span]) -> bool:
    """Adds a span to a sorted list, unless it overlaps one that is there."""
    place = bisect.bisect(claimed, span)
    neighbours = claimed[max(place - 1, 0) : place + 1]
    if free := all(span[1] <= start or end <= span[0] for start, end in neighbours):
        claimed.insert(place, span)
    return free


def _path_read(name: Word, call_span: Span, name_span: Span, library: Library | None) -> Read:
    if patterns := _patterns(name):
        return Read(None, call_span, name_span, patterns)
    return Read(name.text, call_span, name_span, resolved=library is None or name.text in library)


def _patterns(name: Word) -> tuple[str, ...]:
    """What a name that the shell would expand stands for; nothing for a plain name."""
    if re.search("[$`]", name.visible('"')):  # Only running the command would tell.
        return ("*",)
    patterns = [name.pattern] if name.is_glob else []
    if braces := _BRACES.search(name.visible()):
        head, tail = name[: braces.start()].pattern, _BRACES.sub("*", name[braces.end() :].pattern)
        if len(head + tail) > _MAX_NAME:
            return ("*",)
        patterns = [head + each + tail for each in name[slice(*braces.span(1))].pattern.split(",")]
    return tuple(each if len(each) <= _MAX_NAME else "*" for each in dict.fromkeys(patterns))
