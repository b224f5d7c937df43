"""What a Dockerfile comes to without an engine: files, variables and a directory."""

import dataclasses
import posixpath
import re
from collections.abc import Mapping
from pathlib import Path

from skillgate_jax.tasks.environment import Environment
from skillgate_jax.tasks.sandboxes.dockerfile import (
    Context,
    Step,
    glob_pattern,
    load_context,
    relative,
)
from skillgate_jax.tasks.sandboxes.files import FOLDER, Entry, Files

# These say nothing about the files and variables that an agent finds.
_WITHOUT_EFFECT = {"CMD", "EXPOSE", "HEALTHCHECK", "LABEL", "MAINTAINER", "STOPSIGNAL", "VOLUME"}
_ONLY_MKDIR = re.compile(r"mkdir\s+-p(\s+[\w./${}][\w./${}-]*)+")
_ARCHIVE = re.compile(r"\.(tar(\.\w+)?|tgz|tbz2|txz)$")


@dataclasses.dataclass
class Layout:
    """The outcome of one stage. `skipped` lists the steps that could not be honoured."""

    env: dict[str, str]
    files: Files = dataclasses.field(default_factory=dict)
    workdir: str | None = None
    skipped: list[Step] = dataclasses.field(default_factory=list)

    def absolute(self, path: str) -> str:
        return "/" + relative(posixpath.join(self.workdir or "/", path))

    def copy(self) -> Layout:
        return Layout(dict(self.env), dict(self.files), self.workdir, list(self.skipped))


def lay_out(context: Context, base: Layout, read_only: re.Pattern[str]) -> Layout:
    """Applies WORKDIR, COPY, ADD, ENV, ARG and a plain `RUN mkdir -p` on top of `base`.

    Args:
        context: The Dockerfile and its files.
        base: Stands in for any image that a FROM names.
        read_only: Matches the paths at which no file can be put.
    """
    layout, stages, arguments = base.copy(), dict[str, Layout](), dict[str, str]()
    for step in context.steps:
        if step.keyword == "FROM":
            image, *alias = context.words(step, arguments) or [""]
            layout = stages.get(image, base).copy()
            stages |= dict.fromkeys(alias[-1:], layout)
        elif step.keyword == "ARG":
            pairs = (word.partition("=") for word in context.words(step, arguments | layout.env))
            arguments |= {name: value for name, equals, value in pairs if equals}
        else:
            files = _apply(step, context, layout, arguments | layout.env)
            writable = {name: x for name, x in (files or {}).items() if not read_only.match(name)}
            layout.files |= writable
            if files is None or len(writable) < len(files):
                layout.skipped.append(step)
    return layout


def _apply(
    step: Step, context: Context, layout: Layout, variables: Mapping[str, str]
) -> Files | None:
    """Changes the layout's variables or directory, and returns new files. None if it cannot."""
    if step.keyword in _WITHOUT_EFFECT or (step.keyword, step.text) == ("USER", "root"):
        return {}
    if step.keyword == "RUN" and _ONLY_MKDIR.fullmatch(step.text):
        return {layout.absolute(path): FOLDER for path in context.words(step, variables)[2:]}
    if step.keyword not in ("ENV", "WORKDIR", "COPY", "ADD") or step.body or "from" in step.flags:
        return None
    words = context.words(step, variables)
    if len(words) < (2 if step.keyword in ("COPY", "ADD") else 1):
        raise context.error(step, f"{step.keyword} lacks an argument. Complete it.")
    if step.keyword == "WORKDIR":
        layout.workdir = layout.absolute(" ".join(words))
        return {layout.workdir: FOLDER}
    if step.keyword == "ENV":
        words = words if "=" in words[0] else [f"{words[0]}={' '.join(words[1:])}"]
        layout.env.update(word.partition("=")[::2] for word in words)
        return {}
    if step.keyword == "ADD" and any("://" in x or _ARCHIVE.search(x) for x in words[:-1]):
        return None
    return _copied(step, context, layout, words[:-1], words[-1])


def _copied(step: Step, context: Context, layout: Layout, sources: list[str], to: str) -> Files:
    names = [name for source in sources for name in _matches(step, context, source)]
    target, files = layout.absolute(to), Files()
    into_folder = (
        posixpath.basename(to) in ("", ".")
        or layout.files.get(target) == FOLDER
        or any(name.startswith(f"{target}/") for name in layout.files)
    )
    for name in names:
        source = _behind_links(name, context.files)
        if source not in context.files:
            raise context.error(step, f"{name} links out of the folder. Put a copy in its place.")
        if context.files[source] == FOLDER:
            files |= _below(source, target, context.files)
        else:
            path = posixpath.join(target, posixpath.basename(name)) if into_folder else target
            files[path] = context.files[source]
    if re.fullmatch("[0-7]+", mode := step.flags.get("chmod", "")):
        return {x: Entry(y.source, mode=int(mode, 8)) if y.source else y for x, y in files.items()}
    return files


def _matches(step: Step, context: Context, source: str) -> list[str]:
    name = relative(source)
    if name in context.files:
        return [name]
    if not re.search(r"[*?[]", name):
        raise context.error(step, f"there is no {source} to copy. Add it, or remove the step.")
    return list(filter(glob_pattern(name).fullmatch, filter(None, context.files)))


def _behind_links(name: str, files: Files, hops: int = 20) -> str | None:
    link = files[name].link if name in files else None
    if link is None:
        return name
    behind = relative(posixpath.join(posixpath.dirname(name), link))
    return _behind_links(behind, files, hops - 1) if hops else None


def _below(folder: str, target: str, files: Files) -> Files:
    prefix = f"{folder}/" if folder else ""
    inside = {x.removeprefix(prefix): y for x, y in files.items() if x and x.startswith(prefix)}
    return {target: FOLDER} | {posixpath.join(target, x): y for x, y in inside.items()}


def hidden_copies(environment: Environment) -> dict[str, Path]:
    """The hidden host files that the Dockerfile would have copied, each by its absolute target."""
    context = load_context(dataclasses.replace(environment, hidden=()))
    if context is None:
        return {}
    hidden = [(context.dockerfile.parent / path).resolve() for path in environment.hidden]
    files = lay_out(context, Layout({}), re.compile("(?!)")).files
    sources = {name: x.source for name, x in files.items() if isinstance(x.source, Path)}
    return {name: x for name, x in sources.items() if any(map(x.is_relative_to, hidden))}
