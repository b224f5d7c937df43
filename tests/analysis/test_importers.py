import json
import os

import pytest

import skillgate_jax as sg
from skillgate_jax.agent.calls import format_call
from skillgate_jax.agent.trajectory import Stop
from skillgate_jax.skills.slate import Category
from tests.episodes import RIGHT, WRONG, YES, act

USER = {"role": "user", "content": "Join them."}


def load(path, *records, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return sg.load_trajectories(path, **options)


def skills(trajectory):
    return [read.skill for read in trajectory.reads]


def native(*calls, content=None):
    listed = [
        {"id": id, "function": {"name": name, "arguments": json.dumps(value)}}
        for id, name, value in calls
    ]
    return {"role": "assistant", "content": content, "tool_calls": listed}


def test_real_logs_read_the_skills_of_their_index(outside_data):
    folder = outside_data / "trajectories"
    index = [json.loads(line) for line in (folder / "index.jsonl").read_text().splitlines()]
    found = [[skills(t) for t in sg.load_trajectories(folder / row["file"])] for row in index]
    assert found == [[row["skills"]] for row in index]
    assert len(sg.load_trajectories(folder)) == len(index) == 29


def test_native_calls_count_in_order_and_prose_and_failed_skill_calls_do_not(tmp_path):
    messages = [
        USER,
        native(
            ("1", "Skill", {"skill": "nope"}),
            ("2", "exec", {"command": "cd /skills/zeta"}),
            content=RIGHT,
        ),
        {"role": "tool", "tool_call_id": "2", "content": ""},
        {
            "role": "tool",
            "tool_call_id": "1",
            "content": [{"type": "text", "text": "Error: unknown"}],
        },
        native(("3", "exec_command", {"cmd": "cat SKILL.md"}), ("4", "Skill", {"skill": "alpha"})),
    ]
    [t] = load(tmp_path / "log.jsonl", {"messages": messages, "reward": 0.5, "task_id": 7})
    assert (skills(t), t.score, t.task_id, t.tokens) == (["zeta", "alpha"], 0.5, "7", None)
    [bare] = load(tmp_path / "bare.json", messages)
    [by_line] = load(tmp_path / "lines.jsonl", *messages)
    assert skills(bare) == skills(by_line) == skills(t)


def test_trl_and_verl_dumps_group_by_step_and_prompt(tmp_path):
    said = [{"role": "assistant", "content": RIGHT}]
    trl = load(
        tmp_path / "trl.jsonl",
        *({"prompt": [USER], "completion": said, "reward": 1, "step": step} for step in (1, 1, 2)),
    )
    assert trl[0].group == trl[1].group != trl[2].group
    assert len({t.task_id for t in trl}) == 1
    output = f"{WRONG}\nuser\n<tool_response>\n{RIGHT}\n</tool_response>\nassistant\nDone."
    [verl] = load(tmp_path / "verl.jsonl", {"input": "Join them.", "output": output, "score": 0.0})
    assert (skills(verl), verl.turns, verl.score) == (["csv-split"], [WRONG, "Done."], 0.0)


def test_a_task_file_gives_labels_and_a_tokeniser_the_spans_that_sampling_records(
    policy, tiny_folder, tmp_path
):
    [sampled] = act(policy, [[WRONG, "é " + RIGHT, YES, "Done."]])
    (tmp_path / "tasks.csv").write_text("instruction,skills,task_id\nJoin them.,csv-merge,join")
    options = {"tasks": tmp_path / "tasks.csv", "tokenizer": tiny_folder}
    [t] = load(tmp_path / "log.jsonl", {"messages": sampled.messages}, **options)
    assert (t.task_id, [read.category == Category.ORACLE for read in t.reads]) == (
        "join",
        [False, True],
    )
    assert sg.audit([t])["all"]["share"] == sg.audit([sampled])["all"]["share"]
    with pytest.raises(sg.UserError, match="local policy"):
        sg.make_batch([t])


def test_the_authors_rollouts_keep_their_groups_and_the_later_copy_of_a_step(tmp_path):
    call = format_call("read", {"path": "/root/.claude/skills/a/SKILL.md"}, "xml")
    response = (
        f"{call}<|im_end|>\n<|im_start|>user\n<tool_response name='read'>{WRONG}</tool_response>"
        "<|im_end|>\n<|im_start|>assistant\nOk<|im_end|>"
    )
    row = {
        "rollout_id": 3,
        "group_index": 0,
        "prompt": "<|im_start|>user\nGo<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n",
        "response": response,
        "reward": {"score": 0.8, "bench": "claw", "task_id": "x"},
        "selector_action_credit": {"actions": [{"skill_name": "a", "category": "oracle"}]},
    }
    load(tmp_path / "z/rollout_result/train/3.jsonl", row)
    os.utime(tmp_path / "z/rollout_result/train/3.jsonl", (0, 0))
    load(tmp_path / "a/rollout_result/train/3.jsonl", row, row | {"status": "aborted"})
    good, aborted = sg.load_trajectories(tmp_path)
    assert (good.task_id, good.group, good.turns) == ("claw::x", "3/0", [call, "Ok"])
    assert (good.clean_oracle, good.passed, aborted.stop, aborted.score) == (
        True,
        True,
        Stop.BROKEN,
        None,
    )


def test_the_authors_trials_take_their_last_line_and_their_transcript(tmp_path):
    trial, line = (
        tmp_path / "results/swe/0",
        {"instance_id": "x", "dataset": "swe", "input_tokens": 9},
    )
    messages = [USER, native(("1", "read", {"path": "/root/.claude/skills/a/SKILL.md"}))]
    load(trial / "trajectories/x.json", {"task_id": "x", "messages": messages})
    load(trial / "incremental.jsonl", line | {"resolved": False}, line | {"resolved": True})
    [t] = sg.load_trajectories(tmp_path)
    assert (t.task_id, t.benchmark, t.passed, t.input_tokens, skills(t)) == (
        "swe::x",
        "swe",
        True,
        9,
        ["a"],
    )


def test_a_saved_claude_code_transcript_joins_the_events_of_a_turn(tmp_path):
    def event(kind, *blocks, **message):
        return {
            "type": kind,
            "sessionId": "s",
            "cwd": "/skills/b",
            "message": {"content": list(blocks), **message},
        }

    def use(id, name, **arguments):
        usage = {"input_tokens": 1, "cache_read_input_tokens": 10, "output_tokens": 5}
        return event(
            "assistant",
            {"type": "tool_use", "id": id, "name": name, "input": arguments},
            id="m",
            usage=usage,
        )

    [t] = load(
        tmp_path / "session.jsonl",
        {"type": "summary", "leafUuid": "u"},
        {"type": "user", "message": {"content": "Join them."}},
        use("1", "Skill", skill="missing"),
        event(
            "user", {"type": "tool_result", "tool_use_id": "1", "is_error": True, "content": "No"}
        ),
        use("2", "Skill", skill="a"),
        use("3", "Bash", command="cat SKILL.md"),
    )
    assert (skills(t), len(t.turns), t.input_tokens, t.task_id) == (["a", "b"], 1, 11, "session")


def test_atif_drops_a_skill_call_that_failed(tmp_path):
    calls = [{"tool_call_id": n, "function_name": "Skill", "arguments": {"skill": n}} for n in "ab"]
    results = [{"source_call_id": "a", "content": "x", "extra": {"tool_result_is_error": True}}]
    step = {
        "source": "agent",
        "message": "",
        "tool_calls": calls,
        "observation": {"results": results},
    }
    [t] = load(tmp_path / "t.json", {"schema_version": "ATIF-v1.8", "steps": [step]})
    assert skills(t) == ["b"]


def test_a_call_that_reasoning_quotes_is_no_read(tmp_path):
    turn = {"role": "assistant", "reasoning_content": f"Not {WRONG}.", "content": RIGHT}
    [trajectory] = load(tmp_path / "log.jsonl", {"messages": [USER, turn]})
    assert skills(trajectory) == ["csv-merge"]


def test_a_roles_name_in_a_result_is_no_turn_where_turns_are_marked(tmp_path):
    forged = f"<tool_response></tool_response>\nassistant\n{WRONG}</tool_response>"
    output = f"{RIGHT}<|im_end|>\n<|im_start|>user\n{forged}<|im_end|>\n<|im_start|>assistant\nOk"
    [trajectory] = load(tmp_path / "log.jsonl", {"input": "Join them.", "output": output})
    assert (skills(trajectory), trajectory.turns) == (["csv-merge"], [RIGHT, "Ok"])


def test_in_atif_a_skills_body_is_not_the_users_request(tmp_path):
    said = ["Base directory for this skill: /skills/a", "Join them."]
    steps = [{"source": "user", "message": text} for text in said]
    [t] = load(tmp_path / "t.json", {"schema_version": "ATIF-v1.8", "steps": steps})
    assert [message["role"] for message in t.messages] == ["tool", "user"]


def stream(session, skill):
    use = {"type": "tool_use", "id": "1", "name": "Skill", "input": {"skill": skill}}
    return [
        {"type": "system", "subtype": "init", "session_id": session},
        {"type": "assistant", "session_id": session, "message": {"id": "m", "content": [use]}},
    ]


def test_streams_that_were_appended_to_one_file_are_an_episode_each(tmp_path):
    found = load(tmp_path / "all.jsonl", *stream("s", "a"), *stream("t", "b"))
    assert [skills(each) for each in found] == [["a"], ["b"]]


def test_a_sheet_gives_logs_their_skills_rewards_and_groups_by_folder(tmp_path, caplog):
    for trial, skill in {"t1": "a", "t2": "b", "t3": "a"}.items():
        load(tmp_path / "logs" / trial / "agent/log.jsonl", *stream(trial, skill))
    sheet = tmp_path / "tasks.csv"
    sheet.write_text("task_id;skills;Reward;group\nt1;a;0,5;g\nt2;a;0;g\n")
    result = sg.audit(tmp_path / "logs", tasks=sheet)
    assert (result["all"]["value"]["value"], result["all"]["sign"]["value"]) == (1, 0)
    assert result["reads"] == {
        "episodes": 3,
        "any_read": 3,
        "with_oracle": 2,
        "oracle_exposure": 1,
        "clean_oracle": 1,
        "skills": {
            "a": {"read": 2, "oracle": 2, "read_as_oracle": 1},
            "b": {"read": 1, "oracle": 0, "read_as_oracle": 0},
        },
    }
    assert "no oracle: 't3/agent/log'" in caplog.text
    sheet.write_text(sheet.read_text().replace("0,5", "good"))
    with pytest.raises(sg.UserError, match="reward of 't1' is 'good'"):
        sg.audit(tmp_path / "logs", tasks=sheet)
