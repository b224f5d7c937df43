import asyncio

import pytest
from hypothesis import given
from hypothesis import strategies as st

from skillgate_jax.tasks import shell_syntax
from skillgate_jax.tasks.memory_files import MAX_FILE_CHARS
from skillgate_jax.tasks.memory_workspace import MemoryWorkspace

FILES = {"a.txt": "10\n9\n9\n", "b.txt": "Tea é\ntea+\n", "d/c.md": "x", ".hidden": ""}

# Commands whose output and exit code are those of bash with GNU tools.
FAITHFUL = [
    ("ls", "a.txt\nb.txt\nd\n", 0),
    ("ls d a.txt", "a.txt\n\nd:\nc.md\n", 0),
    ("echo * '*' */ d/*.md z* [ab].txt", "a.txt b.txt d * d/ d/c.md z* a.txt b.txt\n", 0),
    ('echo \'é  $x\' "a\\"b" c\\ d # no', 'é  $x a"b c d\n', 0),
    ("echo -ne 'a\\tb'", "a\tb", 0),
    ("false && echo a || echo b; true || echo c && echo d", "b\nd\n", 0),
    ("echo a && echo b > f && echo c >> f; cat f", "a\nb\nc\n", 0),
    ("echo 5 > f; echo 6 7 >> f; cat < f", "5\n6 7\n", 0),
    ("> a.txt; wc -c a.txt", "0 a.txt\n", 0),
    ("cat a.txt > a.txt; cat a.txt", "", 0),
    ("cat no d/c.md", "cat: no: No such file or directory\nx", 1),
    ("cat no 2>/dev/null | wc -l", "0\n", 0),
    ("cat no > f 2>&1; wc -l < f", "1\n", 0),
    ("cat > f <<'END'\n  a $x\nb\nEND\ncat f", "  a $x\nb\n", 0),
    ("cat <<END | sort\nb\na\nEND", "a\nb\n", 0),
    ("cat <<END > f\nEND\nwc -c < f", "0\n", 0),
    ("cat <<END\n\n a\nEND", "\n a\n", 0),
    ("cat a.txt | sort | head -1 # c\necho a\necho b 2>/dev/null", "10\na\nb\n", 0),
    ("echo a \\\n b", "a b\n", 0),
    ("cat a.txt | sort | head -1 > f\ncat f 2>&1", "10\n", 0),
    ("cat -n <<< hi", "     1\thi\n", 0),
    ("head -1 a.txt; tail -n 1 a.txt; tail -n +2 b.txt; tail -n 0 a.txt", "10\n9\ntea+\n", 0),
    ("sed -n '2,$p' a.txt", "9\n9\n", 0),
    ("sort -nu a.txt; sort -r a.txt", "9\n10\n9\n9\n10\n", 0),
    ("grep -in '^tea' b.txt", "1:Tea é\n2:tea+\n", 0),
    ("grep 'a+\\|zz' b.txt; grep -cE '^[0-9]{2}' a.txt", "tea+\n1\n", 0),
    ("grep -r x .", "./d/c.md:x\n", 0),
    ("grep -v . a.txt", "", 1),
    ("cd d | true; cd d && cat ../d/c.md", "x", 0),
    (
        "mkdir -p e/f && cp -r d e && mv a.txt e/f && touch e/t && echo e/* e/*/*",
        "e/d e/f e/t e/d/c.md e/f/a.txt\n",
        0,
    ),
    ("rm d/c.md; rm -f no; mv d e; rm *.txt; ls", "e\n", 0),
    ("rm -r d; echo 1 > d; cat d", "1\n", 0),
]


def run(command, files=FILES):
    return asyncio.run(MemoryWorkspace(files).exec(command))


@pytest.mark.parametrize(("command", "output", "exit_code"), FAITHFUL)
def test_acts_like_a_shell(command, output, exit_code):
    assert run(command) == (exit_code, output)


@pytest.mark.parametrize(
    ("command", "complaint", "exit_code"),
    [
        ("python3 -V", "command not found", 127),
        ("echo $HOME", "not supported", 2),
        ("echo $(ls)", "not supported", 2),
        ("echo {a,b}", "not supported", 2),
        ("for x in a; do ls; done", "not supported", 2),
        ("X=1 ls", "not supported", 2),
        ("ls &", "not supported", 2),
        ("ls -l", "not supported", 2),
        ("sed s/a/b/ a.txt", "not supported", 2),
        ("grep -E '(a{9999}){9999}' a.txt", "not supported", 2),
        ("echo 'a", "syntax error", 2),
        ("echo a > no/f", "No such file", 1),
        ("cd a.txt", "Not a directory", 1),
        ("rm d", "Is a directory", 1),
        ("mv d d/e", "into itself", 1),
    ],
)
def test_refuses_openly(command, complaint, exit_code):
    result = run(command)
    assert complaint in result.output
    assert result.exit_code == exit_code


def test_state_persists_and_the_given_files_stay_as_they_were():
    given_files = dict(FILES)
    workspace = MemoryWorkspace(given_files)
    asyncio.run(workspace.exec("rm a.txt; cd d"))
    asyncio.run(workspace.write("new/f", "1"))
    assert (workspace.cwd, asyncio.run(workspace.read("/work/d/new/f"))) == ("/work/d", "1")
    with pytest.raises(FileNotFoundError):
        asyncio.run(workspace.read("../a.txt"))
    assert given_files == FILES


def test_the_host_is_out_of_reach(tmp_path):
    (tmp_path / "real").write_text("real")
    assert run(f"cat {tmp_path}/real").exit_code == 1
    assert run(f"mkdir -p {tmp_path} && echo fake > {tmp_path}/real").exit_code == 0
    assert (tmp_path / "real").read_text() == "real"


def test_reading_a_file_does_not_walk_the_mapping():
    class Unlistable(dict):
        def __iter__(self):
            raise AssertionError("walked")

    assert run("cat /skills/a/SKILL.md", Unlistable({"/skills/a/SKILL.md": "hi"})) == (0, "hi")


def test_sizes_are_bounded():
    big = {"a": "x" * MAX_FILE_CHARS}
    assert "File too large" in run("cat a a > b", big).output
    assert "too much data" in run("cat a a | wc -c", big).output
    assert run("cat a a", big).output == big["a"] + "\nsh: output cut\n"
    assert "No space left" in run(";".join(f"cp a b{i}" for i in range(20)), big).output


PIECES = (
    "cat ls cp mv rm grep sed head cd -r -n d a.txt / .. * [ ' \" \\ $( ) | && ; > < <<E E \n é"
)


@given(st.lists(st.sampled_from(PIECES.split(" ")), max_size=10))
def test_any_command_gets_an_exit_code(pieces):
    assert run(" ".join(pieces)).exit_code in (0, 1, 2, 127)


@pytest.mark.parametrize(
    ("command", "complaint"),
    [
        ("sort" + " wide" * 4000, "too much work"),
        ("echo" + " */*" * 1000, "too much work"),
        ("cat" + " a" * 5000, "Argument list too long"),
        ("grep -E " + "'" + "(" * 40 + "a" + ")+" * 40 + "' wide", "not supported"),
        ("grep -E 'a{0000000000999999999}' wide", "not supported"),
        ("a|" * 40_000, "command too long"),
        (f"mkdir {'d' * 1000}; cd {'d' * 1000};" * 5, "File name too long"),
    ],
    ids=["input", "globs", "arguments", "groups", "repeats", "pipes", "path"],
)
def test_a_command_cannot_multiply_its_work(command, complaint):
    files = {"wide": "x" * MAX_FILE_CHARS} | {f"d/{n:0200}": "" for n in range(100)}
    assert complaint in run(command, files).output


def test_each_command_has_its_own_allowance():
    workspace = MemoryWorkspace({"a": "x" * MAX_FILE_CHARS})
    results = [asyncio.run(workspace.exec("wc -l" + " a" * count)) for count in (40, 20, 20)]
    assert [result.exit_code for result in results] == [2, 0, 0]


def test_a_command_that_takes_too_long_to_parse_runs_no_part_of_itself(monkeypatch):
    command = f"echo {'a' * 9000} | wc -c"
    assert run(command) == (0, "9001\n")
    monkeypatch.setattr(shell_syntax, "_PARSE_SECONDS", -1)
    assert (run(command), run("echo a")) == ((2, "sh: syntax error\n"), (0, "a\n"))
