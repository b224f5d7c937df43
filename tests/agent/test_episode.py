import asyncio
import dataclasses

import numpy as np
import pytest

import skillgate_jax as sg
from skillgate_jax.agent.calls import format_call
from skillgate_jax.agent.chat import Chat
from skillgate_jax.agent.conversation import scripted
from skillgate_jax.agent.preferences import name_log_probs, read_call
from skillgate_jax.agent.prompt import count_shortened, opening_messages
from skillgate_jax.agent.records import to_lines
from skillgate_jax.agent.rollout import play
from skillgate_jax.agent.trajectory import Stop
from skillgate_jax.skills.slate import Category
from tests.episodes import CONFIG, LIBRARY, NO, RIGHT, WRONG, YES, act, problem


def text_of(policy, trajectory, span):
    return policy.tokenizer.decode(trajectory.tokens.response[slice(*span)])


def test_reads_are_recorded_in_order_on_the_sampled_ids(policy):
    [t] = act(policy, [["先 look: " + WRONG, RIGHT + "\n" + YES, "Done."]])
    assert [(read.skill, read.category, read.turn) for read in t.reads] == [
        ("csv-split", Category.MISLEADING, 0),
        ("csv-merge", Category.ORACLE, 1),
    ]
    assert [text_of(policy, t, read.name_span) for read in t.reads] == ["csv-split", "csv-merge"]
    assert [text_of(policy, t, read.call_span).strip() for read in t.reads] == [WRONG, RIGHT]
    results = [message["content"] for message in t.messages if message["role"] == "tool"]
    assert results == ["Write no to out.txt", "Write yes to out.txt", "ok"]
    assert (t.score, t.stop, t.clean_oracle) == (1.0, Stop.ANSWERED, False)


def test_only_sampled_tokens_are_masked_in_with_their_stop_token(policy):
    [t] = act(policy, [[RIGHT, "Done."]])
    trained = policy.tokenizer.decode(t.tokens.response[t.tokens.assistant_mask])
    assert trained == f"{RIGHT}<|im_end|>Done.<|im_end|>"
    assert policy.tokenizer.decode(t.tokens.response[~t.tokens.assistant_mask]) == (
        "\n<|im_start|>user\n<tool_response>\nWrite yes to out.txt\n</tool_response><|im_end|>\n"
        "<|im_start|>assistant\n"
    )


def test_sampled_ids_are_never_tokenised_again_and_each_context_is_a_prefix(policy):
    chat, seen = Chat(policy), []
    spelt = [token for letter in f"<think>hm</think>{RIGHT}" for token in chat.encode(letter)]
    assert spelt != chat.encode(f"<think>hm</think>{RIGHT}")
    script = scripted(chat, [spelt, f"<think>so</think>{YES}", "Done."])

    async def speak(observed, budget, deadline):
        turn = await script(observed, budget, deadline)
        seen.extend([*observed, *turn.tokens])
        return turn

    [t] = play(policy, [problem()], [speak], CONFIG)
    assert t.tokens.response.tolist() == seen
    assert sg.make_batch([t]).tokens[0, : len(spelt)].tolist() == spelt
    assert np.diff(t.reads[0].name_span) == len("csv-merge")


@pytest.mark.parametrize(
    "call",
    [
        '<tool_call>{"name": "read", "arguments": {"path": "/skills/csv-merge/SKILL.md',
        '<tool_call>{"arguments": {}}</tool_call>',
        '<tool_call>{"name": "read", "arguments": ["x"]}</tool_call>',
        format_call("Skill", {"skill": "csv-merge"}),
    ],
)
def test_a_bad_call_gets_an_error_and_the_episode_goes_on(policy, call):
    [t] = act(policy, [[call, YES, "Done."]])
    assert t.messages[3]["content"].startswith("error:")
    assert (t.score, t.malformed_calls, t.reads) == (1.0, 1, ())


def test_a_path_in_an_observation_is_no_read(policy):
    library = LIBRARY | {"csv-merge": dataclasses.replace(LIBRARY["csv-merge"], body=WRONG)}
    [t] = act(policy, [[RIGHT, "Done."]], [problem(library=library)])
    assert t.clean_oracle


def test_the_shells_directory_and_earlier_reads_carry_across_turns(policy):
    commands = [
        "cd /skills/csv-merge",
        "cat SKILL.md",
        "cat notes.md",
        "cat /skills/csv-*/SKILL.md",
    ]
    [t] = act(policy, [[*(format_call("exec", {"command": c}) for c in commands), "Done."]])
    assert [(read.skill, read.exposed, read.turn) for read in t.reads] == [
        ("csv-merge", ("csv-merge",), 1),
        (None, ("csv-merge", "csv-split"), 3),
    ]


def test_an_invented_name_is_a_read_that_shows_nothing(policy):
    [t] = act(policy, [[read_call("csv-join"), "Done."]])
    assert [(read.category, read.exposed) for read in t.reads] == [(Category.UNADVERTISED, ())]


def test_tools_never_reach_the_host(policy, tmp_path):
    secret, target = tmp_path / "s", tmp_path / "t"
    secret.write_text("hunter2")
    calls = [
        format_call("read", {"path": str(secret)}),
        format_call("exec", {"command": f"cat {secret}"}),
        format_call("write", {"path": str(target), "content": "x"}),
    ]
    [t] = act(policy, [[*calls, "Done."]], max_turn_tokens=400)
    assert t.stop == Stop.ANSWERED
    assert "hunter2" not in str(t.messages)
    assert not target.exists()


def test_only_five_calls_of_a_turn_run(policy):
    [t] = act(policy, [[NO * 5 + YES + RIGHT, "Done."]], max_turn_tokens=600)
    assert (t.score, t.reads) == (0.0, ())


def test_the_turn_cap_applies_to_each_turn_alone(policy):
    cap = len(Chat(policy).encode(YES)) + 1
    [t] = act(policy, [[YES, YES, YES, "Done."]], max_turn_tokens=cap)
    assert [end - start for start, end in t.tokens.turn_spans][:3] == [cap] * 3
    assert t.stop == Stop.ANSWERED


@pytest.mark.parametrize(
    ("settings", "stop", "turns"),
    [
        ({"max_turns": 1}, Stop.MAX_TURNS, 1),
        ({"max_turn_tokens": 100}, Stop.TURN_TOKENS, 2),
        ({"max_episode_tokens": 60}, Stop.EPISODE_TOKENS, 1),
        ({"max_episode_tokens": 150}, Stop.EPISODE_TOKENS, 2),
        ({"max_seconds": 1e-9}, Stop.TIMEOUT, 1),
    ],
)
def test_each_budget_has_its_own_stop_and_the_work_is_still_graded(policy, settings, stop, turns):
    [t] = act(policy, [[YES, RIGHT + " 1" * 100, "Done."]], **settings)
    assert (t.stop, len(t.tokens.turn_spans), t.score, t.reads) == (stop, turns, 1.0, ())
    assert len(t.tokens.response) <= settings.get("max_episode_tokens", 2048)


def test_a_selection_task_ends_with_its_first_read_or_answer_or_third_turn(policy):
    played = act(policy, [[YES, RIGHT], ["None fits."], [YES] * 4], [problem(verifier=None)])
    assert [(t.stop, len(t.tokens.turn_spans), t.score) for t in played] == [
        (Stop.SELECTED, 2, None),
        (Stop.ANSWERED, 1, None),
        (Stop.MAX_TURNS, 3, None),
    ]


@pytest.mark.parametrize(
    ("outcomes", "score"),
    [([None, None, 0.5], 0.5), ([None] * 3, None), ([float("nan")] * 3, None)],
)
def test_a_broken_verifier_is_retried_and_never_scores_zero(policy, outcomes, score):
    remaining = iter(outcomes)

    async def flaky(workspace):
        return next(remaining) + 0

    [t] = act(policy, [[RIGHT, "Done."]], [problem(verifier=flaky)])
    batch = sg.make_batch([t])
    assert (t.score, t.stop == Stop.BROKEN, t.error is not None) == (score, not score, not score)
    assert batch.assistant_mask.any() == batch.reads.valid.any() == bool(score)


def test_trajectories_survive_the_disk(policy, tmp_path):
    played = act(policy, [[WRONG, "é" + RIGHT, YES, "Done."], ["No."]])
    (tmp_path / "t.jsonl").write_text(to_lines(played))
    for got, wanted in zip(sg.load_trajectories(tmp_path / "t.jsonl"), played, strict=True):
        np.testing.assert_equal(dataclasses.asdict(got), dataclasses.asdict(wanted))


def test_seeds_differ_across_steps_tasks_and_rollouts_but_not_batch_sizes(policy):
    def responses(seed, rows):
        config, problems = CONFIG.replace(max_turn_tokens=6), [problem()] * 2
        played = sg.rollout(policy, problems, config, group_size=2, seed=seed, decode_rows=rows)
        return [tuple(t.tokens.response) for t in played]

    assert responses((0, 1), 4) == responses((0, 1), 2)
    assert len({*responses((0, 1), 4), *responses((0, 2), 4)}) == 8


def test_rollout_works_inside_a_running_event_loop(policy):
    async def notebook_cell():
        return sg.rollout(policy, [problem()], CONFIG.replace(max_turn_tokens=2), group_size=2)

    assert len(asyncio.run(notebook_cell())) == 2


def test_a_prompt_too_long_for_the_model_is_refused(policy):
    with pytest.raises(sg.UserError, match="slate_size"):
        sg.rollout(policy, [problem()], CONFIG.replace(system_prompt="9 " * 2000))


def test_the_prompt_lists_the_slate_and_counts_what_it_shortens():
    library = LIBRARY | {"poems": sg.Skill("poems", "Writes {verse} about all of the things.", "")}
    wordy = problem("word " * 40, library=library)
    config = sg.EpisodeConfig(
        system_prompt="A {skills} Z", description_chars=20, instruction_chars=50
    )
    system, user = opening_messages(wordy, config)
    assert system["content"] == (
        "A Joins tables. /skills/csv-merge/\nSplits tables. /skills/csv-split/\n"
        "Writes {verse}… /skills/poems/ Z"
    )
    assert len(user["content"]) <= 50
    assert count_shortened([wordy, problem(library=library)], config) == {
        "tasks": 1,
        "descriptions": 1,
    }


def test_a_name_is_scored_up_to_its_slash(policy):
    chat = Chat(policy)
    prompt = chat.prompt(opening_messages(problem(), CONFIG))
    texts = [read_call(name).partition("SKILL.md")[0] for name in LIBRARY]
    expected = np.array([policy.log_probs([prompt + chat.encode(text)]).sum() for text in texts])
    actual = name_log_probs(policy, problem(), CONFIG)
    np.testing.assert_allclose(actual - actual[0], expected - expected[0], atol=1e-3)
