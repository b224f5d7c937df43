"""Which skills were opened, and how often the right one was. It needs no rewards."""

import collections
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from skillgate_jax.agent.trajectory import Trajectory
from skillgate_jax.analysis.tables import Table
from skillgate_jax.skills.slate import Category

SHOWN_SKILLS = 15
_WILDCARD = "*"


class Choice(NamedTuple):
    """What one episode opened, and what it should have."""

    skills: frozenset[str]
    oracles: tuple[str, ...]
    read_oracle: bool
    clean_oracle: bool

    @classmethod
    def of(cls, trajectory: Trajectory) -> Choice:
        return cls(
            frozenset(read.skill or _WILDCARD for read in trajectory.reads),
            trajectory.slate.oracles,
            trajectory.exposed_to(Category.ORACLE),
            trajectory.clean_oracle,
        )


def count_reads(choices: Sequence[Choice]) -> dict[str, Any]:
    """Counts of episodes: in all, and for each skill, the most often read first."""
    read = collections.Counter(name for each in choices for name in each.skills)
    needed = collections.Counter(name for each in choices for name in each.oracles)
    rightly = collections.Counter(n for each in choices for n in each.oracles if n in each.skills)
    return {
        "episodes": len(choices),
        "any_read": sum(bool(each.skills) for each in choices),
        "with_oracle": sum(bool(each.oracles) for each in choices),
        "oracle_exposure": sum(each.read_oracle for each in choices),
        "clean_oracle": sum(each.clean_oracle for each in choices),
        "skills": {
            name: {"read": read[name], "oracle": needed[name], "read_as_oracle": rightly[name]}
            for name in sorted(read | needed, key=lambda name: (-read[name], name))
        },
    }


def read_tables(counts: Mapping[str, Any]) -> list[Table]:
    def row(label: str, part: str, whole: str) -> list[str]:
        share = counts[part] / counts[whole]
        return [label, f"{counts[part]:,} of {counts[whole]:,}", f"{100 * share:.1f}"]

    rows, columns = [row("Read any skill", "any_read", "episodes")], {"read": "Read"}
    if counts["with_oracle"]:
        rows.append(row("Read the oracle", "oracle_exposure", "with_oracle"))
        rows.append(row("Read the oracle alone", "clean_oracle", "with_oracle"))
        columns |= {"oracle": "An oracle", "read_as_oracle": "Both"}
    skills = [[name, *(f"{n[key]:,}" for key in columns)] for name, n in counts["skills"].items()]
    notes = [f"Of {len(skills):,} skills; --json lists all."] * (len(skills) > SHOWN_SKILLS)
    by_skill = Table("Episodes by skill", ["", *columns.values()], skills[:SHOWN_SKILLS], notes)
    return [Table("Reads", ["", "Episodes", "%"], rows), *[by_skill] * bool(skills)]
