"""Writing a task's oracle from attempts at the task, and verifying it by running it."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import NamedTuple

from skillgate_jax.authoring import checks
from skillgate_jax.authoring.attempts import USE_A_SKILL, nudged, quoted, transcripts
from skillgate_jax.authoring.author import Author, Pen
from skillgate_jax.skills.skill import Skill
from skillgate_jax.skills.slate import Category, Slate
from skillgate_jax.tasks.problem import Problem
from skillgate_jax.tasks.task import Task

_TRIAL_NAME = "task-procedure"

_WRITE = f"""Write a skill: a procedure that lets an agent with a shell and file tools complete \
the task above. Keep what worked in the attempts, and steer round what failed. Give exact \
commands, paths and formats, and how to check the result. Write general instructions, not a story \
of the attempts, in under {checks.MAX_ORACLE_WORDS} words. The description has two sentences: the \
first says what kind of task the skill is for, and the second states its central rule."""
_REWRITE = "An agent that was given the previous skill still failed, as its attempts show. "


class Oracle(NamedTuple):
    """A written skill, and whether an attempt that read it passed."""

    skill: Skill
    verified: bool


class _Brief(NamedTuple):
    task: Task
    attempts: list[str]
    previous: Skill | None = None


def write_oracles(author: Author, tasks: Sequence[Task], tries: int) -> dict[str, Oracle]:
    """The oracle of each task, by its id, unless no usable text was written in `tries`.

    A task is attempted without skills, and then with the written one alone. A skill that does not
    lead to a pass is rewritten once.
    """
    write = functools.partial(_write_oracle, tries=tries)
    unaided = author.attempt("Attempts", [Problem(task, Slate((), ()), {}) for task in tasks])
    briefs = [_Brief(task, transcripts(each)) for task, each in zip(tasks, unaided, strict=True)]
    oracles: dict[str, Oracle] = {}
    for title in ("Oracles", "Rewrites"):
        skills = zip(briefs, author.write(title, write, briefs), strict=True)
        written = [(brief.task, skill) for brief, skill in skills if skill]
        trials = author.attempt("Verifying", [_trial(*each) for each in written])
        briefs = []
        for (task, skill), attempts in zip(written, trials, strict=True):
            # A pass that never opened the skill says nothing of it.
            verified = any(each.passed and each.exposed_to(Category.ORACLE) for each in attempts)
            oracles[task.task_id] = Oracle(skill, verified)
            if not verified:
                briefs.append(_Brief(task, transcripts(attempts), skill))
    return oracles


async def _write_oracle(pen: Pen, brief: _Brief, tries: int) -> Skill | None:
    instruction, previous = brief.task.instruction, [brief.previous.body] if brief.previous else []
    material = quoted(pen, task=instruction, previous_skill=previous, attempt=brief.attempts)
    prompt, advice = f"{material}\n\n{_REWRITE * len(previous)}{_WRITE}\n\n{checks.FORM}", ""
    for attempt in range(tries):
        skill = checks.skill_in(await pen.ask(prompt + advice, attempt=attempt))
        if not (fault := checks.oracle_fault(skill, instruction)):
            return skill
        advice = checks.REJECTED + fault
    return None


def _trial(task: Task, skill: Skill) -> Problem:
    library = {_TRIAL_NAME: dataclasses.replace(skill, name=_TRIAL_NAME)}
    return nudged(Problem(task, Slate.of({_TRIAL_NAME: Category.ORACLE}), library), USE_A_SKILL)
