"""Dockerfiles without an engine, checked against Podman's build of the same file."""

import re

import pytest

from skillgate_jax.errors import UserError
from skillgate_jax.tasks.environment import Environment
from skillgate_jax.tasks.sandboxes.dockerfile import load_context, parse
from skillgate_jax.tasks.sandboxes.layout import Layout, hidden_copies, lay_out
from skillgate_jax.tasks.sandboxes.opening import prepare
from tests.sandboxes import IMAGE, play, problem, sh

DOCKERFILE = f"""\ufeffARG BASE={IMAGE}
FROM $BASE AS first
ARG NAME=app
ENV GREETING="hello  there" \\
# A comment inside a step.
    PLACE=/srv/${{NAME}} LITERAL='$NAME' FALLBACK=${{UNSET:-spare}}
env OLD two words
FROM first
WORKDIR $PLACE
WORKDIR inner
RUN mkdir -p out /srv/made
COPY . .
COPY a.txt out
COPY a.txt /srv/renamed
COPY ["with space.txt", "/srv/json/"]
COPY --chmod=755 *.txt /srv/glob/
COPY data /srv/data
COPY skills /srv/agent/skills
COPY skills/secret/SKILL.md a.txt /srv/mixed/
COPY skills/secret /srv/one
CMD ["true"]
""".replace("\n", "\r\n")
EXPECTED = """/srv/app/inner
hello  there|$NAME|spare|two words
/srv/app/inner/a.txt
/srv/app/inner/data/deep/b.csv
/srv/app/inner/data/kept.log
/srv/app/inner/out/a.txt
/srv/app/inner/with space.txt
/srv/data/deep/b.csv
/srv/data/kept.log
/srv/glob/a.txt
/srv/glob/with space.txt
/srv/json/with space.txt
/srv/mixed/a.txt
/srv/renamed
"""


@pytest.fixture
def context(tmp_path):
    names = "a.txt,with space.txt,data/deep/b.csv,data/x.log,data/kept.log,skills/secret/SKILL.md"
    for name in names.split(","):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(name)
    (tmp_path / "alias").symlink_to("skills/secret/SKILL.md")
    (tmp_path / ".dockerignore").write_text("**/*.log\n!data/kept.log\n")
    (tmp_path / "Dockerfile").write_bytes(DOCKERFILE.encode())
    return tmp_path


def test_both_back_ends_give_the_same_machine_without_the_hidden_files(config, context):
    turns = [
        sh(
            'pwd; echo "$GREETING|$LITERAL|$FALLBACK|$OLD"; '
            "find /srv -type f ! -name '*ocker*' | LC_ALL=C sort"
        ),
        sh("[ -x /srv/glob/a.txt -a -d /srv/made -a ! -e alias ] && find /srv -name 'secret*'"),
    ]
    # The image is there to be had, but may hold the skills.
    _, seen = play(config, turns, problem(context=context, hidden=("skills",), image=IMAGE))
    assert seen == [EXPECTED, ""]


def test_says_where_hidden_files_would_have_gone(context):
    copies = hidden_copies(Environment(context=context, hidden=("skills",)))
    folders = ["app/inner/skills/secret", "agent/skills/secret", "mixed", "one"]
    assert copies == {f"/srv/{x}/SKILL.md": context / "skills/secret/SKILL.md" for x in folders}


def test_bubblewrap_says_which_steps_it_cannot_honour(bwrap, context):
    steps = ["FROM x", "RUN pip install y", "COPY a.txt /usr/bin/", "COPY --from=z /a /b"]
    steps += ["COPY a.txt /usr/src/app/", "EXPOSE 80", "USER bob"]
    (context / "Dockerfile").write_text("\n".join(steps))
    posed = problem(context=context)
    first, note, _ = prepare([posed.task], bwrap)
    assert first == "Sandbox: bubblewrap, for 1 task."
    assert re.findall(r"line (\d)", note) == list("2347") and "(RUN pip install y)" in note
    assert play(bwrap, [sh("cat /usr/src/app/a.txt")], posed)[1] == ["a.txt"]


def test_the_lines_of_a_here_document_are_not_steps():
    text = "RUN cat <<'END' >x\nCOPY a b\n# kept\nEND\nRUN echo \"a <<B\" $((1<<2))\nWORKDIR /w"
    steps = parse(text)
    assert [(x.line, x.keyword) for x in steps] == [(1, "RUN"), (5, "RUN"), (6, "WORKDIR")]
    assert steps[0].body == "\nCOPY a b\n# kept\nEND"


@pytest.mark.parametrize(
    "step, message",
    [
        ("COPY missing /x", "there is no missing"),
        ("COPY ../outside /x", "there is no ../outside"),
        ("COPY alias /x", "alias links out"),
        ("COPY a.txt", "COPY lacks an argument"),
        ('ENV A="open', "No closing quotation"),
    ],
)
def test_a_faulty_step_is_named(context, step, message):
    (context / "Dockerfile").write_text(f"FROM x\n{step}")
    with pytest.raises(UserError, match=f"Dockerfile, line 2: {message}"):
        loaded = load_context(Environment(context=context, hidden=("skills",)))
        lay_out(loaded, Layout({}), re.compile("/usr"))


def test_variables_cannot_double_without_end(tmp_path):
    (tmp_path / "Dockerfile").write_text("FROM x\nENV A=x\n" + "ENV A=$A$A\n" * 60)
    with pytest.raises(UserError, match="line 22: it expands to over"):
        lay_out(load_context(Environment(context=tmp_path)), Layout({}), re.compile("(?!)"))
