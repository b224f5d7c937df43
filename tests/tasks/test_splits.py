import dataclasses

import hypothesis
import pytest
from hypothesis import strategies as st

from skillgate_jax.errors import UserError
from skillgate_jax.tasks.splits import split_tasks
from skillgate_jax.tasks.task import Task


def task(task_id, skills, split=None, instruction=None):
    """A task whose skills are the letters of `skills`."""
    text = instruction or f"Do {task_id}"
    return Task(task_id=str(task_id), instruction=text, skills=tuple(skills), split=split)


def skills_of(tasks):
    return {skill for task in tasks for skill in task.skills}


TASKS = [task(f"{skill}{i}", skill) for skill in "abcdefghij" for i in range(5)]


@pytest.mark.parametrize(("held_out", "size"), [(0.2, 10), (0.99, 40)])
def test_by_task_every_skill_trains(held_out, size):
    split = split_tasks(TASKS, by="task", held_out=held_out)
    assert len(split.eval) == size
    assert skills_of(split.train) == set("abcdefghij")
    assert not split.held_out_skills


def test_by_skill_holds_out_whole_skills():
    split = split_tasks(TASKS, by="skill")
    assert (len(split.eval), len(split.held_out_skills)) == (10, 2)
    assert split.held_out_skills == skills_of(split.eval)


@pytest.mark.parametrize(("by", "cap", "size"), [("task", 7, 7), ("skill", 7, 5), ("skill", 2, 5)])
def test_the_cap_never_divides_a_skill(by, cap, size):
    assert len(split_tasks(TASKS, by=by, max_held_out=cap).eval) == size


def test_the_draw_follows_the_seed_and_not_the_order():
    held_out = split_tasks(TASKS, by="task").eval
    assert split_tasks(TASKS[::-1], by="task").eval == held_out[::-1]
    assert split_tasks(TASKS, by="task", seed=1).eval != held_out


def test_tasks_that_need_no_skill_get_their_share():
    split = split_tasks(TASKS + [task(i, "") for i in range(25)], by="skill")
    assert [bool(task.skills) for task in split.eval] == [True] * 10 + [False] * 5


def test_one_task_for_each_skill_still_splits(caplog):
    assert len(split_tasks(TASKS[::5], by="task").eval) == 2
    assert "no training task" in caplog.text


def test_the_users_evaluation_tasks_win():
    mine, twin = task("mine", "z", "eval"), task("twin", "z", instruction="do  MINE")
    split = split_tasks([*TASKS, mine, twin], by="skill", max_held_out=1)
    assert (split.eval, split.held_out_skills) == ((mine, twin), {"z"})


def test_the_users_training_tasks_win():
    free = task("free", "a")
    assert split_tasks([*(task(i, "a", "train") for i in range(9)), free], by="task").eval == (
        free,
    )


def test_a_users_split_that_leaks_is_kept_and_reported(caplog):
    first, second = task(1, "a", "train"), task(2, "ab", "eval")
    split = split_tasks([first, second], by="skill")
    assert (split.train, split.eval, split.held_out_skills) == ((first,), (second,), {"b"})
    assert "the same skill on both sides" in caplog.text


@pytest.mark.parametrize(
    ("tasks", "settings", "cause"),
    [
        (TASKS[:1], {"by": "task"}, "two tasks with different instructions"),
        (TASKS[:5], {"by": "skill"}, "or split by task"),
        ([task(1, "a", "eval")], {"by": "task"}, "left to train on"),
        ([task(1, "a", "train")], {"by": "task"}, "left to hold out"),
        (TASKS, {"by": "row"}, "split='row'"),
        (TASKS, {"by": "task", "held_out": 20}, "held_out=20"),
        (TASKS, {"by": "task", "max_held_out": 0}, "max_held_out=0"),
    ],
)
def test_refuses_mistakes(tasks, settings, cause):
    with pytest.raises(UserError, match=cause):
        split_tasks(tasks, **settings)


@hypothesis.given(
    st.lists(
        st.tuples(st.sets(st.sampled_from("abcdef"), max_size=2), st.sampled_from("stuvwxyz"))
    ),
    st.sampled_from(["task", "skill"]),
    st.floats(0.01, 0.99),
)
def test_nothing_is_lost_and_nothing_leaks(rows, by, held_out):
    tasks = [task(i, skills, instruction=text) for i, (skills, text) in enumerate(rows)]
    tasks += [task("p", "p"), task("q", "q")]
    split = split_tasks(tasks, by=by, held_out=held_out)
    assert sorted(split.train + split.eval, key=tasks.index) == tasks
    assert {t.instruction for t in split.train}.isdisjoint(t.instruction for t in split.eval)
    if by == "skill":
        assert split.held_out_skills == skills_of(split.eval)
        assert split.held_out_skills.isdisjoint(skills_of(split.train))


@pytest.mark.parametrize("by", ["task", "skill"])
def test_a_benchmark_that_must_not_be_trained_on_is_held_out_besides_the_draw(by, caplog):
    barred = [
        dataclasses.replace(task(n, "", side), trainable=False)
        for n, side in enumerate([None, "train"])
    ]
    split = split_tasks([*TASKS, *barred], by=by)
    assert split.train == split_tasks(TASKS, by=by).train
    assert "may only be evaluated on" in caplog.text
    with pytest.raises(UserError, match="use `skillgate eval`"):
        split_tasks(barred, by=by)
