"""Tasks together with the skills on offer for them."""

import dataclasses
import functools
import hashlib
import json
from collections.abc import Iterable

from skillgate_jax.skills.skill import Library, Skill
from skillgate_jax.skills.slate import Slate
from skillgate_jax.tasks.contents import content_digest, defining_paths
from skillgate_jax.tasks.task import Task


@dataclasses.dataclass(frozen=True)
class Problem:
    """All that an episode starts from. The slate's names are keys of the library."""

    task: Task
    slate: Slate
    library: Library = dataclasses.field(repr=False)

    def ungraded(self) -> Problem:
        """As a selection task: the same prompt, and an end at the first read."""
        return dataclasses.replace(self, task=dataclasses.replace(self.task, verifier=None))


@dataclasses.dataclass(frozen=True)
class Suite:
    """Problems to train on, and held-out ones."""

    train: tuple[Problem, ...]
    eval: tuple[Problem, ...]


def fingerprint(problems: Iterable[Problem]) -> str:
    """Changes with any task or its files, label or listed skill, and not with where they are."""
    digest, seen = hashlib.sha256(), set[str]()
    digest_once = functools.cache(content_digest)  # Tasks share files.
    for problem in problems:
        task, slate = problem.task, problem.slate
        skills = [_text_of(problem.library[name]) for name in slate.names if name not in seen]
        seen.update(slate.names)
        parts = [
            task.task_id,
            task.instruction,
            task.repeats,
            dict(task.files),
            slate.names,
            slate.categories,
            *map(digest_once, defining_paths(task)),
        ]
        digest.update(json.dumps([parts, skills]).encode())
    return digest.hexdigest()


def _text_of(skill: Skill) -> dict[str, str]:
    return {"name": skill.name, "description": skill.description, "body": skill.body}
