import dataclasses

import numpy as np
import pytest

import skillgate_jax as sg
from skillgate_jax.training.exercises import Exercises
from tests.episodes import SLATE

LIBRARY = {name: sg.Skill(name, f"About {name}.", "") for name in SLATE.names}


def drawn(problems, excerpts=False, lessons=100):
    exercises, rng = Exercises(problems, excerpts=excerpts), np.random.default_rng(0)
    lessons = [exercises.draw(problem, rng) for problem in (problems * lessons)[:lessons]]
    return [(shown.slate.names, *each) for shown, asked in lessons for each in asked]


def selection(instruction, *skills, slate=SLATE):
    return sg.Problem(sg.Task(task_id="t", instruction=instruction, skills=skills), slate, LIBRARY)


def test_skills_are_withheld_as_often_as_training_slates_lack_theirs():
    problems = sg.load_suite(sg.DataConfig(no_oracle=0.3)).train
    needs = {p.task.instruction: p.task.skills[0] for p in problems if p.task.skills}
    exercises = drawn(problems)
    assert all(skill == needs[instruction] for _, instruction, skill in exercises)
    withheld = [skill not in listed for listed, _, skill in exercises]
    assert np.mean(withheld) == pytest.approx(0.3, abs=0.05)


def test_nothing_is_withheld_where_every_slate_has_its_skill():
    exercises = drawn(sg.load_suite(sg.DataConfig()).train)
    assert {(len(listed), skill in listed) for listed, _, skill in exercises} == {(16, True)}


def test_of_a_tasks_skills_one_that_is_still_listed_is_its_answer():
    first, second, third = SLATE.names
    lacking = selection("Other.", third, slate=sg.Slate.of({first: sg.Category.MISLEADING}))
    exercises = drawn([selection("Either.", first, second), lacking])
    seen = {(first in x, second in x, answer) for x, text, answer in exercises if text == "Either."}
    assert seen == {
        *((listed, listed, name) for listed in (True, False) for name in (first, second)),
        (True, False, first),
        (False, True, second),
    }


def test_an_unlabelled_graded_task_is_never_one_to_decline():
    labelled = sg.load_suite(sg.DataConfig()).train[0]
    unlabelled = sg.Problem(
        dataclasses.replace(labelled.task, skills=()),
        sg.Slate.of(dict.fromkeys(labelled.slate.names, sg.Category.RELEVANT)),
        labelled.library,
    )
    assert {answer for *_, answer in drawn([labelled, unlabelled])} == set(labelled.task.skills)
    assert not drawn([unlabelled])
