"""Real skills and tasks: their problems, and retrievers to compare with on the same slates."""

import dataclasses
import random
from collections.abc import Sequence
from pathlib import Path

import numpy as np

import skillgate_jax as sg
from experiments.beyond.arms import Arm
from experiments.reproduce.cells import RERANKER
from skillgate_jax.analysis.summary import names_its_skill
from skillgate_jax.settings import DataConfig
from skillgate_jax.skills.embeddings import EmbeddingIndex, load_reranker
from skillgate_jax.skills.ranking import Ranker
from skillgate_jax.skills.retrieval import listing
from skillgate_jax.skills.skill import Library
from skillgate_jax.skills.slate import Category, Slate
from skillgate_jax.tasks.problem import Problem, Suite
from skillgate_jax.tasks.sources import load_sources
from skillgate_jax.tasks.suites import split_as_set, with_slates
from skillgate_jax.tasks.task import Task

EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"


def suite_of(arm: Arm, config: DataConfig) -> Suite:
    """The problems that the plain command makes, unless the arm asks for others."""
    if not (arm.skill_count or arm.negatives):
        return sg.load_suite(config)
    library, tasks = load_sources(config)
    if arm.skill_count:
        needed = sorted({name for task in tasks for name in task.skills})
        kept = random.Random(config.data_seed).sample(needed, arm.skill_count)
        library = {name: library[name] for name in kept}
        tasks = [task for task in tasks if set(task.skills) <= set(kept)]
    if arm.negatives:
        file = Path(config.tasks or "").with_stem(arm.negatives)
        tasks = [*tasks, *load_sources(config.replace(tasks=file))[1]]
    split, ranker = split_as_set(tasks, config), Ranker(library)
    return Suite(*(_problems(side, library, config, ranker) for side in (split.train, split.eval)))


def _problems(
    tasks: Sequence[Task], library: Library, config: DataConfig, ranker: Ranker
) -> tuple[Problem, ...]:
    """A negative's slate is built around a skill that it rules out, as if that were its oracle."""
    around = [dataclasses.replace(t, skills=t.skills or tuple(t.fields["not"])) for t in tasks]

    def as_given(task: Task, slate: Slate) -> Problem:
        wrong = dict.fromkeys(() if task.skills else slate.oracles, Category.MISLEADING)
        listed = {name: slate.category(name) for name in slate.names}
        return Problem(task, Slate.of(listed | wrong), library)

    slates = (problem.slate for problem in with_slates(library, around, config, ranker))
    return tuple(map(as_given, tasks, slates, strict=True))


def retrievers(problems: Sequence[Problem]) -> dict[str, list[float]]:
    """For each problem, whether each model ranks an oracle first, and if it names its skill."""
    listed = {name: problem.library[name] for problem in problems for name in problem.slate.names}
    index, rerank = EmbeddingIndex(listed, EMBEDDER), load_reranker(RERANKER)
    found: dict[str, list[float]] = {"embedder_top1": [], "reranker_top1": []}
    for problem in problems:
        text, names = problem.task.instruction, problem.slate.names
        near = index.near_text(text)[[index.positions[name] for name in names]]
        read = rerank(text, [listing(name, listed[name]) for name in names])
        for hits, scores in zip(found.values(), (near, read), strict=True):
            hits.append(float(names[np.argmax(scores)] in problem.slate.oracles))
    return found | {"named": [float(names_its_skill(problem)) for problem in problems]}
