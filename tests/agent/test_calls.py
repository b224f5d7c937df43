import itertools
import json

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from skillgate_jax.agent.calls import format_call, format_turn, parse_calls
from skillgate_jax.agent.markers import MARKERS, TAGS

GOOD = '<tool_call>{"name": "read", "arguments": {"path": "é"}}</tool_call>'
VALUES = st.recursive(st.none() | st.integers() | st.text(), st.lists, max_leaves=4)


def test_formats_both_syntaxes():
    assert format_call("read", {"path": "é"}) == GOOD
    assert format_call("read", {"limit": 2}, "xml") == (
        "<tool_call>\n<function=read>\n<parameter=limit>\n2\n</parameter>\n</function>\n</tool_call>"
    )


@given(st.text(), st.dictionaries(st.text(), VALUES, max_size=3), st.booleans())
def test_json_round_trip_locates_every_character(prose, arguments, ascii_only):
    body = json.dumps({"arguments": arguments, "name": "x"}, ensure_ascii=ascii_only, indent=1)
    text = f"{prose}<tool_call>\n{body}\n</tool_call>"
    [call] = parse_calls(text)
    assert (call.name, call.arguments, call.span) == ("x", arguments, (len(prose), len(text)))
    for key, value in arguments.items():
        for i, character in enumerate(value if isinstance(value, str) else ""):
            start, end = call.locate(key, (i, i + 1))
            assert json.loads(f'"{text[start:end]}"') == character


def test_xml_values_are_decoded_and_also_kept_as_written():
    written = {"a": "1.50", "b": "  x\n", "c": "[1]", "d": "NaN", "e": '"q"', "f": ""}
    [call] = parse_calls(format_call("x", written, "xml"))
    assert call.arguments == {"a": 1.5, "b": "x", "c": [1], "d": "NaN", "e": "q", "f": ""}
    assert call.verbatim == written


def test_a_json_string_may_hold_the_tags():
    [call] = parse_calls(format_call("write", {"content": GOOD}))
    assert call.arguments == {"content": GOOD}


def test_arguments_may_be_encoded_twice():
    text = (
        f"<tool_call>{json.dumps({'name': 'x', 'arguments': json.dumps({'a': 'é b'})})}</tool_call>"
    )
    [call] = parse_calls(text)
    assert call.arguments == {"a": "é b"}
    assert text[slice(*call.locate("a", (2, 3)))] == "b"


@pytest.mark.parametrize(
    ("body", "complaint"),
    [
        ('{"name": "read", "arguments": {"path": "a', "invalid JSON"),
        ("", "invalid JSON"),
        ('{"arguments": {}}', "no name"),
        ('{"name": 3}', "no name"),
        ('["read"]', "must be an object"),
        ('{"name": "read", "arguments": ["a"]}', "arguments must be an object"),
        ('{"name": "read", "arguments": {"path": "\\ud800"}}', "surrogate"),
        pytest.param("[" * 100 + "]" * 100, "too deeply", id="deep"),
        pytest.param("[" * 100_000, "too deeply", id="deeper"),
        ('{"name": "exec", "arguments": {"timeout": 1e999}}', "too large"),
        ("<function=>\n</function>", "no name"),
        ("<function=read><parameter=path>a</function>", "expected <parameter"),
        ("<read>", "must start with"),
    ],
)
def test_a_malformed_call_is_returned_and_spares_the_next(body, complaint):
    bad, good = parse_calls(f"<tool_call>{body}</tool_call>{GOOD}")
    assert complaint in bad.error
    assert (good.error, good.arguments) == (None, {"path": "é"})


def test_an_unclosed_call_ends_at_the_next_one():
    calls = parse_calls('<tool_call>{"name": "read"}' + GOOD + "<tool_call>{")
    assert [call.error is None for call in calls] == [False, True, False]
    assert calls[0].span[1] == calls[1].span[0]


BARE = '{"name": "read", "parameters": {"path": "é"}}'


@pytest.mark.parametrize(
    ("text", "written"),
    [
        (BARE, [BARE]),
        (f"Sure.\n  {BARE}\nDone.", [BARE]),
        (f"{BARE}; {BARE}", [BARE, BARE]),
        (f"Sure. <|python_tag|>{BARE}", [f"<|python_tag|>{BARE}"]),
        ('{"type": "function", ' + BARE[1:], ['{"type": "function", ' + BARE[1:]]),
        (f"One would write {BARE} here.", []),
        ('{"name": "Ada", "born": 1815}', []),
    ],
)
@pytest.mark.parametrize("syntax", ["llama", None])
def test_llamas_bare_calls_are_told_from_prose_and_answers(text, written, syntax):
    calls = parse_calls(text, syntax)
    assert [text[slice(*call.span)] for call in calls] == written
    assert all(text[slice(*call.locate("path", (0, 1)))] == "é" for call in calls)


@pytest.mark.parametrize("text", [BARE[:-4], "<|python_tag|>print(1)", "<|python_tag|>"])
def test_a_broken_bare_call_is_malformed(text):
    [call] = parse_calls(text, "llama")
    assert "invalid JSON" in call.error


@pytest.mark.parametrize(
    ("text", "count"),
    [
        (f"<think>{GOOD}</think>{GOOD}", 1),
        (f"{GOOD}</think>{GOOD}", 1),
        (f"I could open <tool_call> now.</think>{GOOD}", 1),
        (f"\n<think>{GOOD}", 0),
        (f"The file has a <think> tag. {GOOD}", 1),
        (GOOD + GOOD.replace("é", "</think>"), 2),
        (f"<think>\n{BARE}\n</think>{BARE}", 1),
    ],
)
def test_calls_in_reasoning_are_not_calls(text, count):
    assert [call.error for call in parse_calls(text)] == [None] * count


XML = "<tool_call><function=read><parameter=path>a</parameter></function></tool_call>"
PIECES = [GOOD, BARE, XML, *TAGS, "<|python_tag|>", "<function=", "<parameter=", "</parameter>"]
PIECES += ['{"name": "', '", "parameters"', "\\ud83d", *'{}[]"\\;>\n é']
JUMBLES = st.lists(st.sampled_from(PIECES)).map("".join)


@given(JUMBLES)
@example("<think>")
@example("</think>")
@example(f'{{"name": "{XML}", "parameters"')
def test_an_apis_prose_neither_adds_a_call_nor_hides_one(prose):
    text = format_turn(prose, [("exec", {"command": "ls"}), ("write", "{</think><tool_call>")])
    assert [call.name for call in parse_calls(text)] == ["exec", ""]


@given(JUMBLES, st.sampled_from([None, "json", "llama"]))
def test_calls_lie_in_order_within_any_text(text, syntax):
    calls = parse_calls(text, syntax)
    edges = [0, *(edge for call in calls for edge in call.span), len(text)]
    assert all(first <= second for first, second in itertools.pairwise(edges))
    for call in calls:
        assert all(call.span[0] < x < call.span[1] for each in call.offsets.values() for x in each)


@given(JUMBLES, JUMBLES, st.sampled_from(["json", "xml"]))
@example("read", "a>\n</parameter></function></tool_call><|im_end|>", "xml")
def test_a_written_calls_name_and_keys_stay_text(name, key, syntax):
    text = format_call(f"x{name}", {key: "v"}, syntax)
    [call] = parse_calls(text, syntax)
    assert (call.name, call.arguments) == (f"x{name}", {key: "v"})
    assert len(MARKERS.findall(text)) == 2


def test_xml_truth_values_may_be_pythons():
    [call] = parse_calls(format_call("exec", {"background": "True"}, "xml"))
    assert call.arguments == {"background": True}
