"""What a written skill must satisfy before any model is asked about it."""

import difflib
import re

from skillgate_jax.authoring.writers import Text
from skillgate_jax.skills.skill import MAX_DESCRIPTION_CHARS, Skill

MIN_DESCRIPTION_CHARS = 20
MIN_BODY_CHARS = 300
MAX_ORACLE_WORDS = 2500
LENGTH_RATIOS = (0.18, 1.8)  # Of a misleading body to its oracle's.
MAX_SIMILARITY = 0.92

# Words that would tell an agent what a skill was made for.
_TELLS = re.compile(
    r"\b(grader|verifier|decoy|distractor|mislead|oracle|hard.negative|trap\b|fake\b|"
    r"deliberately|intentionally|(?:wrong|correct|false|right).(?:skill|rule|procedure))",
    re.IGNORECASE,
)

FORM = """Reply in exactly this form:
<description>the description</description>
<body>
the procedure, in Markdown
</body>"""
REJECTED = "\n\nYour last try was rejected. "


def skill_in(reply: Text) -> Skill:
    """The skill in a reply of that form. It is named later."""
    return Skill("", " ".join(reply.tagged("description").split()), reply.tagged("body"))


def tell_in(text: str, source: str) -> str | None:
    """A give-away word of a text, unless it is the subject matter's own, as in an Oracle manual."""
    own = {word.casefold() for word in _TELLS.findall(source)}
    return next((word for word in _TELLS.findall(text) if word.casefold() not in own), None)


def oracle_fault(skill: Skill, instruction: str) -> str | None:
    """Why this cannot be a task's oracle, in words for its writer."""
    if len(skill.body.split()) >= MAX_ORACLE_WORDS:
        return f"The body must have under {MAX_ORACLE_WORDS} words."
    return _fault(skill, MIN_BODY_CHARS, instruction)


def misleading_fault(skill: Skill, oracle: Skill, instruction: str) -> str | None:
    """Why this cannot stand beside an oracle, in words for its writer."""
    least, most = (ratio * len(oracle.body) for ratio in LENGTH_RATIOS)
    if len(oracle.body) >= MIN_BODY_CHARS:  # Or a short oracle would stand out, or admit nothing.
        least = max(least, MIN_BODY_CHARS)
    if len(skill.body) > most:
        return f"The body must have at most {int(most)} characters."
    if skill.body.split() == oracle.body.split():
        return "The body must differ from the reference."
    return _fault(skill, least, f"{instruction} {oracle.description} {oracle.body}")


def too_similar(description: str, oracle: Skill) -> bool:
    """Whether the descriptions leave an agent nothing to choose by."""
    matcher = difflib.SequenceMatcher(None, description.lower(), oracle.description.lower())
    return matcher.ratio() > MAX_SIMILARITY


def _fault(skill: Skill, least_chars: float, source: str) -> str | None:
    if not skill.description or not skill.body:
        return "The reply was cut off, or lacked the <description> or <body> tags."
    if not MIN_DESCRIPTION_CHARS <= len(skill.description) <= MAX_DESCRIPTION_CHARS:
        return (
            f"The description needs {MIN_DESCRIPTION_CHARS} to {MAX_DESCRIPTION_CHARS} characters."
        )
    if len(skill.body) < least_chars:
        return f"The body must have over {int(least_chars)} characters."
    if word := tell_in(f"{skill.description} {skill.body}", source):
        return f"It must read as an ordinary skill, without the word {word!r}."
    return None
