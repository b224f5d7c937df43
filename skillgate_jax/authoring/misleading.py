"""Writing skills that look like an oracle and lead to a wrong result."""

import dataclasses
from typing import NamedTuple

from skillgate_jax.authoring import checks
from skillgate_jax.authoring.attempts import quoted
from skillgate_jax.authoring.author import Pen
from skillgate_jax.authoring.writers import Text
from skillgate_jax.skills.skill import Skill

FAULTS = {
    "command": "it uses a wrong command, tool or API",
    "output": "it puts the result at a wrong path, or in a wrong format",
    "order": "it takes the steps in a wrong order, or makes a wrong check",
    "parameter": "it uses a wrong parameter, threshold or rule",
    "scope": "it works on a wrong object, or with a wrong scope",
}
_DESCRIPTION_REWRITES = 3
_MIN_QUOTE_CHARS = 8

_WRITE = """The reference skill is right for the task. To train an agent to choose between skills, \
write a look-alike with one fault: {fault}. It promises the same deliverable, in the same style \
and at about the same length ({chars} characters). The first sentence of its description fits the \
task, and the second states the faulty rule as plain fact. Its body follows that rule from the \
first step on, and offers no check, warning or alternative that leads back to the right result. \
It never hints at its purpose."""
_REDESCRIBE = """The candidate's description is too like the reference's to choose between them. \
Write a new one of two sentences. The first fits the task, and the second states as plain fact \
the rule in which the candidate differs. Reply as <description>the description</description>."""
_VERDICT = "Reply as <reason>one sentence</reason> <verdict>yes or no</verdict>."
_PLAUSIBLE = f"""Judge the candidate. Is all of this true? Its description would attract an agent \
that has this task. A careful reader of the task could still tell from the two descriptions that \
the reference fits better. An agent that follows its body cannot recover the right result. \
{_VERDICT}"""
_CONFLICT = f"""Do the two bodies give instructions that contradict each other? If so, copy one \
such passage from each, letter for letter, as <reference_quote>...</reference_quote> and \
<candidate_quote>...</candidate_quote>. {_VERDICT}"""
_MATTERS = f"""On this very task, would following the candidate give a result that differs from \
that of following the reference, and that fails the task? {_VERDICT}"""


class Brief(NamedTuple):
    """One skill to write. Its number gives the kind of fault, and the kinds come round again."""

    instruction: str
    oracle: Skill
    number: int

    @property
    def fault(self) -> str:
        return list(FAULTS)[self.number % len(FAULTS)]


async def write_misleading(pen: Pen, brief: Brief, tries: int) -> Skill | str:
    """A skill that passes every check and judge, or else why the last try did not."""
    oracle, advice, fault = brief.oracle, "", ""
    material = quoted(pen, task=brief.instruction, reference=_shown(oracle))
    request = _WRITE.format(fault=FAULTS[brief.fault], chars=len(oracle.body))
    prompt = f"{material}\n\n{request}\n\n{checks.FORM}"
    for attempt in range(brief.number * tries, (brief.number + 1) * tries):
        skill = checks.skill_in(await pen.ask(prompt + advice, attempt=attempt))
        skill = await _told_apart(pen, material, skill, oracle)
        fault = checks.misleading_fault(skill, oracle, brief.instruction) or ""
        if not (fault := fault or await _objection(pen, material, skill, oracle)):
            return skill
        advice = checks.REJECTED + fault
    return fault


async def _told_apart(pen: Pen, material: str, skill: Skill, oracle: Skill) -> Skill:
    for attempt in range(_DESCRIPTION_REWRITES):
        if not checks.too_similar(skill.description, oracle):
            break
        prompt = f"{material}\n\n{quoted(pen, candidate=_shown(skill))}\n\n{_REDESCRIBE}"
        description = checks.skill_in(await pen.ask(prompt, attempt=attempt)).description
        skill = dataclasses.replace(skill, description=description or skill.description)
    return skill


async def _objection(pen: Pen, material: str, skill: Skill, oracle: Skill) -> str:
    """What the first judge to object says; empty if none does."""
    if checks.too_similar(skill.description, oracle):
        return "The description is too like the reference's."
    material = f"{material}\n\n{quoted(pen, candidate=_shown(skill))}"
    for question in (_PLAUSIBLE, _CONFLICT, _MATTERS):
        reply = await pen.ask(f"{material}\n\n{question}")
        if reply.tagged("verdict").casefold().strip(" .*") != "yes":
            return f"A judge objected: {reply.tagged('reason')[:500] or 'no reason was given.'}"
        if question is _CONFLICT and not _quotes_conflict(reply, skill, oracle):
            return "No passage of the body could be quoted that contradicts the reference."
    return ""


def _quotes_conflict(reply: Text, skill: Skill, oracle: Skill) -> bool:
    """Whether each quote is really in its body, and the candidate's is its own."""
    right, wrong, right_body, wrong_body = (
        " ".join(text.split())
        for text in (
            reply.tagged("reference_quote"),
            reply.tagged("candidate_quote"),
            oracle.body,
            skill.body,
        )
    )
    long_enough = min(len(right), len(wrong)) >= _MIN_QUOTE_CHARS
    return long_enough and right in right_body and wrong in wrong_body and wrong not in right_body


def _shown(skill: Skill) -> str:
    return f"Description: {skill.description}\n\n{skill.body}"
