"""What an agent is shown of a task's slate, where that is not the whole of it."""

import dataclasses
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from skillgate_jax.agent.markers import defuse
from skillgate_jax.agent.prompt import system_template
from skillgate_jax.agent.tools import tool_schemas
from skillgate_jax.agent.trajectory import ReadAction, Trajectory
from skillgate_jax.settings import EpisodeConfig
from skillgate_jax.skills.slate import Slate
from skillgate_jax.tasks.problem import Problem

READ_ONE = "Read only the single most relevant skill, and then start work."
_PRELOADED = "Follow the skill that fits the task. Their texts are below. Skills:\n{skills}"
_SKILLS_SECTION = re.compile(r"\n*(## Skills\n|Read SKILL\.md ).*", re.DOTALL)
_PLACEHOLDER = re.compile(r"\{skills\}")


class Offer(NamedTuple):
    """A problem as it is played, its system prompt, and the skills whose bodies that holds."""

    shown: Problem
    system_prompt: str | None
    preloaded: tuple[str, ...] = ()

    def judged(self, trial: Trajectory, slate: Slate) -> Trajectory:
        """The trial against the task's full slate. A preloaded body counts as read."""
        opened = {name for read in trial.reads for name in read.exposed}
        given = [
            ReadAction(name, slate.category(name), (name,), 0, (0, 0), (0, 0), None, None)
            for name in self.preloaded
            if trial.turns and name not in opened
        ]
        return dataclasses.replace(trial, slate=slate, reads=(*given, *trial.reads))


def plain_offer(problem: Problem, config: EpisodeConfig, native: bool) -> Offer:
    """The problem as it is. With an empty slate, the prompt has no section on skills."""
    if problem.slate.names:
        return Offer(problem, config.system_prompt)
    return Offer(problem, _before_skills(problem, config, native) + "{skills}")


def read_one_offer(problem: Problem, config: EpisodeConfig, native: bool) -> Offer:
    template = system_template(config, tool_schemas(problem.task, config), native)
    return Offer(problem, f"{template}\n{READ_ONE}")


def picked_offer(problem: Problem, config: EpisodeConfig, native: bool) -> Offer:
    """For a list of one skill, whose line is ended like those of a full list.

    Where the prompt stops at the only path, a small model stops its read call there too.
    """
    if not problem.slate.names:
        return plain_offer(problem, config, native)
    template = system_template(config, tool_schemas(problem.task, config), native)
    return Offer(problem, template + "\n" * template.endswith("{skills}"))


def preloading_offer(problem: Problem, config: EpisodeConfig, native: bool) -> Offer:
    """With the body of every listed skill in the system prompt."""
    names = problem.slate.names
    bodies = "\n\n".join(f"# {name}\n{problem.library[name].body}" for name in names)
    opening = f"{_before_skills(problem, config, native)}\n{_PRELOADED}".lstrip()
    return Offer(problem, f"{opening}\n\n{defuse(defuse(bodies), _PLACEHOLDER)}", names)


def narrowed(problem: Problem, names: Sequence[str]) -> Problem:
    """The problem with only these skills of its slate."""
    slate = Slate.of({name: problem.slate.category(name) for name in names})
    return dataclasses.replace(problem, slate=slate)


def by_prompt(offers: Mapping[int, Offer]) -> dict[str | None, list[int]]:
    """The offers that can be played together, because they share a system prompt."""
    together: dict[str | None, list[int]] = {}
    for number, offer in offers.items():
        together.setdefault(offer.system_prompt, []).append(number)
    return together


def _before_skills(problem: Problem, config: EpisodeConfig, native: bool) -> str:
    if config.system_prompt is not None:  # A user's own words are not ours to cut.
        return _PLACEHOLDER.sub("", config.system_prompt)
    template = system_template(config, tool_schemas(problem.task, config), native)
    return _SKILLS_SECTION.sub("", template)
