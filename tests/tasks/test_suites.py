import importlib.resources

from skillgate_jax.analysis.summary import names_its_skill
from skillgate_jax.settings import DataConfig
from skillgate_jax.tasks.suites import load_suite

DATA = importlib.resources.files("skillgate_data")
EXAMPLE = DataConfig(skills=str(DATA / "skills"), tasks=str(DATA / "tasks.csv"))


def test_held_out_skills_are_on_no_training_slate():
    suite = load_suite(EXAMPLE.replace(split="skill"))
    held_out = {name for problem in suite.eval for name in problem.task.skills}
    assert held_out
    assert not held_out & {name for problem in suite.train for name in problem.slate.names}


def test_a_task_keeps_its_slate_when_everything_is_held_out():
    split, everything = load_suite(EXAMPLE), load_suite(EXAMPLE, hold_out_all=True)
    slates = {problem.task.task_id: problem.slate for problem in everything.eval}
    assert len(slates) == len(split.train) + len(split.eval)
    assert all(slates[problem.task.task_id] == problem.slate for problem in split.eval)


def test_all_lists_the_whole_library():
    [problem, *_] = load_suite(EXAMPLE.replace(slate_size="all")).eval
    assert sorted(problem.slate.names) == sorted(problem.library)


def test_naming_agrees_with_the_labels_of_real_tasks(outside_data):
    config = DataConfig(
        skills=outside_data / "skills", tasks=outside_data / "selection/nvidia.jsonl"
    )
    problems = load_suite(config, hold_out_all=True).eval
    assert len(problems) == 982
    assert [names_its_skill(p) for p in problems] == [
        p.task.fields["names_skill"] for p in problems
    ]
