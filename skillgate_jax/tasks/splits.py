"""Dividing tasks into those that train and those that are held out."""

import dataclasses
import logging
import random
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Literal

from scipy.cluster.hierarchy import DisjointSet

from skillgate_jax.errors import UserError
from skillgate_jax.tasks.task import Task

_logger = logging.getLogger(__name__)

_Group = list[Task]  # Tasks that must stay on one side.


@dataclasses.dataclass(frozen=True)
class Split:
    """Both sides, each in the order in which the tasks came.

    Attributes:
        train: The tasks to train on.
        eval: The held-out tasks.
        held_out_skills: Skills to keep off training slates, where the model would learn to avoid
            them. None is right for a training task. Empty for a split by task.
    """

    train: tuple[Task, ...]
    eval: tuple[Task, ...]
    held_out_skills: frozenset[str]


def split_tasks(
    tasks: Sequence[Task],
    *,
    by: Literal["task", "skill"],
    held_out: float = 0.2,
    max_held_out: int | None = None,
    seed: int = 0,
) -> Split:
    """Puts every task on one side, and identical instructions on the same one.

    A task's own `split` wins. If any is marked for evaluation, nothing more is drawn. Tasks that
    are not `trainable` are held out as well.

    Args:
        tasks: Tasks with distinct ids.
        by: "task" leaves each skill a training task where possible. "skill" holds out whole
            skills with all their tasks, to test transfer.
        held_out: The share of tasks to aim for.
        max_held_out: The most tasks to draw, unless the smallest possible draw is larger.
        seed: Decides the draw, which does not depend on the order of the tasks.

    Raises:
        UserError: A setting is out of range, or a side would be empty.
    """
    _check_settings(by, held_out, max_held_out)
    tasks = with_untrainable_held_out(tasks)
    groups = _inseparable_groups(tasks, by)
    chosen = _marked_for_eval(groups, by)
    groups = [group for group in groups if not _is_marked(group, "eval")]
    if len(groups) > 1 and not any(task.trainable and task.split == "eval" for task in tasks):
        count = sum(map(len, groups))
        quota = min(max(1, round(held_out * count)), count - 1, max_held_out or count)
        random.Random(seed).shuffle(groups)
        chosen += _draw(groups, quota, by)
    chosen_ids = {task.task_id for task in chosen}
    train = tuple(task for task in tasks if task.task_id not in chosen_ids)
    evaluation = tuple(task for task in tasks if task.task_id in chosen_ids)
    if not train or not evaluation:
        raise UserError(_why_one_side_is_empty(tasks, by, "train on" if not train else "hold out"))
    unseen = _skill_counts(evaluation).keys() - _skill_counts(train).keys()
    return Split(train, evaluation, frozenset(unseen if by == "skill" else ()))


def with_untrainable_held_out(tasks: Sequence[Task]) -> list[Task]:
    """Marks for evaluation the tasks that must never be trained on, and says so."""
    if moved := [task for task in tasks if not task.trainable and task.split != "eval"]:
        _logger.warning(
            "%d tasks, such as %r, are held out: their benchmark may only be evaluated on.",
            len(moved),
            moved[0].task_id,
        )
    return [task if task.trainable else dataclasses.replace(task, split="eval") for task in tasks]


def require_disjoint_oracles(tasks: Sequence[Task]) -> None:
    """Passes if no skill is right for tasks on both sides of their `split`."""
    trained = {name: task for task in tasks if task.split == "train" for name in task.skills}
    for task in tasks:
        if task.split == "eval" and (shared := sorted(trained.keys() & set(task.skills))):
            raise UserError(
                f"The skill {shared[0]!r} is right for the training task "
                f"{trained[shared[0]].task_id!r} and for the held-out task {task.task_id!r}. Put "
                "them on one side, or build slates with --split=task, which allows this."
            )


def plain_instruction(instruction: str) -> str:
    """What two tasks have in common if they are the same task."""
    return " ".join(instruction.casefold().split())


def _check_settings(by: str, held_out: float, max_held_out: int | None) -> None:
    if by not in ("task", "skill"):
        raise UserError(f"split={by!r}; choose 'task' or 'skill'.")
    if not 0 < held_out < 1:
        raise UserError(f"held_out={held_out}; give a share between 0 and 1, such as 0.2.")
    if max_held_out is not None and max_held_out < 1:
        raise UserError(f"max_held_out={max_held_out}; it must be at least 1.")


def _inseparable_groups(tasks: Sequence[Task], by: str) -> list[_Group]:
    """Tasks joined by an instruction or, in a split by skill, by a chain of right skills."""
    instructions = [plain_instruction(task.instruction) for task in tasks]
    joined = DisjointSet(instructions)
    first_with_skill: dict[str, str] = {}
    for instruction, task in zip(instructions, tasks, strict=True):
        for skill in task.skills if by == "skill" else ():
            joined.merge(instruction, first_with_skill.setdefault(skill, instruction))
    groups = defaultdict(list)
    for instruction, task in sorted(zip(instructions, tasks, strict=True), key=lambda p: p[0]):
        groups[joined[instruction]].append(task)
    return list(groups.values())


def _marked_for_eval(groups: list[_Group], by: str) -> list[Task]:
    """The user's evaluation tasks, and the unmarked ones that would give them away."""
    marked = [group for group in groups if _is_marked(group, "eval")]
    if leaking := [group for group in marked if _is_marked(group, "train")]:
        _logger.warning(
            "The tasks' own `split` puts the same %s on both sides, which flatters the held-out "
            "result. See task %r, and move such tasks to one side.",
            "skill" if by == "skill" else "instruction",
            leaking[0][0].task_id,
        )
    return [task for group in marked for task in group if task.split != "train"]


def _draw(groups: list[_Group], quota: int, by: str) -> list[Task]:
    """About `quota` tasks from shuffled groups, with a fair share of those that need no skill."""
    free = [group for group in groups if not _is_marked(group, "train")]
    labelled = [group for group in free if _skill_counts(group)]
    unlabelled = [group for group in free if not _skill_counts(group)]
    share = quota * sum(map(len, unlabelled)) // max(1, sum(map(len, free)))
    chosen = _fill(unlabelled, share)
    quota -= len(chosen)
    if by == "task":
        tasks_of_skill = _skill_counts(task for group in groups for task in group)
        if drawn := _fill(labelled, quota, tasks_of_skill):
            return chosen + drawn
    drawn = _fill(labelled, quota) or min(labelled, key=len, default=[])
    if by == "task" and drawn:
        _logger.warning("Some held-out skills have no training task. Add more tasks for each.")
    return chosen + drawn or min(free, key=len, default=[])


def _fill(groups: list[_Group], quota: int, remaining: Counter[str] | None = None) -> list[Task]:
    """The first groups that fit the quota and leave each skill one of its `remaining` tasks."""
    chosen: list[Task] = []
    for group in groups:
        if len(chosen) + len(group) > quota:
            continue
        if remaining is not None:
            needed = _skill_counts(group)
            if any(remaining[skill] <= count for skill, count in needed.items()):
                continue
            remaining.subtract(needed)
        chosen += group
    return chosen


def _is_marked(group: _Group, side: str) -> bool:
    return any(task.split == side for task in group)


def _skill_counts(tasks: Iterable[Task]) -> Counter[str]:
    return Counter(skill for task in tasks for skill in task.skills)


def _why_one_side_is_empty(tasks: Sequence[Task], by: str, purpose: str) -> str:
    if not any(task.trainable for task in tasks):
        fix = "Their benchmark may only be evaluated on: use `skillgate eval`, or add other tasks."
    elif any(task.split for task in tasks):
        fix = "Mark some tasks `train` and others `eval`, or remove the `split` field."
    elif by == "skill":
        fix = "Add tasks that share no right skill with the others, or split by task."
    else:
        fix = "Give at least two tasks with different instructions."
    return f"No task is left to {purpose}, out of {len(tasks)}. {fix}"
