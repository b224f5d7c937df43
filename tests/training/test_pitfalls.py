"""Faults that raise no error in a trainer, and only make it learn less."""

import dataclasses
import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import safetensors.numpy

import skillgate_jax as sg
from skillgate_jax.agent.chat import Chat
from skillgate_jax.agent.trajectory import Stop
from skillgate_jax.training.rules import outcome_only
from tests.episodes import CONFIG, NO, RIGHT, WRONG, YES, act, problem
from tests.tiny import write_model


def test_an_earlier_end_of_turn_is_attended_to_though_it_is_also_the_padding(policy):
    end = policy.tokenizer.eos_token_id
    assert end == policy.tokenizer.pad_token_id

    def last_score(embedding_scale):
        weights = jax.tree.map(lambda x: x, policy.weights)
        table = weights["embed_tokens"]
        table.set_value(table[...].at[end].multiply(embedding_scale))
        model = policy.with_weights(weights).model
        return jax.jit(lambda m: m(np.array([[5, end, 6, 7]]), np.array([4]))[0][0, -1])(model)

    assert np.abs(last_score(1.0) - last_score(-1.0)).max() > 0.01


def test_turns_near_their_cap_are_all_trained(policy):
    cap = len(Chat(policy).encode(YES)) + 1
    batch = sg.make_batch(act(policy, [[YES] * 3], max_turn_tokens=cap, max_turns=3))
    assert np.count_nonzero(outcome_only(batch).task_weight) == 3 * cap


def test_a_malformed_call_leaves_its_group_whole(policy):
    scripts = [['<tool_call>{"name": "re', YES, "Done."], [NO, "Done."]]
    batch = sg.make_batch(act(policy, scripts))
    np.testing.assert_allclose(outcome_only(batch).task_advantage, [0.7071, -0.7071], atol=1e-3)


def test_no_top_p_or_top_k_can_reach_the_sampler(policy, tmp_path):
    assert not {"top_p", "top_k"} & {field.name for field in dataclasses.fields(sg.TrainConfig)}
    file = write_model(tmp_path) / "generation_config.json"
    narrow = {"do_sample": True, "top_p": 0.5, "top_k": 2, "temperature": 0.3}
    file.write_text(json.dumps(json.loads(file.read_text()) | narrow))
    config = CONFIG.replace(max_turn_tokens=6)
    [played] = sg.rollout(sg.load_policy(tmp_path), [problem()], config, group_size=1)
    prompt, response = played.tokens.prompt, played.tokens.response
    scores = policy.log_probs([[*prompt, *response]])[0, len(prompt) - 1 :]
    np.testing.assert_allclose(played.tokens.log_probs, scores, atol=1e-4)


def test_shuffled_rollouts_keep_their_own_tasks_baseline(policy):
    scripts = [[YES, "Ok"], [NO, "Ok"], [YES, "Ok"], [YES, "Ok"]]
    played = act(policy, scripts, [problem("Mixed."), problem("Solved.")])
    batch = sg.make_batch([played[row] for row in (2, 0, 3, 1)])
    np.testing.assert_allclose(outcome_only(batch).task_advantage, [0, 0.7071, 0, -0.7071], 1e-3)
    twice = [*played[:2], *(dataclasses.replace(each, group="again") for each in played[:2])]
    assert sg.make_batch(twice).group_ids.tolist() == [0, 0, 1, 1]


async def crashes(workspace):
    raise RuntimeError("the verifier's own bug")


def test_a_crashed_verifier_is_no_failure_in_training(policy):
    played = act(policy, [[RIGHT, YES, "Ok"]] * 2)
    played += act(policy, [[WRONG, YES, "Ok"]], [problem(verifier=crashes)])
    credit = sg.METHODS["skillgate"].credit(sg.make_batch(played))
    assert played[2].stop == Stop.BROKEN
    assert not credit.task_advantage.any() and not credit.selector_advantage.any()


def test_a_crashed_verifier_is_no_failure_in_an_evaluation(tiny_folder, capsys):
    async def passes(workspace):
        return 1.0

    suite = sg.Suite((), (problem("One.", passes), problem("Two.", crashes)))
    settings = {"system_prompt": "Skills:", "max_turn_tokens": 2, "eval_repeats": 2}
    config = sg.EvalConfig(model=tiny_folder, dtype="float32", greedy="off", **settings)
    after = sg.evaluate(config, suite).summary["after"]
    assert (after["success"], after["trials"], after["broken"]) == (1, 2, 2)
    assert "the verifier's own bug" in capsys.readouterr().err


def test_no_part_of_an_update_holds_logits_for_every_position(tmp_path):
    file, vocabulary = write_model(tmp_path) / "config.json", 100_000
    file.write_text(json.dumps(json.loads(file.read_text()) | {"vocab_size": vocabulary}))
    config = sg.TrainConfig(model=tmp_path, dtype="float32", group_size=2, groups_per_step=1)
    estimate = sg.dry_run(config, prompt_tokens=16)
    assert estimate["gigabytes"]["update"] < estimate["response_tokens"] * vocabulary * 4 / 1e9 / 2


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_weights_that_are_stored_in_bfloat16_are_trained_in_float32(tmp_path, dtype):
    file = write_model(tmp_path) / "model.safetensors"
    stored = safetensors.numpy.load_file(file)
    safetensors.numpy.save_file({key: x.astype(jnp.bfloat16) for key, x in stored.items()}, file)
    weights = sg.load_policy(tmp_path, dtype).weights
    assert {leaf.dtype.name for leaf in jax.tree.leaves(weights)} == {"float32"}
