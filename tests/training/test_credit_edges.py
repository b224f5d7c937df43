"""The credit rules and the batch, with several tasks, repeated reads and missing scores."""

import dataclasses

import numpy as np
import pytest

import skillgate_jax as sg
from skillgate_jax.agent.trajectory import Stop
from skillgate_jax.training import rules
from skillgate_jax.training.layout import lay_out
from tests.training.test_methods import NO_SLATE, SKILLS, batch_of, close, episode


def with_and_without(alone, helped, task="t"):
    played = [episode("", score, f"{task} alone", NO_SLATE) for score in alone]
    played += [episode("o", score, f"{task} helped") for score in helped]
    return [dataclasses.replace(each, task_id=task) for each in played]


def test_action_credit_pays_for_the_oracle_once():
    credit = rules.action_credit(batch_of(["oo", "m"], [1, 1]))
    close(credit.selector_advantage[0, [1, 5]], [2 / 3, -1 / 3])


def test_regret_is_of_a_tasks_own_scored_rollouts():
    gains = with_and_without([0, 0, None], [1, 1], "gains")
    batch = sg.make_batch(gains + with_and_without([1, 1], [0.5, 0.5], "loses"))
    close(rules.group_regret(batch).task_advantage, [0, 0, 0, 0.5, 0.5, 0, 0, -0.25, -0.25])


@pytest.mark.parametrize(
    ("alone", "helped", "kept"),
    [
        ([1, 1], [0.5, 0.5], [0, 0, 1, 1]),  # Harm counts as help does.
        ([1, None], [1, 1], [0, 0, 0, 0]),  # No score is no failure.
    ],
)
def test_which_groups_regret_keeps(alone, helped, kept):
    close(rules.mixed_or_regretted(sg.make_batch(with_and_without(alone, helped))), kept)


def test_a_bonus_is_relative_to_the_unbroken_rollouts_of_its_group():
    broken = dataclasses.replace(episode("o", None), stop=Stop.BROKEN)
    played = [episode("o", 0), episode("m", 0), broken, episode("o", 0, 1), episode("o", 0, 1)]
    close(rules.trajectory_bonus(sg.make_batch(played)).task_advantage, [0.3, -0.3, 0, 0, 0])


def test_a_pass_ends_above_a_failure_with_the_same_score():
    lenient = dataclasses.replace(episode("m", 0.5), pass_score=0.5)
    passed, failed = rules.trajectory_bonus(
        sg.make_batch([lenient, episode("o", 0.5)])
    ).task_advantage
    assert passed > 0 > failed


def test_skill1_counts_a_skill_once_in_a_rollout_and_needs_a_score_to_learn():
    batch = batch_of(["oo", "m", "i"], [1, 0, None])._replace(state={SKILLS["o"]: 0.8})
    rankings = np.array([1, 0.5 / 0.8, 0.5 / 0.8])
    close(rules.skill1(batch).selector_advantage[:, 1], rankings - (2 + 2 * 0.5 / 0.8) / 4)
    assert rules.skill1_utilities(batch) == pytest.approx({SKILLS["o"]: 0.82, SKILLS["m"]: 0.45})


def test_a_rollout_whose_reads_share_a_name_token_is_left_out():
    clean = episode("o", 1)
    batch = sg.make_batch([dataclasses.replace(clean, reads=clean.reads * 2), clean])
    assert batch.assistant_mask.any(axis=1).tolist() == [False, True]


def test_a_row_that_is_left_out_keeps_no_token_read_or_reward():
    kept = batch_of(["o", "m"], [1, 0]).keeping(np.array([True, False]))
    for array in (kept.assistant_mask, kept.reads.valid, np.isfinite(kept.rewards)[:, None]):
        assert array.any(axis=1).tolist() == [True, False]


def test_equal_tokens_that_were_sampled_in_other_places_are_scored_apart():
    whole = episode("", 1)
    gapped = dataclasses.replace(whole.tokens, turn_spans=((0, 5), (9, 20)))
    batch = sg.make_batch([whole, dataclasses.replace(whole, tokens=gapped)])
    [one_pass] = lay_out(batch, (), devices=1, micro_batch_tokens=999)
    assert sorted(one_pass.micro_batches.counts.ravel()) == [16, 20]


def test_a_target_lands_once_on_its_own_token_and_nowhere_else():
    whole = episode("", 1)
    gapped = dataclasses.replace(whole.tokens, turn_spans=((0, 5), (9, 12)))
    other = dataclasses.replace(episode("", 0, 1), tokens=gapped)
    batch = sg.make_batch([whole, whole, other])
    targets = 1.0 + np.arange(batch.tokens.size).reshape(batch.tokens.shape)
    passes = lay_out(batch, targets, devices=1, micro_batch_tokens=999)
    placed = np.concatenate([each.micro_batches.targets.ravel() for each in passes])
    assert sorted(placed[placed != 0]) == targets[batch.assistant_mask].tolist()


def test_a_tools_result_gets_no_weight():
    whole = episode("", 1)
    gapped = dataclasses.replace(whole.tokens, turn_spans=((0, 5), (9, 12)))
    credit = rules.skillgate(sg.make_batch([dataclasses.replace(whole, tokens=gapped)]))
    assert np.flatnonzero(credit.task_weight).tolist() == [*range(5), *range(9, 12)]
