"""Each method's advantages against a case worked out by hand. No model is run but for DPO."""

import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import skillgate_jax as sg
import skillgate_kernels as sk
from skillgate_jax.agent.chat import Chat
from skillgate_jax.agent.trajectory import ReadAction, Stop, TokenRecord
from skillgate_jax.progress import Progress
from skillgate_jax.training import imitation, rules
from skillgate_jax.training.batch import Suffix
from skillgate_jax.training.method import Method
from skillgate_jax.training.methods import METHODS, find_method, require_workable
from skillgate_jax.training.update import update
from tests.episodes import LIBRARY, SLATE, problem
from tests.kernels.batches import pad_reads
from tests.tiny import assert_trees_close, nudged
from tests.training.steps import step_gradient

SKILLS = dict(zip("omi", SLATE.names, strict=True)) | {"x": "invented"}
NO_SLATE = sg.Slate((), ())
A = 0.75**0.5  # The advantage of a pass among two passes and two failures.


def episode(reads, score, group=0, slate=SLATE):
    """Of 20 tokens. Read n is tokens 4n to 4n + 3, and the middle two are its name."""
    actions = tuple(
        ReadAction(
            *(name, slate.category(name), (name,), n, (0, 0), (0, 0)),
            *((4 * n, 4 * n + 4), (4 * n + 1, 4 * n + 3)),
        )
        for n, name in enumerate(map(SKILLS.get, reads))
    )
    record = TokenRecord(np.ones(3, np.int32), np.arange(20), ((0, 20),), np.zeros(20))
    fields = {"task_id": "t", "messages": [], "stop": Stop.ANSWERED, "tokens": record}
    return sg.Trajectory(group=group, slate=slate, reads=actions, score=score, **fields)


def batch_of(reads, scores):
    return sg.make_batch([episode(*pair) for pair in zip(reads, scores, strict=True)])


def close(actual, expected):
    np.testing.assert_allclose(actual, expected, atol=1e-5)


def trained_on(method, batch):
    """The batch and the credit that reach the train step, and the step's metrics."""
    seen = []

    def train_step(state, batch, credit):
        seen.extend([batch, credit])
        return state, dict(sk.two_channel_loss(*[batch.sampled_log_probs] * 3, credit)[1])

    metrics = update(0, train_step, batch, method, 0.2)[2]
    assert not [name for name in metrics if name.startswith("violation/") and metrics[name]]
    return seen


@pytest.mark.parametrize(
    ("name", "first_reads", "second_read", "in_call", "at_work"),
    [
        ("skillgate", [0.6, 0.6, -0.4, -0.4], -0.4, 0, 80 / 60),
        ("action_credit", [0.4, 0.4, -0.6, 0.4], -0.6, 0, 80 / 60),
        ("task_mask_only", [0] * 4, 0, 0, 80 / 60),
        ("outcome_only", [0] * 4, 0, 1, 1),
        ("skill_free", [0] * 4, 0, 1, 1),
    ],
)
def test_the_papers_worked_group(name, first_reads, second_read, in_call, at_work):
    _, credit = trained_on(METHODS[name], batch_of(["o", "o", "m", "om"], [1, 0, 1, 0]))
    close(credit.task_advantage, [A, -A, A, -A])
    close(credit.selector_advantage[:, 1], first_reads)
    close(credit.selector_advantage[:, 5], [0, 0, 0, second_read])
    close(credit.task_weight[0, :20], [in_call] * 4 + [at_work] * 16)


def test_action_credit_matches_the_reference_vectors(outside_data):
    cases = map(json.loads, (outside_data / "credit-vectors.jsonl").read_text().splitlines())
    cases = [case for case in cases if case["utility"] == "first_oracle"]
    assert cases
    for case in cases:
        reads = [[[read[f] for f in sk.Reads._fields[1:]] for read in row] for row in case["reads"]]
        given = {key: np.array(case[key]) for key in ("rewards", "group_ids", "assistant_mask")}
        batch = batch_of(["o"], [1])._replace(reads=pad_reads(reads), **given)
        credit = METHODS["action_credit"].credit(batch)
        for name in ("task_advantage", "task_weight", "selector_weight", "selector_advantage"):
            np.testing.assert_allclose(getattr(credit, name), case["expected"][name], 1e-4, 2e-7)


@pytest.mark.parametrize(
    ("reads", "scores", "expected"),
    [
        # Passes: e = ±1, so B = ±0.3. Failures: e = ±0.625. The harm, 0.4875, is under A.
        (["o", "om", "o", ""], [1, 1, 0, 0], [A + 0.3, A - 0.3, -A + 0.1875, -A - 0.1875]),
        # e = 1.5 and -0.5, so the cap of 0.4 binds.
        (["o", "m", "m", "m"], [0] * 4, [0.4, -0.4 / 3, -0.4 / 3, -0.4 / 3]),
        # The std is sqrt(0.7075 / 3), the gap 0.205919 and the harm 0.3: B shrinks to half the gap.
        (
            ["m", "m", "o", "m"],
            [1, 1, 0.9, 0],
            [0.566278, 0.566278, 0.360359 + 0.102959, -1.492915 - 0.102959],
        ),
    ],
)
def test_trajectory_bonus(reads, scores, expected):
    _, credit = trained_on(METHODS["trajectory_bonus"], batch_of(reads, scores))
    close(credit.task_advantage, expected)
    close(credit.task_weight[:, :20], 1)


@pytest.mark.parametrize(
    ("alone", "helped", "expected", "rows"),
    [
        ([1, 0], [1, 1], [0.5**0.5, -(0.5**0.5), 0.25, 0.25], [1, 1, 1, 1]),
        # The tied group is left out, and its rewards still count.
        ([0, 0], [1, 0], [0, 0, 0.5**0.5 + 0.25, -(0.5**0.5) + 0.25], [0, 0, 1, 1]),
        ([1, 0], [0.4, 0.4], [0.5**0.5, -(0.5**0.5), -0.05, -0.05], [1, 1, 0, 0]),
    ],
)
def test_group_regret(alone, helped, expected, rows):
    played = [episode("", r, 0, NO_SLATE) for r in alone] + [episode("o", r, 1) for r in helped]
    batch, credit = trained_on(METHODS["group_regret"], sg.make_batch(played))
    close(credit.task_advantage, expected)
    close(credit.task_weight[:, 0], rows)
    assert batch.assistant_mask.sum() == credit.token_count == 20 * sum(rows)


def test_skill1_ranks_against_running_utilities():
    state = {SKILLS["o"]: 0.8, SKILLS["m"]: 0.2}  # The third skill is still at 0.5.
    batch = batch_of(["o", "m", "mo", "x"], [1, 0, 1, 0])._replace(state=state)
    _, credit = trained_on(METHODS["skill1"], batch)
    both = (0.2 + 0.8 * 0.630930) / (0.8 + 0.5 * 0.630930)
    close(credit.selector_advantage[:, 1], np.array([1, 0.25, both, 0]) - (1.25 + 2 * both) / 5)
    close(credit.task_weight[0, :5], np.array([1, 0, 0, 1, 1]) * 80 / 70)
    assert rules.skill1_utilities(batch) == pytest.approx({SKILLS["o"]: 0.838, SKILLS["m"]: 0.262})


def test_a_suffix_is_a_row_in_its_rollouts_context():
    batch = sg.make_batch([episode("o", 1), episode("m", 0)], [(1, Suffix(2, [7, 8]))])
    assert (batch.suffix_of.tolist(), batch.group_ids.tolist()) == ([-1, -1, 1], [0, 0, 0])
    assert batch.tokens[2, :4].tolist() == [0, 1, 7, 8]
    assert np.flatnonzero(batch.assistant_mask[2]).tolist() == [2, 3]
    close(rules.skillgate(batch).task_advantage, [0.5**0.5, -(0.5**0.5), 0])


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (lambda batch: batch.rewards, "must return a Credit"),
        (lambda b: rules.skillgate(b)._replace(task_advantage=np.ones(9)), "has the shape"),
        (lambda b: rules.skillgate(b)._replace(task_advantage=b.rewards), "not finite"),
    ],
)
def test_a_faulty_rule_is_told_what_is_wrong(rule, message):
    with pytest.raises(sg.UserError, match=message):
        trained_on(Method(rule), batch_of(["o", "o", "m", "m"], [1, None, 0, 0]))


def test_methods_are_found_by_name_path_or_value():
    path = "skillgate_jax.training.rules:action_credit"
    assert find_method(path) == find_method(rules.action_credit)
    assert find_method(METHODS["skill1"])[0] == "skill1"
    mistakes = {"skilgate": "Did you mean", "no.py:x": "cannot be loaded", "os:sep": "is a str"}
    for given, message in mistakes.items():
        with pytest.raises(sg.UserError, match=message):
            find_method(given)
    with pytest.raises(sg.UserError, match="multiple"):
        require_workable(METHODS["group_regret"], sg.TrainConfig(groups_per_step=3), [problem()])


def test_dpo_has_the_gradient_of_its_loss_though_pairs_are_split(lora_policy):
    config, policy = sg.TrainConfig(system_prompt="Skills:"), nudged(lora_policy, 0.05, seed=1)
    slate = sg.Slate(SLATE.names, (sg.Category.ORACLE, *[sg.Category.MISLEADING] * 2))
    problems = [sg.Problem(problem(text).task, slate, LIBRARY) for text in ("Join.", "Merge it.")]
    chat = Chat(policy, config)
    pairs = [
        p for n, each in enumerate(problems) for p in imitation.pairs_of(chat, each, config, n)
    ]
    records = [turn.tokens for pair in pairs for turn in pair]
    ids, mask = np.zeros((8, 160), np.int32), np.zeros((8, 160))
    for row, record in enumerate(records):
        end = len(record.prompt) + len(record.response)
        ids[row, :end], mask[row, len(record.prompt) : end] = [*record.prompt, *record.response], 1

    def scores(policy):
        return (policy.log_probs(ids) * mask[:, 1:]).sum(axis=1)

    def brute_force(weights):
        ratios = scores(policy.with_weights(weights)) - scores(lora_policy)
        return -jnp.mean(jax.nn.log_sigmoid(0.3 * (ratios[::2] - ratios[1::2])))

    expected, gradient = jax.value_and_grad(brute_force)(policy.weights)
    batch, weights, loss = imitation.dpo_targets(policy, lora_policy, pairs, beta=0.3)
    _, got = step_gradient(policy, policy, batch, weights, sg.supervised_loss, micro_batch_tokens=1)
    assert loss == pytest.approx(float(expected), rel=1e-3)
    assert_trees_close(got, gradient, 1e-3)


@pytest.mark.parametrize("name", ["selection_bc", "selskill_dpo"])
def test_a_supervised_method_that_diverges_names_its_own_rate(lora_policy, name):
    damaged = lora_policy.with_weights(jax.tree.map(lambda x: x * jnp.nan, lora_policy.weights))
    config = sg.TrainConfig(system_prompt="Skills:", method=name)
    with pytest.raises(sg.UserError, match=r"(BC|DPO): the loss is not finite.*--supervised_rate"):
        METHODS[name].fit(damaged, [problem()], config, Progress(quiet=True))
