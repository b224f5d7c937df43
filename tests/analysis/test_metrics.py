import dataclasses

import numpy as np
import pytest
import rich.console

from skillgate_jax.agent.preferences import read_call
from skillgate_jax.agent.trajectory import Stop
from skillgate_jax.analysis.intervals import mean_interval
from skillgate_jax.analysis.metrics import summarise
from skillgate_jax.analysis.results import summary_tables
from skillgate_jax.analysis.summary import summarise_held_out
from skillgate_jax.skills.slate import Category, Slate
from tests.episodes import NO, RIGHT, WRONG, YES, act, problem

PROBLEMS = [problem("Join."), problem("Use CSV merge.")]


@pytest.fixture(scope="module")
def trials(policy):
    scripts = [
        [RIGHT, YES, "Done."],
        [RIGHT, RIGHT, YES, "Done."],
        [WRONG, RIGHT, NO, "Done."],
        [read_call("invented"), "Done."],
    ]
    return act(policy, scripts, PROBLEMS)


def test_a_block_matches_a_count_by_hand_and_leaves_broken_trials_out(trials):
    broken = dataclasses.replace(trials[0], stop=Stop.BROKEN, score=None)
    block = summarise([*trials, broken])
    assert block.pop("intervals")["success"] == [0.0, 1.0]
    assert block == {
        "tasks": 2,
        "trials": 4,
        "broken": 1,
        "success": 2 / 4,
        "oracle_exposure": 3 / 4,
        "misleading_exposure": 1 / 4,
        "clean_oracle": 1 / 4,
        "reads_per_trial": 5 / 4,
        "grader_mean": 2 / 4,
        "any_read": 1.0,
        "missed_read": 0.0,
        "needless_read": None,
        "oracle_given_read": 3 / 4,
        "first_read_oracle": 2 / 4,  # The third read csv-split first, though that sorts last.
        "turns": (3 + 4 + 4 + 2) / 4,
        "input_tokens": np.mean(
            [sum(len(t.tokens.prompt) + start for start, _ in t.tokens.turn_spans) for t in trials]
        ),
        "output_tokens": np.mean([t.tokens.assistant_mask.sum() for t in trials]),
        "pass_at_k": 1 / 2,
    }


def test_success_is_null_without_a_verifier(trials):
    assert summarise([dataclasses.replace(t, score=None) for t in trials])["success"] is None


def test_intervals_resample_tasks_and_not_trials():
    # 100 tasks that always or never pass: the spread is that of 100 coins, not of 400.
    low, high = mean_interval([4, 0] * 50, [4] * 100)
    np.testing.assert_allclose([low, high], [0.5 - 0.098, 0.5 + 0.098], atol=0.01)


def test_tasks_that_all_agree_get_wilsons_interval():
    np.testing.assert_allclose(mean_interval([4] * 50, [4] * 50), [50 / 53.8415, 1], atol=1e-4)


def test_the_table_parts_tasks_by_naming_and_says_who_is_ahead(trials):
    yardsticks = {"untuned_top1": [0.0, 0.0], "bm25_top1": [0.0, 1.0]}
    summary = summarise_held_out(PROBLEMS, {"before": trials, "after": trials}, yardsticks)
    parts = summary["by_naming"]
    assert (parts["named"]["after"]["success"], parts["named"]["bm25_top1"]) == (0.0, 1.0)
    assert (parts["unnamed"]["after"]["success"], parts["unnamed"]["bm25_top1"]) == (1.0, 0.0)
    console = rich.console.Console(record=True, width=100)
    console.print(*summary_tables(summary))
    text = console.export_text()
    assert "25.0% [0.0, 50.0]" in text
    assert text.count("The policy trails the top choice of BM25.") == 2


def test_a_task_that_needs_no_skill_is_in_no_oracle_rate(policy, trials):
    needless = dataclasses.replace(problem("Hello."), slate=Slate(("poems",), (Category.RELEVANT,)))
    blocks = {"after": [trials[0], *act(policy, [["Hi."]], [needless])]}
    yardsticks = {"untuned_top1": [1.0, 0.0], "bm25_top1": [1.0, 0.0]}
    both = summarise_held_out([PROBLEMS[0], needless], blocks, yardsticks)
    assert (both["after"]["trials"], both["after"]["clean_oracle"], both["bm25_top1"]) == (2, 1, 1)
    alone = summarise_held_out([needless], blocks, {name: [0.0] for name in yardsticks})
    assert (alone["after"]["clean_oracle"], alone["bm25_top1"]) == (None, None)
    rich.console.Console(quiet=True).print(*summary_tables(alone))
