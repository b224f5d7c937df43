"""Logs as people save them, and as they come to be damaged."""

import copy
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import skillgate_jax as sg
from skillgate_jax.agent.records import to_lines
from skillgate_jax.analysis.audit import row_of
from skillgate_jax.analysis.importers import json_values
from tests.analysis.logs import trial
from tests.episodes import RIGHT, WRONG

CHATS = [
    {"messages": [{"role": "assistant", "content": f"é\u2028先 {call}"}], "reward": 1}
    for call in (RIGHT, WRONG)
]
LINES = [json.dumps(chat, ensure_ascii=False) for chat in CHATS]
CLEAN = "".join(f"{line}\n" for line in LINES)
SAVED = {
    "BOM and CRLF": ("\ufeff" + CLEAN.replace("\n", "\r\n")).encode(),
    "CR": CLEAN.replace("\n", "\r").encode(),
    "blank lines": ("\ufeff\n \n" + CLEAN.replace("\n", "\n\t\n")).encode(),
    "no last newline": CLEAN.rstrip().encode(),
    "joined files": "".join(f"\ufeff{line}" for line in LINES).encode(),
    "UTF-16": CLEAN.encode("utf-16"),
    "array": json.dumps(CHATS).encode(),
    "indented array": ("\ufeff" + json.dumps(CHATS, indent=2).replace("\n", "\r\n")).encode(),
    "indented objects": "\n".join(json.dumps(chat, indent=2) for chat in CHATS).encode(),
}


def load(path, content):
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return sg.load_trajectories(path)


@pytest.mark.parametrize("suffix", [".json", ".jsonl", ".NDJSON"])
@pytest.mark.parametrize("form", SAVED)
def test_every_way_of_saving_gives_the_same_episodes(tmp_path, form, suffix):
    (tmp_path / "logs").mkdir()
    (tmp_path / "logs" / f"log{suffix}").write_bytes(SAVED[form])
    clean = load(tmp_path / "log.jsonl", CLEAN)
    assert len(clean) == 2
    assert to_lines(sg.load_trajectories(tmp_path / "logs")) == to_lines(clean)


def test_a_last_line_cut_at_any_byte_is_left_out_with_a_warning(tmp_path, caplog):
    first, last = (line.encode() for line in LINES)
    for end in range(1, len(last)):
        assert len(load(tmp_path / "log.jsonl", first + b"\n" + last[:end])) == 1
    assert caplog.text.count("log.jsonl, line 2 is half-written") == len(last) - 1


def test_half_of_an_emoji_hides_no_read(tmp_path, tiny_folder):
    command = {"command": "cat /skills/a/SKILL.md # \ud83d"}
    calls = [{"name": "exec", "arguments": command}]
    load(tmp_path / "log.json", json.dumps([{"role": "assistant", "tool_calls": calls}]))
    [trajectory] = sg.load_trajectories(tmp_path, tokenizer=tiny_folder)
    assert [read.skill for read in trajectory.reads] == ["a"]


BAD = {
    "no role": (CLEAN + '\n{"messages": [{"content": 1}]}', "line 4 is damaged: it lacks 'role'"),
    "cut in the middle": (f'{LINES[0]}\n{{"mess\n{LINES[1]}', "line 2 is damaged: invalid JSON"),
    "no episode": (f'{LINES[0]}\n{{"step": 1}}\n{LINES[1]}', "line 2 is damaged: it is no episode"),
    "null messages": (CLEAN + '{"messages": null}', "line 3 is damaged: it has neither"),
    "item": (json.dumps([*CHATS, 3]), "item 3 of line 1 is damaged"),
    "indented": ('[\n {"messages": []},\n {"messages": [}\n]', "line 3 is damaged: invalid JSON"),
    "kind": (CLEAN + '{"messages": [{"role": 1}]}', "line 3 is damaged: messages.0.role"),
    "Latin-1": (CLEAN.encode() + b'{"messages": "\xe9"}', "line 3 is not UTF-8"),
    "nested": (CLEAN + "[" * 102 + "]" * 102, "line 3 nests more than 100 levels"),
    "endless": ("[" * 100_000, "line 1 nests more than 100 levels"),
    "unknown": ('{"colour": "red"}', "no log of a known kind"),
    "null": ("null\n" + CLEAN, "no log of a known kind"),
}


@pytest.mark.parametrize("fault", BAD)
def test_a_bad_log_is_named_with_its_line_and_cause(tmp_path, fault):
    content, message = BAD[fault]
    with pytest.raises(sg.UserError, match=message):
        load(tmp_path / "log.jsonl", content)


def test_a_record_past_the_limit_is_refused_and_a_longer_file_is_not(tmp_path, monkeypatch):
    monkeypatch.setattr(json_values, "MAX_RECORD_CHARS", 300)
    assert len(load(tmp_path / "log.jsonl", CLEAN * 5)) == 10
    for content in (json.dumps(CHATS), SAVED["indented array"]):
        with pytest.raises(sg.UserError, match="over 300 characters"):
            load(tmp_path / "log.json", content)


def test_other_json_in_a_folder_is_skipped_and_named(tmp_path, caplog):
    load(tmp_path / "log.jsonl", CLEAN)
    (tmp_path / "ids.json").write_text("[1, 2]")
    (tmp_path / "._log.jsonl").write_bytes(b"\0\5\26\7")
    assert len(sg.load_trajectories(tmp_path)) == 2
    assert "Skipped ids.json: no log" in caplog.text


USE = {"type": "tool_use", "id": "1", "name": "Bash", "input": {"command": "cat skills/a/SKILL.md"}}
STEP = {
    "source": "agent",
    "tool_calls": [{"tool_call_id": "1", "function_name": "Skill", "arguments": {"skill": "a"}}],
    "observation": {"results": [{"source_call_id": "1", "content": "x"}]},
}
SOUND = [
    CHATS[0],
    json.loads(to_lines([trial("a", 1, ["right"])])),
    {"type": "assistant", "cwd": "/", "message": {"content": [USE], "usage": {"input_tokens": 1}}},
    {"schema_version": "ATIF-v1.8", "steps": [STEP], "final_metrics": {"total_prompt_tokens": 1}},
    {"group_index": 0, "prompt": "Go", "response": RIGHT, "reward": {"score": 1}},
]


def slots(value):
    """Each container within a value, with each of its keys."""
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from slots(value[key])


@settings(max_examples=100)
@given(st.data())
def test_any_field_of_a_wrong_kind_is_refused_or_harmless(tmp_path_factory, data):
    record = copy.deepcopy(data.draw(st.sampled_from(SOUND)))
    container, key = data.draw(st.sampled_from(list(slots(record))))
    container[key] = data.draw(st.sampled_from([None, True, -1, 10**400, "x", [], [3], {"a": 1}]))
    path = tmp_path_factory.getbasetemp() / "changed.jsonl"
    try:
        [trajectory] = load(path, json.dumps(record))
    except sg.UserError as error:
        assert str(path) in str(error)
    else:
        row = row_of(trajectory)
        assert row is None or row.reads == len(trajectory.reads)
        assert "sg-trajectory" in trajectory._repr_html_()
