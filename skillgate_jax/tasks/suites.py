"""From settings to problems: the built-in benchmark, or a user's skills and tasks."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path

from skillgate_jax.errors import UserError
from skillgate_jax.settings import DataConfig
from skillgate_jax.skills.ranking import Ranker
from skillgate_jax.skills.skill import Library
from skillgate_jax.skills.slate_building import Written, build_slates
from skillgate_jax.tasks import frozen, manifests
from skillgate_jax.tasks.benchmark import benchmark_suite
from skillgate_jax.tasks.problem import Problem, Suite
from skillgate_jax.tasks.records import read_records
from skillgate_jax.tasks.sources import load_sources
from skillgate_jax.tasks.splits import Split, split_tasks
from skillgate_jax.tasks.task import Task


def load_suite(config: DataConfig, *, hold_out_all: bool = False) -> Suite:
    """Loads or generates the problems.

    With `hold_out_all` a user's tasks are not split, for a model that trains on none of them.
    """
    if not config.tasks:
        return benchmark_suite(config)
    if config.slates:
        return _frozen_suite(config, hold_out_all)
    library, tasks = load_sources(config)
    if not library:
        raise UserError(
            f"The tasks in {config.tasks} bring no skills. Give --skills, or --slates with skills "
            "that `skillgate slates` wrote for them."
        )
    ranker = Ranker(library)
    if hold_out_all:
        return Suite((), with_slates(library, tasks, config, ranker))
    split = split_as_set(tasks, config)
    return Suite(
        train=with_slates(library, split.train, config, ranker, exclude=split.held_out_skills),
        eval=with_slates(library, split.eval, config, ranker),
    )


def split_as_set(tasks: Sequence[Task], config: DataConfig) -> Split:
    """The split that these settings ask for."""
    return split_tasks(
        tasks,
        by=config.split,  # type: ignore[arg-type]
        held_out=config.held_out,
        max_held_out=config.eval_tasks,
        seed=config.data_seed,
    )


def with_slates(
    library: Library,
    tasks: Sequence[Task],
    config: DataConfig,
    ranker: Ranker,
    exclude: Collection[str] = (),
    written: Sequence[Written] | None = None,
) -> tuple[Problem, ...]:
    """The tasks with the slates that these settings ask for. See `build_slates`."""
    slates = build_slates(
        library,
        [task.instruction for task in tasks],
        [task.skills for task in tasks],
        size=config.slate_size,  # type: ignore[arg-type]
        mix=config.mix,
        seed=config.data_seed,
        exclude=exclude,
        ranker=ranker,
        written=written,
        barred=_twins(library, tasks, ranker.index.names),
    )
    return tuple(Problem(task, slate, library) for task, slate in zip(tasks, slates, strict=True))


def withheld_skills(suite: Suite) -> set[str]:
    """Held-out oracles that no training slate lists. Nothing that is trained on may show them."""
    oracles = {name for problem in suite.eval for name in problem.task.skills}
    return oracles.difference(*(problem.slate.names for problem in suite.train))


def load_frozen(config: DataConfig) -> list[Problem]:
    """The tasks with the slates of `config.slates`. Each task's `split` gives its side."""
    path = Path(config.slates or "").expanduser()
    files = _slate_files(path)
    first = next(read_records(files[0]), None)
    ours = first is None or "format_version" in first.fields
    stored = frozen.read_slates(files[0]) if ours else manifests.read_manifests(path, files)
    library, tasks = load_sources(config, stored.skills)
    matched = (frozen.match_tasks if ours else manifests.match_manifests)(stored, tasks)
    return frozen.frozen_problems(stored, list(matched), library)


def _twins(library: Library, tasks: Sequence[Task], names: Sequence[str]) -> list[list[str]]:
    """Task folders bundle variants of one skill, which nobody could tell from a task's own."""
    alike = defaultdict(list)
    for name in names:
        alike[library[name].name, library[name].description].append(name)
    right = ([library[name] for name in task.skills if task.environment] for task in tasks)
    return [[twin for s in skills for twin in alike[s.name, s.description]] for skills in right]


def _frozen_suite(config: DataConfig, hold_out_all: bool) -> Suite:
    problems = load_frozen(config)
    if hold_out_all:
        return Suite((), tuple(problems))
    train, held_out = (
        tuple(problem for problem in problems if problem.task.split == side)
        for side in ("train", "eval")
    )
    if not train or not held_out:
        raise UserError(
            f"{config.slates} leaves none of these tasks to {'hold out' if train else 'train on'}. "
            "Training needs both sides; give slates and tasks that have both."
        )
    return Suite(train, held_out)


def _slate_files(path: Path) -> list[Path]:
    if path.is_file() and path.suffix == ".jsonl":
        return [path]
    manifest = "slate_manifest_*.jsonl"
    for pattern in (frozen.SLATES_FILE, manifest, f"manifest/{manifest}", "*.jsonl"):
        # Slates that were interrupted have a journal and nothing else.
        if files := sorted(file for file in path.glob(pattern) if file.stem != "journal"):
            return files
    raise UserError(
        f"--slates={path} holds no slates. Give the folder that `skillgate slates` has finished, "
        "or the authors' manifests."
    )
