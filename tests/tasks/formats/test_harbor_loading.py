import pytest

from skillgate_jax.errors import UserError
from skillgate_jax.settings.sources import SourceConfig
from skillgate_jax.skills.skill import Skill
from skillgate_jax.tasks.sources import load_sources
from tests.task_folders import skill_text, write_files, write_task

CANARY = "# made-up-canary GUID 0000\n"
PDF = "environment/skills/pdf/SKILL.md"


def load(tasks, more=None, **settings):
    library, loaded = load_sources(SourceConfig(tasks=tasks, **settings), more)
    return library, {task.task_id: task for task in loaded}


def only(folder, changes=None, **settings):
    return load(write_task(folder / "job", changes), **settings)[1]["job"]


def test_finds_tasks_at_any_depth_and_names_their_benchmarks(tmp_path, monkeypatch):
    root = tmp_path / "mine"
    for path in ("skillsbench/tasks/a", "seta-env/Harbor-Dataset/7", "office/x/b", "c"):
        write_task(root / path)
    write_task(root / "c/tests/not-a-task")
    write_task(root / "d", {"environment/Dockerfile": "FROM xingyaoww/sweb.eval.x86_64.a_s_b-1\n"})
    names = {name: task.benchmark for name, task in load(root)[1].items()}
    assert names == {"a": "skillsbench", "7": "seta", "b": "office", "c": "mine", "d": "swe-gym"}
    assert load(root / "d")[1]["d"].environment.needs_engine
    monkeypatch.chdir(root / "skillsbench/tasks/a")
    assert load(".")[1]["a"].benchmark == "skillsbench"


def test_reads_old_and_new_keys_however_the_files_were_saved(tmp_path):
    toml = (
        "\ufeff[agent]\r\ntimeout_sec = 90\r\n[verifier]\r\ntimeout_sec = 5\r\n[environment]\r\n"
        'memory = "2G"\r\nstorage_mb = 100\r\nallow_internet = false\r\nunknown = 1\r\n'
        "[metadata.skillgate]\r\npass_score = 0.5\r\n"
    )
    task = only(tmp_path, {"task.toml": toml, "instruction.md": "\ufeffOne.\r\nTwo.\r\n"})
    machine = task.environment
    assert (task.instruction, task.max_seconds, task.pass_score) == ("One.\nTwo.", 90, 0.5)
    assert (machine.memory_mb, machine.storage_mb, machine.verifier_seconds) == (2048, 100, 5)
    assert machine.offline
    assert task.trainable


@pytest.mark.parametrize(
    "changes",
    [
        {"instruction.md": f"{CANARY}\nCreate /app/done."},
        {"tests/test_outputs.py": CANARY},
        {"solution/solve.sh": CANARY},
        {"task.toml": '[environment]\ndocker_image = "alexgshaw/job:1"'},
    ],
)
def test_a_canary_forbids_training_and_is_not_shown(tmp_path, changes):
    task = only(tmp_path, changes)
    assert (task.trainable, task.instruction) == (False, "Create /app/done.")


def test_bundled_skills_are_oracles_and_namesakes_stay_apart(tmp_path):
    write_files(tmp_path / "skills", {"pdf/SKILL.md": skill_text("pdf", "The user's.")})
    for name, script in [("a", "one"), ("b", "one"), ("c", "two")]:
        files = {PDF: skill_text("pdf"), "environment/skills/pdf/run.py": script}
        write_task(tmp_path / "tasks" / name, files)
    library, tasks = load(tmp_path / "tasks", skills=tmp_path / "skills")
    assert [task.skills for task in tasks.values()] == [("pdf-2",), ("pdf-2",), ("pdf-3",)]
    assert library["pdf"].body == "The user's."
    assert (library["pdf-3"].folder / "run.py").read_text() == "two"
    assert tasks["a"].environment.hidden == ("skills",)


def test_more_skills_replace_bundled_ones_without_renaming_them(tmp_path):
    frozen = Skill("pdf", "Frozen.", "Frozen.")
    library, tasks = load(write_task(tmp_path / "a", {PDF: skill_text("pdf")}), {"pdf": frozen})
    assert (library, tasks["a"].skills) == ({"pdf": frozen}, ("pdf",))


def test_a_distractor_is_no_oracle(tmp_path):
    files = {PDF: skill_text("pdf"), "environment/skills/zip/SKILL.md": skill_text("zip")}
    files["task.toml"] = '[metadata]\ndistractor_skills = ["zip"]'
    assert only(tmp_path, files).skills == ("pdf",)


def test_without_a_dockerfile_files_go_to_the_work_directory_and_skills_do_not(tmp_path):
    files = {"environment/Dockerfile": None, "environment/in/a.txt": "a", PDF: skill_text("pdf")}
    assert list(only(tmp_path, files).environment.files) == ["/work/in/a.txt"]


def test_processes_are_kept_only_if_the_instruction_and_the_tests_agree(tmp_path):
    asks = {"instruction.md": "Start a server on port 8080."}
    probes = {"tests/test_it.py": "get('http://localhost:8080')"}
    says = {"task.toml": "[metadata.skillgate]\nkeep_processes = true"}
    cases = enumerate([asks, probes, asks | probes, says])
    kept = [only(tmp_path / str(n), each).environment.keep_processes for n, each in cases]
    assert kept == [False, False, True, True]


def test_host_variables_need_permission(tmp_path, monkeypatch):
    monkeypatch.setenv("TOKEN", "secret")
    toml = {"task.toml": '[environment.env]\nA = "${TOKEN}"\nB = "${TOKEN:-none}"\nC = 3'}
    assert only(tmp_path, toml).environment.env == {"B": "none", "C": "3"}
    assert only(tmp_path, toml, task_variables="TOKEN").environment.env["A"] == "secret"


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"task.toml": None}, r"task\.toml cannot be read"),
        ({"task.toml": "[agent"}, r"task\.toml cannot be parsed"),
        ({"task.toml": "a = " + "[" * 9999}, r"task\.toml nests too deeply"),
        ({"task.toml": "a" + ".a" * 9999 + " = 1"}, r"task\.toml nests too deeply"),
        ({"task.toml": "a = " + "[" * 70 + "]" * 70}, r"task\.toml nests too deeply"),
        ({"task.toml": "[agent]\ntimeout_sec = -1"}, r"task\.toml: `agent\.timeout_sec`"),
        ({"task.toml": '[metadata.skillgate]\nskills = ["pfd"]'}, "no skill is called 'pfd'"),
        ({"instruction.md": " \n"}, r"instruction\.md is empty"),
        ({"tests/test.sh": None}, r"test\.sh cannot be read"),
        ({"task.toml": "[environment]\ngpus = 1"}, "they need a GPU"),
    ],
)
def test_a_faulty_task_is_refused_with_its_file(tmp_path, changes, message):
    with pytest.raises(UserError, match=message):
        only(tmp_path, changes)


def test_a_task_that_cannot_run_here_is_left_out_aloud(tmp_path, caplog):
    write_task(tmp_path / "a")
    write_task(tmp_path / "b", {"environment/docker-compose.yaml": "services: {main: , db: }"})
    write_files(tmp_path / "c", {"task.yaml": "instruction: Hi", "run-tests.sh": ""})
    assert list(load(tmp_path)[1]) == ["a"]
    assert f"several containers. In {tmp_path / 'b'}" in caplog.text
    assert "harbor task migrate" in caplog.text


def test_ids_are_unique_and_can_be_chosen(tmp_path):
    for path in ("x/a1", "x/a2", "x/b", "y/b"):
        write_task(tmp_path / path)
    with pytest.raises(UserError, match=r"the id 'b': .*x/b and .*y/b"):
        load(tmp_path)
    assert list(load(tmp_path, only_tasks="a*, b", skip_tasks="b,a2")[1]) == ["a1"]
    with pytest.raises(UserError, match="--skip_tasks: no task is called 'c'"):
        load(tmp_path, skip_tasks="c")


def test_one_skill_may_be_a_string(tmp_path):
    files = {PDF: skill_text("pdf"), "environment/skills/zip/SKILL.md": skill_text("zip")}
    files["task.toml"] = '[metadata.skillgate]\nskills = "zip"'
    assert only(tmp_path, files).skills == ("zip",)


def test_a_half_made_task_is_noticed_and_a_macs_shadow_of_one_is_not(tmp_path):
    write_task(tmp_path / "a")
    write_files(tmp_path / "__MACOSX/a", {"environment/._x": "", "solution/._x": ""})
    assert list(load(tmp_path)[1]) == ["a"]
    write_files(tmp_path / "b", {"instruction.md": "Go.", "environment/Dockerfile": "FROM a"})
    with pytest.raises(UserError, match=r"b/task\.toml cannot be read"):
        load(tmp_path)
