import asyncio

import pytest

from skillgate_jax.agent.calls import format_call, parse_calls
from skillgate_jax.agent.tools import TOOL_SCHEMAS, run_tool
from skillgate_jax.errors import InfrastructureError
from skillgate_jax.tasks.memory_workspace import MemoryWorkspace


@pytest.fixture
def workspace():
    return MemoryWorkspace({"a": "one\ntwo\nthree"})


def run(workspace, name, syntax="json", max_chars=16000, **arguments):
    [call] = parse_calls(format_call(name, arguments, syntax))
    return asyncio.run(run_tool(call, workspace, max_chars=max_chars))


@pytest.mark.parametrize("syntax", ["json", "xml"])
def test_reads_pages(workspace, syntax):
    assert run(workspace, "read", syntax, path="a") == ("one\ntwo\nthree", True)
    assert run(workspace, "read", syntax, path="a", offset=2, limit=1) == ("two\n", True)


@pytest.mark.parametrize("content", ["1.50", "1e3", "true", '{"a":1}', '"q"', "  x\n", ""])
def test_xml_writes_the_text_that_the_model_wrote(workspace, content):
    assert run(workspace, "write", "xml", path="1.0", content=content) == ("ok", True)
    assert run(workspace, "read", path="1.0").text == content


def test_edits_apply_together_or_not_at_all(workspace):
    good, bad = {"oldText": "two", "newText": "2"}, {"oldText": "e", "newText": ""}
    assert "occurs 3 times" in run(workspace, "edit", path="a", edits=[good, bad]).text
    assert run(workspace, "edit", "xml", path="a", edits=[good]) == ("ok", True)
    assert run(workspace, "read", path="a").text == "one\n2\nthree"


def test_exec_shows_a_failing_exit_code(workspace):
    assert run(workspace, "exec", command="ls") == ("a\n", True)
    assert run(workspace, "exec", command="echo -n x; false") == ("x\nexit code 1", False)


def test_a_long_result_keeps_head_and_tail(workspace):
    assert run(workspace, "read", max_chars=12, path="a").text == "on\n[...]\nree"


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("", {}, "the call has no name"),
        ("open", {}, "no tool open; use read, write, edit, exec"),
        ("write", {}, "write needs path and content"),
        ("read", {"path": "a", "mode": "r"}, "read takes no mode"),
        ("read", {"path": 3}, "path must be a string"),
        ("read", {"path": "\0"}, "path must name a file"),
        ("read", {"path": "b"}, "b: No such file or directory"),
        ("read", {"path": "a", "limit": True}, "limit must be a whole number from 1"),
        ("read", {"path": "a", "offset": 10**30}, "offset is past the last line, 3"),
        ("write", {"path": "a/b", "content": ""}, "a/b: Not a directory"),
        (
            "edit",
            {"path": "a", "edits": ["x"]},
            "edits must be a list of {oldText, newText} strings",
        ),
    ],
)
def test_mistakes_are_answered(workspace, name, arguments, message):
    assert run(workspace, name, **arguments) == (f"error: {message}", False)


def test_a_broken_workspace_is_not_blamed_on_the_model():
    class Broken(MemoryWorkspace):
        async def read(self, path):
            raise InfrastructureError("gone")

    with pytest.raises(InfrastructureError):
        run(Broken({}), "read", path="a")


def test_schemas():
    required = {
        x["function"]["name"]: x["function"]["parameters"]["required"] for x in TOOL_SCHEMAS
    }
    assert required == {
        "read": ["path"],
        "write": ["path", "content"],
        "edit": ["path", "edits"],
        "exec": ["command"],
    }


def test_a_huge_file_or_output_gives_a_short_result():
    workspace = MemoryWorkspace({"a": "line\n" * 400_000})
    results = [run(workspace, "read", path="a"), run(workspace, "exec", command="cat a a")]
    assert [len(result.text) for result in results] == [16000] * 2
    assert "File too large" in run(workspace, "write", path="b", content="x" * 1_000_001).text
