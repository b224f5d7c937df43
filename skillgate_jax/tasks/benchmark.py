"""The built-in benchmark: office chores whose procedure only the right skill states.

A skill is an action on an object, such as `invoice-sort`. The six skills of one object are a
family: their steps touch the same files and differ in what they put there. A slate is drawn for a
family before its oracle is, so the slate says nothing of which member is right. Training,
validation and test share no object, and so no skill.
"""

import dataclasses
import functools
import importlib.resources
import itertools
import json
import random
import re
from collections.abc import Mapping, Sequence

from skillgate_jax.errors import UserError
from skillgate_jax.settings import DataConfig
from skillgate_jax.skills.skill import Library, Skill
from skillgate_jax.skills.slate import Category, Slate
from skillgate_jax.tasks.problem import Problem, Suite
from skillgate_jax.tasks.task import Task, ToolUse
from skillgate_jax.tasks.workspace import WORK_DIRECTORY, Workspace

FAMILY_SIZE = 6
_RELEVANT = _IRRELEVANT = 5
_TRAIN_TASKS = 1000
_HELD_OUT_OBJECTS = 25  # For test, and as many for validation.
_SPARE_TURNS = 3  # To read twice and to answer.
_STEP = re.compile(r"^\d+\. (?:Write (\w+) to|Copy the input to) (\S+)$", re.MULTILINE)


@dataclasses.dataclass(frozen=True)
class _Member:
    name: str
    skill: Skill
    things: str  # Its object, in the plural.
    action: str


def benchmark_suite(config: DataConfig) -> Suite:
    """Generates the benchmark from `data_seed`, `horizon`, `difficulty` and `no_oracle`."""
    if config.slate_size != FAMILY_SIZE + _RELEVANT + _IRRELEVANT:
        raise UserError("The built-in benchmark lists 16 skills; --slate_size is for your own.")
    objects = sorted(_vocabulary()["objects"])
    random.Random(config.data_seed).shuffle(objects)
    sides = {
        "test": objects[:_HELD_OUT_OBJECTS],
        "validation": objects[_HELD_OUT_OBJECTS : 2 * _HELD_OUT_OBJECTS],
        "train": objects[2 * _HELD_OUT_OBJECTS :],
    }
    held_out = config.eval_split
    return Suite(
        train=_problems("train", sides["train"], _TRAIN_TASKS, config),
        eval=_problems(held_out, sides[held_out], config.eval_tasks, config),
    )


@functools.cache
def _vocabulary() -> dict:
    file = importlib.resources.files("skillgate_data") / "vocabulary.json"
    return json.loads(file.read_text(encoding="utf-8"))


def _problems(
    side: str, objects: Sequence[str], count: int, config: DataConfig
) -> tuple[Problem, ...]:
    kin = [_members(thing, config) for thing in objects]
    families = [members[:FAMILY_SIZE] for members in kin]
    library = {member.name: member.skill for family in families for member in family}
    rng = random.Random(f"{config.data_seed}:{side}")
    pools = itertools.cycle((family, *_bystanders(family, families)) for family in families)
    problems = [_problem(f"{side}-{index}", *next(pools), library, rng) for index in range(count)]
    for index in rng.sample(range(count), round(config.no_oracle * count)):
        stand_in = rng.choice(kin[index % len(kin)][FAMILY_SIZE:])
        library[stand_in.name] = stand_in.skill
        problems[index] = _without_oracle(problems[index], stand_in.name)
    return tuple(problems)


def _bystanders(
    family: list[_Member], families: list[list[_Member]]
) -> tuple[list[_Member], list[_Member]]:
    """The skills of other objects that have one of a family's actions, and those that do not."""
    actions = {member.action for member in family}
    others = [member for other in families if other is not family for member in other]
    alike = [member for member in others if member.action in actions]
    return alike, [member for member in others if member.action not in actions]


def _members(thing: str, config: DataConfig) -> list[_Member]:
    """An object's family, and after it a spare skill for every other action."""
    words, rng = _vocabulary(), random.Random(f"{config.data_seed}:{thing}")
    actions = rng.sample(sorted(words["actions"]), FAMILY_SIZE)
    # Up to a difficulty of 0.5, more and more families hide their actions; then their objects.
    level, codes = 2 * config.difficulty - rng.random(), rng.sample(words["codes"], FAMILY_SIZE)
    stem = f"kit{list(words['objects']).index(thing)}" if level > 1 else thing
    horizon = (
        rng.randint(config.min_horizon, config.horizon) if config.min_horizon else config.horizon
    )
    things, bodies = words["objects"][thing], _bodies(horizon, rng)
    actions += [action for action in words["actions"] if action not in actions]
    codes += [code for code in words["codes"] if code not in codes]
    members = []
    for action, code, body in zip(actions, codes, itertools.cycle(bodies), strict=False):
        name = f"{stem}-{code if level > 0 else action}"
        description = f"{action.capitalize()} {things} {words['actions'][action]}."
        members.append(_Member(name, Skill(name, description, body), things, action))
    return members


def _bodies(horizon: int, rng: random.Random) -> list[str]:
    """A procedure for each member of a family. Any two differ at every step."""
    words = _vocabulary()
    steps = []
    for number, file in enumerate(rng.sample(words["files"], horizon), start=1):
        template = rng.choice(["Write {value} to {file}.txt", "Copy the input to {file}.{value}"])
        values = rng.sample(words["values"], FAMILY_SIZE)
        steps.append([f"{number}. {template.format(file=file, value=value)}" for value in values])
    return ["\n".join(lines) for lines in zip(*steps, strict=True)]


def _problem(
    task_id: str,
    family: list[_Member],
    alike: list[_Member],
    unlike: list[_Member],
    library: Library,
    rng: random.Random,
) -> Problem:
    relevant, unrelated = rng.sample(alike, _RELEVANT), rng.sample(unlike, _IRRELEVANT)
    listed = [(member.name, Category.MISLEADING) for member in family]
    listed += [(member.name, Category.RELEVANT) for member in relevant]
    listed += [(member.name, Category.IRRELEVANT) for member in unrelated]
    rng.shuffle(listed)
    oracle = rng.choice(family)
    categories = dict(listed) | {oracle.name: Category.ORACLE}
    slate = Slate(tuple(categories), tuple(categories.values()))
    return Problem(_task(task_id, oracle, rng), slate, library)


def _without_oracle(problem: Problem, stand_in: str) -> Problem:
    """The same request, with a sibling in its oracle's place. The files must stay as they are."""
    slate, task = problem.slate, problem.task
    listed = [(name, slate.category(name)) for name in slate.names]
    listed[slate.categories.index(Category.ORACLE)] = (stand_in, Category.MISLEADING)
    task = dataclasses.replace(
        task, skills=(), verifier=functools.partial(_holds_exactly, task.files)
    )
    return Problem(task, Slate.of(dict(listed)), problem.library)


def _task(task_id: str, oracle: _Member, rng: random.Random) -> Task:
    words = _vocabulary()
    source, content = f"{rng.choice(words['inputs'])}.csv", f"id,total\n1,{rng.randrange(999)}\n"
    request = rng.choice(words["requests"])
    expected = {source: content}
    steps = _STEP.findall(oracle.skill.body)
    expected |= {path: value or content for value, path in steps}
    return Task(
        task_id=task_id,
        instruction=request.format(action=oracle.action, things=oracle.things, file=source),
        skills=(oracle.name,),
        files={source: content},
        verifier=functools.partial(_holds_exactly, expected),
        max_turns=len(steps) + _SPARE_TURNS,
        follow=functools.partial(_follow, source),
    )


def _follow(source: str, skill: Skill) -> list[ToolUse]:
    return [
        ("write", {"path": path, "content": value})
        if value
        else ("exec", {"command": f"cp {source} {path}"})
        for value, path in _STEP.findall(skill.body)
    ]


async def _holds_exactly(expected: Mapping[str, str], workspace: Workspace) -> float:
    """Stray files fail too, or following every skill in turn would pass."""
    if set((await workspace.exec(f"ls {WORK_DIRECTORY}")).output.split()) != set(expected):
        return 0.0
    try:
        found = [(await workspace.read(f"{WORK_DIRECTORY}/{path}")).strip() for path in expected]
    except OSError:
        return 0.0
    return float(found == [content.strip() for content in expected.values()])
