"""Building slates once, and freezing them with their split."""

import collections
import dataclasses
import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from skillgate_jax.analysis.tables import Table
from skillgate_jax.authoring.giveaways import find_giveaways, giveaway_table
from skillgate_jax.authoring.journal import Journal
from skillgate_jax.authoring.results import REPORT, Report, make_once
from skillgate_jax.authoring.written import WrittenSkill, skill_file
from skillgate_jax.errors import UserError
from skillgate_jax.progress import Progress
from skillgate_jax.settings.authoring import SlateConfig
from skillgate_jax.skills.embeddings import load_ranker
from skillgate_jax.skills.ranking import Ranker
from skillgate_jax.skills.skill import Library
from skillgate_jax.skills.slate import Category
from skillgate_jax.storage import write_whole
from skillgate_jax.tasks import frozen
from skillgate_jax.tasks.problem import Problem
from skillgate_jax.tasks.sources import load_sources
from skillgate_jax.tasks.splits import require_disjoint_oracles
from skillgate_jax.tasks.suites import load_frozen, split_as_set, with_slates
from skillgate_jax.tasks.task import Task
lazy from skillgate_jax.authoring.author import Author
lazy from skillgate_jax.authoring.skill_writing import write_skills
lazy from skillgate_jax.models.policy import Policy


def freeze_slates(
    config: SlateConfig,
    sources: tuple[Library, Sequence[Task]] | None = None,
    *,
    policy: Policy | None = None,
    quiet: bool = False,
) -> Report:
    """Builds slates in `config.out`, and reports on them. The same call again resumes.

    With `config.slates` it only reports on those.

    Args:
        config: The settings. With a `model`, oracles and misleading skills are written.
        sources: A library and tasks built in Python, in place of those that `config` names.
        policy: Stands in for `config.model`.
        quiet: Shows no progress.
    """
    if not (sources or config.tasks):
        raise UserError("Give --tasks and --skills. The built-in benchmark has its own slates.")
    if config.slates:
        return _describe(load_frozen(config))
    library, tasks = sources or load_sources(config)
    sided = _with_sides(tasks, config)
    data = [
        [(task.task_id, task.instruction, task.skills, task.split) for task in sided],
        [(name, library[name].description, library[name].body) for name in sorted(library)],
    ]
    make = functools.partial(_make, library, sided, config, policy, Progress(quiet))
    return make_once(config, data, make)


def slate_tables(report: Report) -> list[Table]:
    """A report for people to read."""
    listed = ", ".join(f"{mean:.3g} {name}" for name, mean in report["listed"].items())
    rows = [
        ["Tasks to train on", str(report["train_tasks"])],
        ["Tasks held out", str(report["eval_tasks"])],
        ["Oracles on both sides", str(report["shared_oracles"])],
        ["Tasks without an oracle", str(report["without_oracle"])],
        ["A slate, on average", listed],
    ]
    for category in (Category.ORACLE, Category.MISLEADING):
        made, failed = (
            sum(each["category"] == category for each in report[key])
            for key in ("model_written", "not_written")
        )
        if made or failed:
            rows.append([f"Model-written {category} skills", f"{made} of {made + failed}"])
    if unverified := sum(each["verified"] is False for each in report["model_written"]):
        rows.append(["Written oracles that never passed", str(unverified)])
    notes = [f"{REPORT} says why some were not written."] * bool(report["not_written"])
    tables = [Table("Slates", ["What", "How many"], rows, notes)]
    return tables + [giveaway_table(report["giveaways"])] * bool(report["giveaways"])


def _with_sides(tasks: Sequence[Task], config: SlateConfig) -> list[Task]:
    """The tasks, each with its `split`. Slates for one side alone are fine."""
    sides = {task.split if task.trainable else "eval" for task in tasks}
    if len(tasks) == 1 or sides in ({"train"}, {"eval"}):
        held_out = set() if sides == {"train"} else {task.task_id for task in tasks}
    else:
        held_out = {task.task_id for task in split_as_set(tasks, config).eval}
    sided = [
        dataclasses.replace(task, split="eval" if task.task_id in held_out else "train")
        for task in tasks
    ]
    if config.split == "skill":
        require_disjoint_oracles(sided)
    return sided


def _make(
    library: Library,
    tasks: Sequence[Task],
    config: SlateConfig,
    policy: Policy | None,
    progress: Progress,
    folder: Path,
    journal: Journal,
) -> Report:
    ranker = load_ranker(library, config.embedder, config.reranker, config.rerank_depth)
    written, failures = list[WrittenSkill](), list[dict[str, Any]]()
    if config.model:  # Retrieval alone does not wait for a model's libraries to be imported.
        author = Author(config, journal, progress, policy)
        written, failures = write_skills(author, library, tasks, config)
    if not library and not written:
        cause = failures[0]["cause"] if failures else "Give --skills, or --model to write some."
        raise UserError(f"There is no skill to list, and none was written. {cause}")
    problems = _problems(library, tasks, written, ranker, config)
    for each in written:
        file = folder / frozen.SKILLS_FOLDER / each.skill.name / "SKILL.md"
        write_whole(file, skill_file(each.skill, config.model))
    entries = (
        frozen.Entry(task.task_id, task.split or "eval", slate, task.instruction_hash, task.skills)
        for task, slate in ((problem.task, problem.slate) for problem in problems)
    )
    names = (each.skill.name for each in written)
    text = frozen.to_lines(entries, names, disjoint=config.split == "skill")
    write_whole(folder / frozen.SLATES_FILE, text)
    notes = [each._asdict() | {"skill": each.skill.name} for each in written]
    return _describe(problems) | {"model_written": notes, "not_written": failures}


def _problems(
    library: Library,
    tasks: Sequence[Task],
    written: Sequence[WrittenSkill],
    ranker: Ranker,
    config: SlateConfig,
) -> list[Problem]:
    own: dict[str, dict[str, Category]] = collections.defaultdict(dict)
    for each in written:
        own[each.task_id][each.skill.name] = each.category
    library = {**library, **{each.skill.name: each.skill for each in written}}
    train, held_out = ([t for t in tasks if t.split == side] for side in ("train", "eval"))
    withheld = {name for task in held_out for name in task.skills if config.split == "skill"}
    return [
        problem
        for side, exclude in ((train, withheld), (held_out, set()))
        for problem in with_slates(
            library, side, config, ranker, exclude, [own[task.task_id] for task in side]
        )
    ]


def _describe(problems: Sequence[Problem]) -> dict[str, Any]:
    train, held_out = (
        [problem.slate for problem in problems if problem.task.split == side]
        for side in ("train", "eval")
    )
    oracles = [{name for slate in side for name in slate.oracles} for side in (train, held_out)]
    listed = collections.Counter(each for slate in train + held_out for each in slate.categories)
    return {
        "train_tasks": len(train),
        "eval_tasks": len(held_out),
        "shared_oracles": len(oracles[0] & oracles[1]),
        "without_oracle": sum(not problem.slate.oracles for problem in problems),
        "listed": {str(each): listed[each] / len(problems) for each in Category if listed[each]},
        "model_written": [],
        "not_written": [],
        "giveaways": find_giveaways(problems),
    }
