import asyncio
import collections

import pytest
import scipy.stats

from skillgate_jax.agent.calls import format_call, parse_calls
from skillgate_jax.agent.tools import run_tool
from skillgate_jax.settings import DataConfig
from skillgate_jax.skills.slate import Category
from skillgate_jax.tasks.benchmark import benchmark_suite
from skillgate_jax.tasks.memory_workspace import MemoryWorkspace
from skillgate_jax.tasks.problem import fingerprint


@pytest.fixture(scope="module")
def suite():
    return benchmark_suite(DataConfig())


def family(problem):
    slate = problem.slate
    return [n for n in slate.names if slate.category(n) in (Category.ORACLE, Category.MISLEADING)]


def score(problem, names, skip=0):
    async def follow():
        workspace = MemoryWorkspace(problem.task.files)
        for name in names:
            for use in problem.task.follow(problem.library[name])[skip:]:
                assert (await run_tool(parse_calls(format_call(*use))[0], workspace)).ok
        return await problem.task.verifier(workspace)

    return asyncio.run(follow())


def test_slates_are_one_five_five_five(suite):
    for problem in suite.train + suite.eval:
        assert sorted(collections.Counter(problem.slate.categories).values()) == [1, 5, 5, 5]
        assert problem.slate.oracles == problem.task.skills


@pytest.mark.parametrize("horizon", [1, 8, 25])
def test_only_all_of_the_oracles_steps_pass(horizon):
    for problem in benchmark_suite(DataConfig(horizon=horizon)).eval[:10]:
        oracle = problem.task.skills
        assert len(problem.task.follow(problem.library[oracle[0]])) == horizon
        assert [name for name in problem.slate.names if score(problem, [name])] == list(oracle)
        assert score(problem, oracle, skip=1) == score(problem, []) == 0


def test_the_slate_does_not_tell_which_of_a_family_is_right(suite):
    places, alphabetical, with_twin = collections.Counter(), collections.Counter(), [0, 0]
    for problem in suite.train:
        [oracle], members = problem.task.skills, family(problem)
        places[members.index(oracle)] += 1
        alphabetical[sorted(members).index(oracle)] += 1
        others = {name.split("-")[1] for name in problem.slate.names if name not in members}
        twinned = [name for name in members if name.split("-")[1] in others]
        with_twin[0] += oracle in twinned
        with_twin[1] += len(twinned) / len(members)
    for counts in (places, alphabetical):
        assert len(counts) == 6
        assert scipy.stats.chisquare(list(counts.values())).pvalue > 0.01
    assert with_twin[0] == pytest.approx(with_twin[1], abs=50)


@pytest.mark.parametrize("difficulty", [0.0, 0.5, 1.0])
def test_training_validation_and_test_share_no_skill(difficulty):
    test = benchmark_suite(DataConfig(difficulty=difficulty))
    validation = benchmark_suite(DataConfig(difficulty=difficulty, eval_split="validation"))
    sides = [
        {n for p in side for n in p.slate.names}
        for side in (test.train, test.eval, validation.eval)
    ]
    assert len(set.union(*sides)) == sum(map(len, sides))
    assert fingerprint(test.train) == fingerprint(validation.train)


@pytest.mark.parametrize(("difficulty", "shared_words"), [(0.0, 2), (0.5, 1), (1.0, 0)])
def test_difficulty_takes_the_tasks_words_out_of_the_name(difficulty, shared_words):
    for problem in benchmark_suite(DataConfig(difficulty=difficulty)).eval:
        words = problem.task.skills[0].split("-")
        assert sum(w.rstrip("y") in problem.task.instruction for w in words) == shared_words


def test_the_data_seed_alone_decides_the_tasks(suite):
    assert fingerprint(benchmark_suite(DataConfig()).eval) == fingerprint(suite.eval)
    assert fingerprint(benchmark_suite(DataConfig(data_seed=1)).eval) != fingerprint(suite.eval)


def test_horizons_can_be_mixed():
    problems = benchmark_suite(DataConfig(min_horizon=2, horizon=4)).train
    assert {len(p.task.follow(p.library[p.task.skills[0]])) for p in problems} == {2, 3, 4}


@pytest.mark.parametrize("difficulty", [0.0, 1.0])
def test_a_task_without_an_oracle_differs_in_one_sibling_and_is_passed_by_doing_nothing(difficulty):
    plain, mixed = (
        benchmark_suite(DataConfig(difficulty=difficulty, no_oracle=share)) for share in (0, 0.2)
    )
    changed = [(a, b) for a, b in zip(plain.eval, mixed.eval, strict=True) if a.slate != b.slate]
    assert len(changed) == 10
    assert sum(not problem.task.skills for problem in mixed.train) == 200
    for before, after in changed:
        [oracle], [stand_in] = before.task.skills, {*after.slate.names} - {*before.slate.names}
        assert after.task.instruction == before.task.instruction
        assert {*family(after)} == {*family(before), stand_in} - {oracle}
        assert stand_in.split("-")[0] == oracle.split("-")[0]
        assert after.library[stand_in].description != after.library[oracle].description
        assert score(after, []) == 1
        assert not any(score(after, [name]) for name in after.slate.names)


def test_the_tasks_are_those_that_stored_runs_have(suite):
    assert fingerprint(suite.train + suite.eval).startswith("93c78f17fc44c024")
