import itertools
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from skillgate_jax.agent.calls import ToolCall, format_call
from skillgate_jax.agent.reads import ReadContext, exposed_skills, find_reads, follow_call
from skillgate_jax.skills.skill import Skill

LIBRARY = {"pdf": Skill("PDF Tools", "", ""), "zip": Skill("zip", "", "")}
KNOWN = ReadContext(LIBRARY)


def shell(command, syntax="json"):
    return format_call("exec", {"command": command}, syntax)


def read(path):
    return format_call("read", {"path": path})


def skills(text, context=None):
    return [each.skill for each in find_reads(text, context)]


def names(text, context=None):
    return [text[slice(*each.name_span)] for each in find_reads(text, context)]


def test_matches_every_reference_case(outside_data):
    lines = (outside_data / "read-cases.jsonl").read_text(encoding="utf-8").splitlines()
    assert lines
    for case in map(json.loads, lines):
        assert skills(case["text"]) == case["skills"], case["name"]
        assert names(case["text"]) == [skill or "*" for skill in case["skills"]], case["name"]


@pytest.mark.parametrize("syntax", ["json", "xml"])
@pytest.mark.parametrize(
    "command",
    [
        'echo "ü🙂"\nhead -n 5 "/skills/pdf/SKILL.md" 2>/dev/null',
        "cd /skills && cd zip && tail ../pdf/./SKILL.md",
        "(cd /skills/zip); cd /skills/pdf; cat SKILL.md",
        "grep -A 3 -e usage /skills/pdf/SKILL.md",
        "ls | sort | uniq\ncd /skills/pdf\ncat SKILL.md 2>&1",
        "wc -l </skills/pdf/SKILL.md",
        "cat > copy /skills/pdf/SKILL.md",
        "sudo timeout 5 /bin/cat $HOME/.codex/skills/.system/pdf/SKILL.md",
        "bash -lc \"sed -n '1,9p' /skills/pdf/SKILL.md\"",
        'echo "$(cat /skills/pdf/SKILL.md)"',
        "x=$(< /skills/pdf/SKILL.md)",
        "if true; then cat /skills/pdf/SKILL.md; fi",
        'd=/skills/pdf; cat "$d/SKILL.md"',
        "python3 - <<'END'\nprint(open('/skills/pdf/SKILL.md').read())\nEND",
        "node -e 'fs.readFileSync(\"/skills/pdf/README.md\")'",
        "cat <<END && cat /skills/pdf/SKILL.md\n/skills/zip/SKILL.md\nEND",
        "cat /skills/pdf/*.md /skills/pdf/forms.txt",
        "grep -r usage /skills/pdf/",
        "cat /skills/pdf/docs/a.md /skills/pdf/docs/b.md",
    ],
)
def test_commands_that_read(command, syntax):
    text = "Plan: ✓ pdf " + shell(command, syntax)
    assert skills(text) == names(text) == ["pdf"]
    assert find_reads(text)[0].call_span == (12, len(text))


@pytest.mark.parametrize(
    "command",
    [
        "true # cat /skills/pdf/SKILL.md",
        "echo 'cat /skills/pdf/SKILL.md'",
        "cat <<END\ncat /skills/pdf/SKILL.md\nEND",
        "cat a >> /skills/pdf/SKILL.md",
        "sed -i s/a/b/ /skills/pdf/SKILL.md",
        "grep /skills/pdf/SKILL.md notes",
        "find /skills -name SKILL.md",
        "cp /skills/pdf/SKILL.md .",
        "bash /skills/pdf/run.sh -c 'cat /skills/pdf/SKILL.md'",
        "python3 -c \"open('/skills/pdf/SKILL.md', 'w')\"",
        "python3 -c \"sys.path.append('/skills/pdf/scripts')\"",
        "cat /myskills/pdf/SKILL.md /skills/README.md /skills/pdf/../../SKILL.md",
        "grep -r usage /work",
        "ls | rg usage",
    ],
)
def test_commands_that_do_not(command):
    assert skills(shell(command)) == []


@pytest.mark.parametrize(
    ("command", "name", "exposed"),
    [
        ("cat /skills/p*/SKILL.md", "p*", ["pdf", "png"]),
        ("cat /skills/{pdf,zip}/SKILL.md", "{pdf,zip}", ["pdf", "zip"]),
        ("grep -rn usage /skills/", "/skills/", ["pdf", "png", "zip"]),
        ("rg usage ~/.claude", "~/.claude", ["pdf", "png", "zip"]),
        ("find /skills -name '*.md' -exec cat {} +", "/skills", ["pdf", "png", "zip"]),
        ("find /skills -name SKILL.md | sort | xargs cat", "/skills", ["pdf", "png", "zip"]),
        ("for f in /skills/z??/SKILL.md; do head $f; done", "z??", ["zip"]),
    ],
)
def test_a_wildcard_is_one_action_that_shows_every_match(command, name, exposed):
    [found] = find_reads(shell(command))
    assert (found.skill, names(shell(command))) == (None, [name])
    assert exposed_skills(found, ["pdf", "png", "zip"]) == exposed


@given(st.text(st.characters(codec="utf-8", exclude_characters="/"), min_size=1))
def test_any_invented_name_is_an_action(name):
    text = read(f"/skills/x{name}/SKILL.md")
    [found] = find_reads(text, KNOWN)
    assert (found.skill, found.resolved) == ("x" + name, False)
    assert json.loads(f'"{names(text)[0]}"') == "x" + name
    assert exposed_skills(found, LIBRARY) == []


def test_repeats_are_actions_with_spans_of_their_own():
    text = shell("cd /skills/pdf && cat SKILL.md && cat SKILL.md")
    assert (skills(text), names(text)) == (["pdf", "pdf"], ["pdf", "SKILL.md"])
    assert names(shell("for s in pdf zip; do cat /skills/$s/SKILL.md; done")) == ["pdf", "zip"]


def test_the_directory_carries_over():
    assert skills(shell("cd /skills/pdf") + shell("cat SKILL.md")) == ["pdf"]
    assert names(read("SKILL.md"), ReadContext(cwd="/skills/pdf")) == ["SKILL.md"]
    assert skills(format_call("exec", {"command": "cat SKILL.md", "workdir": "/skills/zip"})) == [
        "zip"
    ]


def test_other_files_are_execution_once_the_skill_is_open():
    context = ReadContext(opened=frozenset({"pdf"}))
    assert skills(read("/skills/pdf/docs/README.md"), context) == []
    assert skills(read("/skills/pdf/SKILL.md"), context) == ["pdf"]
    assert skills(read("/skills/zip/SKILL.md") + read("/skills/zip/a.md")) == ["zip"]


@pytest.mark.parametrize(
    ("tool", "arguments", "expected"),
    [
        ("Skill", {"skill": "office:pdf"}, ["pdf"]),
        ("Skill", {"name": "pdf"}, []),
        ("skill", {"name": "PDF Tools"}, ["pdf"]),
        ("activate_skill", {"name": "zip"}, ["zip"]),
        ("Read", {"file_path": "/a/skills/office/pdf/docs/a.md"}, ["pdf"]),
        ("functions.exec_command", {"cmd": "cat /skills/zip/SKILL.md"}, ["zip"]),
        ("shell", {"command": ["bash", "-lc", "cat /skills/zip/SKILL.md"]}, ["zip"]),
        ("read", {"path": ["/skills/zip/SKILL.md"]}, []),
        ("edit", {"path": "/skills/zip/SKILL.md"}, []),
    ],
)
def test_other_agents_tools(tool, arguments, expected):
    assert skills(format_call(tool, arguments), KNOWN) == expected
    without_offsets, _ = follow_call(ToolCall(tool, arguments, (0, 1)), KNOWN)
    assert [each.skill for each in without_offsets] == expected


def test_a_skill_tool_reports_what_does_not_resolve():
    [found] = find_reads(format_call("Skill", {"skill": "tar"}), KNOWN)
    assert (found.skill, found.resolved, found.needs_success) == ("tar", False, True)


def test_absurd_nesting_is_survived():
    command = "( " * 2000 + "ls" + " )" * 2000 + " && ls" * 2000 + "; cat /skills/pdf/SKILL.md"
    assert skills(shell(command)) == ["pdf"]


LAST = "\ncat /skills/pdf/SKILL.md"


@pytest.mark.parametrize(
    "before",
    [
        "sudo " * 5000 + "ls",
        "cd a;" * 300,
        "cat /skills/zip/SKILL.md/" + "../" * 9000,
        "cat <<END\n" + "cout << x << endl;\n" * 300 + "END",
    ],
    ids=["wrappers", "deep directory", "parents", "shifts in a here-document"],
)
def test_a_long_command_is_followed_to_its_end(before):
    assert skills(shell(before + LAST)) == ["pdf"]


@pytest.mark.parametrize(
    "after",
    [
        "for a in " + "x " * 64 + "; do cat " + "$a" * 4000 + "; done",
        "a=xxxxxxxx;" + "a=$a$a;" * 20 + "sh -c $a;" * 200,
        "cat " + "a|" * 40_000,
        "# " + "x" * 200_000,
    ],
    ids=["loop", "doubling", "broken pipeline", "too long"],
)
def test_a_command_past_a_limit_keeps_the_reads_before_it(after):
    assert skills(shell(f"{LAST}\n{after}")) == ["pdf"]


@pytest.mark.parametrize(
    ("name", "exposed"),
    [("{pdf,'{'}", ["pdf"]), ("[" * 999, ["pdf", "zip"])],
    ids=["quoted", "long"],
)
def test_an_odd_pattern_is_still_a_wildcard(name, exposed):
    [found] = find_reads(shell(f"cat /skills/{name}/SKILL.md"))
    assert exposed_skills(found, LIBRARY) == exposed


PIECES = [
    *("cat ", "cd ", "sh -c ", "for a in ", "; do ", "; done", "a=", "$a", "xargs ", "<<E", "\nE"),
    *("/skills/", "pdf", "/SKILL.md", " /skills/zip/SKILL.md", "..", "$(", "é🙂"),
    *"'\"\\;|<>(){},*[] \n",
]


@given(st.lists(st.sampled_from(PIECES)).map("".join), st.sampled_from(["json", "xml", "llama"]))
def test_names_lie_in_their_calls_and_never_overlap(command, syntax):
    text = "Well.\n" + shell("cat /skills/pdf/SKILL.md\n" + command, syntax)
    reads = find_reads(text, KNOWN)
    for found in reads:
        assert 6 == found.call_span[0] < found.name_span[0] < found.name_span[1] < len(text)
    spans = sorted(found.name_span for found in reads)
    assert all(first[1] <= second[0] for first, second in itertools.pairwise(spans))
