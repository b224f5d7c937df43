"""The gradients of the methods that go past the paper, against their losses written out plainly."""

import copy
import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import skillgate_jax as sg
from skillgate_jax.agent.chat import Chat
from skillgate_jax.agent.preferences import read_call
from skillgate_jax.analysis.metrics import means
from skillgate_jax.training import exact, loop, worth
from skillgate_jax.training.collection import Collected
from skillgate_jax.training.methods import METHODS
from tests.episodes import LIBRARY, NO, RIGHT, SLATE, WRONG, YES, act, problem
from tests.tiny import assert_trees_close
from tests.training.steps import KEEP_GRADIENT, step_gradient
from tests.training.test_methods import batch_of

LOSS = sg.TwoChannelLoss(selector_coef=0.2, kl_coef=0.0)
OPENING = RIGHT[: RIGHT.index("csv-merge")]
MISLED = sg.Slate(SLATE.names, (sg.Category.MISLEADING,) * 3)
UNLABELLED = sg.Slate(SLATE.names, (sg.Category.RELEVANT,) * 3)
SCRIPTS = [
    [RIGHT, YES, "Done."],
    [WRONG, NO, "Done."],
    [NO, read_call("invented"), WRONG, "Done."],
    ["No."],
]


def on(slate, **fields):
    return sg.Problem(problem(**fields).task, slate, LIBRARY)


def batch_for(name, policy, played):
    method, chat = METHODS[name], Chat(policy)
    suffixes = [(row, s) for row, each in enumerate(played) for s in method.suffixes(each, chat)]
    return sg.make_batch(played, suffixes)._replace(state=method.state)


def assert_gradient(name, policy, played, terms):
    """The task channel is worked out here. A selector's term is (row, context, tokens, weight)."""
    scores, task = np.array([each.score or 0.0 for each in played]), []
    advantages = (scores - scores.mean()) / (scores.std(ddof=1) + 1e-6)
    for row, each in enumerate(played):
        calls = {at for read in each.reads for at in range(*read.call_span)}
        task += [(row, at) for at in np.flatnonzero(each.tokens.assistant_mask) if at not in calls]
    responses = [each.tokens.response.tolist() for each in played]
    responses += [[*responses[row][:at], *tokens] for row, at, tokens, _ in terms]
    prompt = played[0].tokens.prompt.tolist()
    ids = [np.resize(prompt + response, len(prompt) + 256) for response in responses]
    weights = np.zeros((len(ids), 256))
    for row, at in task:
        weights[row, at] = advantages[row] / len(task)
    for row, (_, at, tokens, weight) in enumerate(terms, len(played)):
        weights[row, at : at + len(tokens)] = 0.2 * weight

    def loss(trained):
        return -jnp.sum(weights * policy.with_weights(trained).log_probs(ids)[:, len(prompt) - 1 :])

    batch = batch_for(name, policy, played)
    _, got = step_gradient(policy, policy, batch, METHODS[name].credit(batch), LOSS)
    assert_trees_close(got, jax.grad(loss)(policy.weights))


def sampled(played, row, start, end, advantage):
    return row, start, played[row].tokens.response[start:end].tolist(), advantage


def shared_equally(terms):
    return [(*term[:3], term[3] / sum(len(each[2]) for each in terms)) for term in terms]


def test_exact_raises_the_oracle_at_each_first_read_and_lowers_later_ones(policy):
    played, name = act(policy, SCRIPTS), Chat(policy).encode("csv-merge/")
    terms = [(row, played[row].reads[0].name_span[0], name, 1) for row in range(3)]
    # One of the group's four reads is a clean one of the oracle.
    terms += [sampled(played, 2, *played[2].reads[1].name_span, -1 / 4)]
    assert_gradient("exact", policy, played, shared_equally(terms))


def test_abstain_raises_the_whole_read_where_a_skill_applies(policy):
    played, call = act(policy, SCRIPTS), Chat(policy).encode(f"{OPENING}csv-merge/")
    terms = [(row, played[row].reads[0].call_span[0], call, 1) for row in range(3)]
    terms += [(3, 0, call, 1), sampled(played, 2, *played[2].reads[1].name_span, -1 / 4)]
    assert_gradient("abstain", policy, played, shared_equally(terms))


def test_abstain_raises_declining_and_lowers_reading_where_none_does(policy):
    played, words = act(policy, SCRIPTS, [on(MISLED)]), Chat(policy).encode(exact.DECLINE)
    terms = [(row, played[row].reads[0].call_span[0], words, 1) for row in range(3)]
    terms += [(3, 0, words, 1)]
    for row, each in enumerate(played):  # One rollout in four read nothing.
        terms += [sampled(played, row, r.call_span[0], r.name_span[0], -1 / 4) for r in each.reads]
    assert_gradient("abstain", policy, played, shared_equally(terms))
    assert (means(played)["needless_read"], means(played)["missed_read"]) == (3 / 4, None)


def test_declining_ends_a_selection_task_and_an_unlabelled_task_is_not_taught_to(policy):
    chat = Chat(policy)
    [selection] = act(policy, [[WRONG]], [on(UNLABELLED, verifier=None)])
    [graded] = act(policy, [[WRONG, "Done."]], [on(UNLABELLED)])
    ended = [*chat.encode(exact.DECLINE), chat.end_of_turn]
    assert exact.right_decision(selection, chat) == [(0, ended)]
    assert exact.right_decision(graded, chat) == []
    assert means([graded])["needless_read"] is None


def test_the_decision_comes_after_a_thought(policy):
    chat, thought = Chat(policy), "<think>Hm.</think>\n"
    [played] = act(policy, [[f"{thought}No."]])
    [(at, _)] = exact.right_decision(played, chat)
    assert chat.decode(played.tokens.response[:at].tolist()).text == thought


def test_the_decision_is_where_a_rollout_declined_also_if_it_then_read(policy):
    chat, lookup = Chat(policy), "/skills/csv-?\n"
    [played] = act(policy, [[f"{lookup}{exact.DECLINE} {WRONG}", "Done."]])
    [(at, tokens)] = exact.right_decision(played, chat)
    assert chat.decode(played.tokens.response[:at].tolist()).text == lookup
    assert chat.decode(tokens).text == f"{OPENING}csv-merge/"


def test_a_token_that_joins_the_slash_to_the_name_is_scored_whole(policy):
    joining = dataclasses.replace(policy, tokenizer=copy.deepcopy(policy.tokenizer))
    joining.tokenizer.add_tokens(["/csv", "/poems", "/SK"])
    chat, [played] = Chat(joining), act(joining, [[read_call("poems"), "Done."]])
    [(at, tokens)] = exact.oracle_name(played, chat)
    assert chat.decode(tokens).text == "/csv-merge/SK"
    assert RIGHT.startswith(chat.decode([*played.tokens.response[:at].tolist(), *tokens]).text)


def test_suffixes_leave_the_samplers_gap_alone(policy):
    played = act(policy, SCRIPTS[:2])
    gaps = []
    for name in ("skillgate", "exact"):
        batch = batch_for(name, policy, played)
        metrics, _ = step_gradient(policy, policy, batch, METHODS[name].credit(batch), LOSS)
        gaps.append(metrics["sampler_gap"])
    assert gaps[1] == pytest.approx(gaps[0], rel=1e-4)


def test_label_free_gives_a_lone_read_what_its_skill_has_earned(policy):
    played = act(policy, SCRIPTS, [on(UNLABELLED)])
    # The task's mean is 1/2, so the two skills are worth 3/4 and 1/4, and the four reads 1/4 each.
    spans = [(0, 0, 1 / 2), (2, 0, -1 / 4), (2, 1, -1 / 4)]
    terms = [sampled(played, row, *played[row].reads[n].name_span, x) for row, n, x in spans]
    terms = [(*term[:3], term[3] / (len(terms) * len(term[2]))) for term in terms]
    assert_gradient("label_free", policy, played, terms)


def test_outcomes_are_pooled_over_steps_for_each_task():
    first = batch_of(["o", "o", "m", "mo", "x", "i"], [1, 0, 0, 1, 1, None])
    state = worth.pooled_outcomes(first._replace(state={"other": {"poems": [5, 5]}}))
    assert state == {"other": {"poems": [5, 5]}, "t": {"csv-merge": [1, 2], "csv-split": [0, 1]}}
    # Rewards tie, and the earlier success still tells: (1 + 1/5) / 4 against (0 + 1/5) / 3.
    credit = worth.label_free(batch_of(["o", "m"], [0, 0])._replace(state=state))
    lead = (1.2 / 4 - 0.2 / 3) / 2
    np.testing.assert_allclose(credit.selector_advantage[:, 1], [lead, -lead], rtol=1e-5)


def test_no_label_reaches_label_free(policy, monkeypatch):
    train_step, seen = sg.make_train_step(policy, KEEP_GRADIENT, LOSS), []
    spying = dataclasses.replace(
        METHODS["label_free"], credit=lambda batch: seen.append(batch) or worth.label_free(batch)
    )

    def learnt_with(slate):
        played = Collected(act(policy, SCRIPTS, [on(slate)]), [])
        monkeypatch.setattr(loop, "collect", lambda *_: played)
        start = loop._Learnt(sg.init_train_state(policy, KEEP_GRADIENT), {})
        parts = (train_step, lambda state, step: (state, {}), spying, (), sg.TrainConfig(), [])
        return loop._step(policy, start, *parts)[0]

    swapped = sg.Slate(SLATE.names, SLATE.categories[::-1])
    first, *others = map(learnt_with, (SLATE, swapped, UNLABELLED))
    assert first.method == {"Join them.": {"csv-merge": [1, 1], "csv-split": [0, 1]}}
    for other, batch in zip(others, seen[1:], strict=True):
        jax.tree.map(np.testing.assert_array_equal, other, first)
        jax.tree.map(np.testing.assert_array_equal, batch, seen[0])  # All that the rule is given.
