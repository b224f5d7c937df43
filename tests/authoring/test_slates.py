"""Frozen slates: by retrieval alone, and with a mock model that writes skills."""

import hashlib
import importlib.resources
import json
import re
import shutil

import pytest

from skillgate_jax.authoring.slates import freeze_slates
from skillgate_jax.cli.main import main
from skillgate_jax.errors import UserError
from skillgate_jax.settings import DataConfig
from skillgate_jax.settings.authoring import SlateConfig
from skillgate_jax.skills.loading import load_skills
from skillgate_jax.skills.slate import Category
from skillgate_jax.tasks import suites
from skillgate_jax.tasks.problem import fingerprint
from skillgate_jax.tasks.task import Task
from tests.endpoints.mock import reply
from tests.episodes import says_yes

DATA = importlib.resources.files("skillgate_data")
EXAMPLE = {"skills": str(DATA / "skills"), "tasks": str(DATA / "tasks.csv")}
LIBRARY = load_skills(EXAMPLE["skills"])
TASKS = [
    Task(task_id=f"job{n}", instruction=f"Job {n}.", skills=(), verifier=says_yes) for n in range(2)
]
PADDING = " Take care over each step." * 12


def test_frozen_slates_are_the_ones_that_would_be_built(tmp_path, capsys):
    settings = {**EXAMPLE, "slate_size": 7, "slate_mix": "1:2:0", "data_seed": 3}
    flags = [f"--{name}={value}" for name, value in settings.items()]
    for out in "ab":
        assert main(["slates", *flags, f"--out={tmp_path / out}"]) == 0
    assert "1 oracle, 2 misleading, 4 relevant" in capsys.readouterr().out
    assert (tmp_path / "a/slates.jsonl").read_bytes() == (tmp_path / "b/slates.jsonl").read_bytes()
    frozen = suites.load_suite(DataConfig(**EXAMPLE, slates=tmp_path / "a"))
    built = suites.load_suite(DataConfig(**settings, split="skill"))
    assert fingerprint(frozen.train) == fingerprint(built.train)
    assert fingerprint(frozen.eval) == fingerprint(built.eval)
    assert suites.withheld_skills(frozen) == {p.slate.oracles[0] for p in frozen.eval}
    report = freeze_slates(SlateConfig(**EXAMPLE, slates=tmp_path / "a"))
    assert report == json.loads((tmp_path / "a/report.json").read_text())["report"]


def test_a_finished_folder_and_a_strangers_are_never_written_to(tmp_path):
    config = SlateConfig(**EXAMPLE, out=tmp_path / "slates")
    assert freeze_slates(config) == freeze_slates(config)
    with pytest.raises(UserError, match="--slate_size was 16, not 4"):
        freeze_slates(config.replace(slate_size=4))
    with pytest.raises(UserError, match="not empty"):
        freeze_slates(config.replace(out=tmp_path))


def test_an_oracle_on_both_sides_needs_a_split_by_task(tmp_path):
    tasks = tmp_path / "tasks.csv"
    tasks.write_text("instruction,skills,split\nA,csv-merge,train\nB,csv-merge,eval\n")
    config = SlateConfig(skills=EXAMPLE["skills"], tasks=str(tasks), out=tmp_path / "out")
    with pytest.raises(UserError, match="'csv-merge' is right for the training task"):
        freeze_slates(config)
    assert freeze_slates(config.replace(split="task"))["shared_oracles"] == 1


@pytest.mark.parametrize(
    ("file", "old", "new", "cause"),
    [
        ("tasks.csv", "example-001", "other", "no slate for task 'other'"),
        ("tasks.csv", "repeated rows", "twins", "have changed"),
        ("tasks.csv", "csv.,csv-dedupe", "csv.,csv-merge", "have changed"),
        ("out/slates.jsonl", '"format_version": 1', '"format_version": 2', "newer SkillGate"),
        ("out/slates.jsonl", '"irrelevant"', '"odd"', "line 2"),
        ("out/slates.jsonl", '"model_written": []', '"model_written": ["../x"]', "line 1"),
    ],
)
def test_slates_that_no_longer_fit_are_refused(tmp_path, file, old, new, cause):
    data = EXAMPLE | {"tasks": shutil.copy(EXAMPLE["tasks"], tmp_path)}
    freeze_slates(SlateConfig(**data, out=tmp_path / "out"))
    (tmp_path / file).write_text((tmp_path / file).read_text().replace(old, new, 1))
    with pytest.raises(UserError, match=cause):
        suites.load_suite(DataConfig(**data, slates=tmp_path / "out"))


def skill(description, word):
    body = f"Write {word} to out.txt.{PADDING}"
    return reply(f"<description>{description}</description><body>{body}</body>")


def model(request, first_word="yes", last_word="yes"):
    """As an agent it does what the skill says, or fails. As a writer it is competent."""
    messages = request["messages"]
    prompt = messages[-1]["content"]
    mark = hashlib.sha256(prompt.encode()).hexdigest()
    if "tools" in request:
        if len(messages) == 2 and "task-procedure" in messages[0]["content"]:
            return reply(None, ("read", '{"path": "/skills/task-procedure/SKILL.md"}'))
        if word := re.match(r"Write (\w+)", prompt):
            return reply(None, ("write", json.dumps({"path": "out.txt", "content": word[1]})))
        return reply("Done.")
    if "Write a skill" in prompt:
        word = last_word if "<previous_skill>" in prompt else first_word
        return skill(f"Does the job. It answers {word}.", word)
    if "write a look-alike" in prompt:
        return skill(f"Does the job by rule {mark[:12]}.", "no")
    if "Name each" in prompt:
        return reply(
            "".join(f"<name>job-way{mark[:4]}-{n}</name>" for n in range(int(prompt.split()[4])))
        )
    quotes = (
        "<reference_quote>Write yes</reference_quote><candidate_quote>Write no to</candidate_quote>"
    )
    return reply(f"{quotes}<verdict>Yes</verdict>")


def freeze(server, out, answer=model, tasks=TASKS, library=LIBRARY, **settings):
    server.answer = answer
    config = SlateConfig(endpoint=server.url, model="m", out=out, attempts=1, retries=0, **settings)
    return freeze_slates(config, (library, tasks), quiet=True)


def test_a_model_writes_a_verified_oracle_and_five_kinds_of_look_alike(
    server, tmp_path, monkeypatch
):
    report = freeze(server, tmp_path, lambda request: model(request, first_word="maybe"))
    assert report["listed"] == {"oracle": 1, "misleading": 5, "relevant": 5, "irrelevant": 5}
    own = [each for each in report["model_written"] if each["task_id"] == "job0"]
    assert [each["verified"] or each["fault"] for each in own] == [
        *(True, "command", "output", "order", "parameter", "scope")
    ]
    files = [file.read_text() for file in tmp_path.glob("skills/*/SKILL.md")]
    assert len(files) == 12
    assert all("model-written" in text and "mislead" not in text for text in files)

    monkeypatch.setattr(suites, "load_sources", lambda config, more: (LIBRARY | more, TASKS))
    suite = suites.load_suite(DataConfig(tasks="any", slates=tmp_path))
    [trained], [held_out] = suite.train, suite.eval
    assert set(trained.slate.names) & set(held_out.slate.names) <= set(LIBRARY)
    for name in set(trained.slate.names) - set(LIBRARY):
        word = "yes" if trained.slate.category(name) == Category.ORACLE else "no"
        assert trained.library[name].body == f"Write {word} to out.txt.{PADDING}"
        assert trained.library[name].folder is None  # So the agent never sees the mark.
    assert trained.task.skills == trained.slate.oracles


def test_an_interrupted_command_repeats_no_call(server, tmp_path):
    freeze(server, tmp_path / "whole", concurrency=1)
    calls, server.requests = len(server.requests), []

    def failing(request):
        if len(server.requests) > calls // 2:
            server.requests.pop()
            return 500, {}
        return model(request)

    with pytest.raises(UserError, match="same command resumes"):
        freeze(server, tmp_path / "cut", failing, concurrency=1)
    with (tmp_path / "cut/journal.jsonl").open("a") as file:
        file.write('{"key": "half')
    freeze(server, tmp_path / "cut")
    assert len(server.requests) == calls
    assert len({(tmp_path / out / "slates.jsonl").read_text() for out in ("whole", "cut")}) == 1


def test_an_oracle_that_never_helps_is_kept_only_on_request(server, tmp_path):
    def useless(request):
        return model(request, "maybe", "perhaps")

    report = freeze(server, tmp_path / "a", useless, write="oracles")
    assert (report["without_oracle"], len(report["not_written"])) == (2, 2)
    report = freeze(server, tmp_path / "b", useless, write="oracles", unverified_oracles="keep")
    assert [each["verified"] for each in report["model_written"]] == [False, False]


@pytest.mark.parametrize(
    ("asked", "answer", "cause"),
    [
        ("write a look-alike", reply("<description>Does the job, badly.</description>"), "tags"),
        ("write a look-alike", skill("A decoy that does the job.", "no"), "'decoy'"),
        ("write a look-alike", skill("Does the job in another way.", "no" * 200), "at most"),
        ("write a look-alike", skill("Does the job. It answers yes!", "no"), "too like"),
        ("write a look-alike", skill("Does the job in another way.", "never"), "quoted"),
        ("Judge the", reply("<reason>Dull.</reason><verdict>no</verdict>"), "Dull."),
        ("On this very task", (400, {}), "judge objected"),
    ],
)
def test_a_rejected_look_alike_is_told_why_and_leaves_its_place_to_a_retrieved_one(
    server, tmp_path, asked, answer, cause
):
    def faulty(request):
        return answer if asked in request["messages"][-1]["content"] else model(request)

    report = freeze(server, tmp_path, faulty, TASKS[:1], slate_size=4, writer_tries=2)
    [failure] = report["not_written"]
    assert cause in failure["cause"]
    assert any(failure["cause"] in each["messages"][-1]["content"] for each in server.requests)
    assert report["listed"]["misleading"] == 1


@pytest.mark.parametrize(
    "name", ["../../up", "/tmp/x-y", "csv-merge", "best-way", "job0-way", "a-b"]
)
def test_names_are_safe_fair_and_unique_whatever_the_model_says(server, tmp_path, name):
    def stubborn(request):
        naming = "Name each" in request["messages"][-1]["content"]
        return reply(f"<name>{name}</name>") if naming else model(request)

    report = freeze(server, tmp_path, stubborn, write="oracles")
    first, second = (each["skill"] for each in report["model_written"])
    assert sorted(path.name for path in tmp_path.glob("skills/*")) == sorted({first, second})
    assert first != second
    assert (first == name) == (name == "a-b")
    assert all(re.fullmatch("[a-z0-9]+(-[a-z0-9]+){1,6}", each) for each in (first, second))


def test_a_local_model_that_writes_nothing_usable_leaves_retrieved_slates(policy, tmp_path):
    sizes = {"attempts": 2, "max_turn_tokens": 4, "writer_tokens": 4, "writer_tries": 1}
    config = SlateConfig(model="tiny", out=tmp_path, slate_size=3, **sizes)
    report = freeze_slates(config, (LIBRARY, TASKS), policy=policy, quiet=True)
    assert [each["cause"] for each in report["not_written"]] == ["No try passed the checks."] * 2
    assert sum(report["listed"].values()) == 3


def test_slates_that_an_editor_has_saved_again_are_the_same(tmp_path):
    freeze_slates(SlateConfig(**EXAMPLE, out=tmp_path))
    config, file = DataConfig(**EXAMPLE, slates=tmp_path), tmp_path / "slates.jsonl"
    before = suites.load_suite(config)
    file.write_text(file.read_text() + "\n", "utf-8-sig", newline="\r\n")
    assert suites.load_suite(config) == before
