"""Reading a Dockerfile and its build context, less what must stay hidden from the agent."""

import dataclasses
import json
import posixpath
import re
import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path

from skillgate_jax.errors import UserError
from skillgate_jax.skills.files import read_text
from skillgate_jax.tasks.environment import Environment
from skillgate_jax.tasks.sandboxes.files import FOLDER, Entry, Files, tree

_MAX_BYTES = 1_000_000
_HERE_DOCUMENT = re.compile(r"""(?:^|\s)\d*<<-?(["']?)([A-Za-z_]\w*)\1""")
_QUOTED = re.compile(r"""(?<!<<)(?<!<<-)(?<!\w)(?:"(?:\\.|[^"\\])*"|'[^']*')""")
_VARIABLE = re.compile(r"\\.|'[^']*'|\$(\w+)|\$\{(\w+)(?::?([-+])([^}]*))?\}")


@dataclasses.dataclass(frozen=True)
class Step:
    """One instruction. `body` is its here-documents, with the lines that end them."""

    line: int
    keyword: str
    text: str
    body: str = ""

    @property
    def flags(self) -> dict[str, str]:
        return dict(re.findall(r"--([\w-]+)=?(\S*)", self._flag_text))

    @property
    def _flag_text(self) -> str:
        return re.split(r"(?:^|\s)(?!--|\s)", self.text, maxsplit=1)[0]

    def words(self, variables: Mapping[str, str]) -> list[str]:
        """The arguments after the flags, in JSON or shell form, with variables filled in."""
        text = self.text.removeprefix(self._flag_text).strip()
        try:
            listed = json.loads(text) if text.startswith("[") else None
        except ValueError, RecursionError:
            listed = None
        if listed:
            return [expand(str(word), variables) for word in listed]
        # Values go in after the split, so that their spaces and quotes stay as they are.
        values: list[str] = []

        def hold(match: re.Match[str]) -> str:
            if match[0][0] != "$":
                return match[0]
            values.append(expand(match[0], variables))
            return "\0"

        words = shlex.split(_VARIABLE.sub(hold, text))
        return [re.sub("\0", lambda _: values.pop(0), word) for word in words]

    def with_words(self, words: list[str]) -> Step:
        return dataclasses.replace(self, text=f"{self._flag_text} {json.dumps(words)}".strip())


def expand(text: str, variables: Mapping[str, str]) -> str:
    """Fills in `$NAME`, `${NAME}`, `${NAME:-default}` and `${NAME:+other}`."""

    def fill(match: re.Match[str]) -> str:
        if match[0][0] != "$":
            return match[0]
        value, other = variables.get(match[1] or match[2], ""), expand(match[4] or "", variables)
        return (other if value else "") if match[3] == "+" else value or other

    return _VARIABLE.sub(fill, text)


def parse(text: str) -> list[Step]:
    lines = iter(enumerate(text.split("\n"), 1))
    steps, joined, first = [], "", 0
    for number, line in lines:
        if not line.strip() or line.lstrip().startswith("#"):
            continue
        first = first if joined else number
        joined += line.rstrip().removesuffix("\\")
        if not line.rstrip().endswith("\\"):
            steps.append(_step(first, joined, lines))
            joined = ""
    return [*steps, _step(first, joined, lines)] if joined.strip() else steps


def _step(number: int, joined: str, lines: Iterator[tuple[int, str]]) -> Step:
    keyword, text = [*joined.strip().split(maxsplit=1), ""][:2]
    body = ""
    if keyword.upper() in ("RUN", "COPY", "ADD"):
        for _, end in _HERE_DOCUMENT.findall(_QUOTED.sub("", text)):
            for _, line in lines:
                body += f"\n{line}"
                if line.lstrip("\t") == end:
                    break
    return Step(number, keyword.upper(), text, body)


@dataclasses.dataclass(frozen=True)
class Context:
    """A Dockerfile's steps, and the files that they may copy, by relative path."""

    dockerfile: Path
    steps: list[Step]
    files: Files

    def words(self, step: Step, variables: Mapping[str, str]) -> list[str]:
        try:
            words = step.words(variables)
        except ValueError as error:
            raise self.error(step, f"{error}. Balance its quotes.") from None
        if sum(map(len, words)) > _MAX_BYTES:  # `ENV A=$A$A` doubles it at every line.
            raise self.error(step, f"it expands to over {_MAX_BYTES:,} characters. Shorten it.")
        return words

    def error(self, step: Step, message: str) -> UserError:
        return UserError(f"{self.dockerfile}, line {step.line}: {message}")

    def for_engine(self) -> Files:
        """The context to build, with the Dockerfile as it is after hiding."""
        text = "".join(f"{step.keyword} {step.text}{step.body}\n" for step in self.steps)
        files = {name: entry for name, entry in self.files.items() if name != ".dockerignore"}
        return files | {"Dockerfile": Entry(text.encode())}


def load_context(environment: Environment) -> Context | None:
    """The environment's context, if it has a Dockerfile.

    A hidden folder is there but empty, so that steps which copy it still work. Sources that name
    something inside it are taken out of their steps.
    """
    if environment.context is None or not (environment.context / "Dockerfile").exists():
        return None
    folder = environment.context.resolve()
    hidden = [(folder / path).resolve() for path in environment.hidden]
    files = tree(folder, "", lambda path: any(path.is_relative_to(each) for each in hidden))
    files = _without_ignored(files, folder / ".dockerignore")
    names = [relative(path) for path in environment.hidden]
    files |= {name: FOLDER for name in names if (folder / name).is_dir()}
    context = Context(folder / "Dockerfile", [], files)
    for step in parse(read_text(context.dockerfile, _MAX_BYTES)):
        context.steps.extend(_without_hidden(step, context, names))
    return context


def relative(source: str) -> str:
    """A source as a key of `Context.files`. As for an engine, `..` cannot leave the context."""
    return posixpath.normpath(f"/{source}").lstrip("/")


def _without_hidden(step: Step, context: Context, hidden: list[str]) -> list[Step]:
    if step.keyword not in ("COPY", "ADD") or step.body or "from" in step.flags:
        return [step]
    words = context.words(step, _Unexpanded())
    kept = [
        source
        for source in words[:-1]
        if relative(source) in context.files
        or not any(f"{relative(source)}/".startswith(f"{name}/") for name in hidden)
    ]
    if len(kept) == len(words[:-1]):
        return [step]
    return [step.with_words([*kept, words[-1]])] if kept else []


class _Unexpanded(dict[str, str]):
    """Variables that stand for themselves."""

    def get(self, name: str, default: object = None) -> str:
        return f"${{{name}}}"


def glob_pattern(pattern: str) -> re.Pattern[str]:
    """Docker's wildcards: `*` and `?` stay within a folder, and `**` spans any number."""
    wild = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}
    parts = re.findall(r"\*\*/?|\[\^?[\w.-]+\]|.", pattern)
    return re.compile("".join(wild.get(x) or (x if len(x) > 1 else re.escape(x)) for x in parts))


def _without_ignored(files: Files, dockerignore: Path) -> Files:
    if not dockerignore.exists():
        return files
    lines = [line.strip() for line in read_text(dockerignore, _MAX_BYTES).splitlines()]
    rules = [
        (line[0] == "!", re.compile(glob_pattern(relative(line.lstrip("!"))).pattern + "(/.*)?"))
        for line in reversed(lines)
        if line and line[0] != "#"
    ]
    kept = {x for x in files if next((keep for keep, rule in rules if rule.fullmatch(x)), True)}
    kept |= {"", *(parent.as_posix() for name in kept for parent in Path(name).parents)}
    return {name: entry for name, entry in files.items() if name in kept}
