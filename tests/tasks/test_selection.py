import csv
import io
import json
from collections import Counter
from pathlib import Path

import hypothesis
import pytest
from hypothesis import strategies as st

from skillgate_jax.errors import UserError
from skillgate_jax.skills.findings import AllFindings
from skillgate_jax.skills.loading import load_skills
from skillgate_jax.skills.skill import Skill
from skillgate_jax.tasks import selection
from skillgate_jax.tasks.selection import load_selection_tasks
from skillgate_jax.tasks.task import Task

LIBRARY = {"tea": Skill("Infusions", "Brew tea.", ""), "cake": Skill("cake", "Bake.", "")}
RECORDS = [{"instruction": "Thé, 茶", "skills": "tea"}, {"instruction": "Hi", "skills": []}]
FIRST, SECOND = map(json.dumps, RECORDS)
HEADER = "instruction,skills\n"


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tasks")

    def load(suffix, text):
        path = folder / f"tasks.{suffix}"
        path.write_bytes(text.encode())
        return load_selection_tasks(path, LIBRARY)

    return load


@pytest.mark.parametrize(
    ("suffix", "text"),
    [
        ("csv", HEADER + '"Thé, 茶",tea\nHi,\n'),
        ("CSV", '\ufeffinstruction,skills\r\n\r\n"Thé, 茶",tea\r\n,\r\nHi,'),
        ("csv", 'My "tasks;;\n\n Instruction ;"SKILLS";\nThé, 茶; tea ;\nHi;;\n'),
        ("csv", "sep=;\nprompt;skill\nThé, 茶;tea\nprompt;skill\nHi;\n"),
        ("tsv", "skills\tinstruction\ntea\tThé, 茶\n\tHi\n"),
        ("jsonl", f"\ufeff{FIRST}\r\n\r\n{SECOND}"),
        ("jsonl", f"[{FIRST}, {SECOND}]"),
        ("jsonl", f"\ufeff{FIRST}\n\ufeff{SECOND}"),
        ("csv", f'\ufeff{HEADER}"Thé, 茶",tea\n\ufeff{HEADER}Hi,'),
        ("csv", "sep=^\rPrompts^Skill\rThé, 茶^tea\rHi^\r"),
        ("csv", ',instruction,skills\n0,"Thé, 茶",tea\n1,Hi,'),
        ("json", json.dumps(RECORDS, indent=2)),
    ],
)
def test_files_as_people_save_them_give_the_same_tasks(load, suffix, text):
    assert load(suffix, text) == [
        Task(task_id="task-1", instruction="Thé, 茶", skills=("tea",)),
        Task(task_id="task-2", instruction="Hi", skills=()),
    ]


@pytest.mark.parametrize(
    "cell", ["tea;cake", "tea, cake, tea", "tea\ncake", "['tea', 'cake']", "tea\u3001cake"]
)
def test_several_skills_in_a_cell(load, cell):
    assert load("csv", f'{HEADER}Hi,"{cell}"')[0].skills == ("tea", "cake")


def test_optional_and_other_fields(load):
    record = {"Task ID": 0, "instruction": "Hi", "skills": None, "split": "Test", "prompt": [1]}
    assert load("jsonl", json.dumps(record)) == [
        Task(task_id="0", instruction="Hi", skills=(), split="eval", fields={"prompt": [1]})
    ]


@pytest.mark.parametrize(
    ("suffix", "text", "message"),
    [
        (
            "csv",
            HEADER + '"a\nb",tea\nc,cak',
            "line 4: no skill is called 'cak'. Did you mean 'cake'",
        ),
        ("csv", HEADER + "a,infusions", "line 2: .* Did you mean 'tea'"),
        ("csv", HEADER + "a,n/a", "line 2: .* leave `skills` empty"),
        ("csv", HEADER + "a, b,tea", "line 2: the row has 3 cells"),
        ("csv", HEADER + "a,tea\nTotal", "line 3: the row has 1 cells"),
        ("csv", HEADER + '"a,tea\nb,tea\n', "line 2: the row cannot be read"),
        ("csv", HEADER + ",tea", "line 2: the instruction is ''"),
        ("csv", HEADER, "has no tasks"),
        ("csv", "question,answer\na,tea", "line 1: no header"),
        ("csv", "instruction,skills,skills\na,tea,cake", "line 1: the column 'skills' is given"),
        ("csv", "instruction,skills,Skills\na,tea,cake", "line 2: .* the same field"),
        ("csv", "task_id,prompt,skill\n7,a,\n7,b,", "line 3: task_id '7' is also on line 2"),
        ("csv", "split,prompt,skill\nlater,a,", "line 2: the split is 'later'"),
        ("jsonl", f"{FIRST}\n{SECOND[:-3]}", "line 2: invalid JSON"),
        ("jsonl", '{"instruction": "a"}', "line 1: there is no `skills`"),
        ("jsonl", r'{"instruction": "\ud83d", "skills": []}', "line 1: .* half of a character"),
        ("json", f"[\n{FIRST},\n3\n]", "line 3: each task must be an object"),
        pytest.param("json", "[" * 100_000, "line 1: the JSON nests too deeply", id="deep"),
        ("json", '{"a": ' * 65 + "1" + "}" * 65, "line 1: the JSON nests too deeply"),
        ("csv", f"Brew,tea\n{HEADER}a,tea", "line 1: this task is above the header"),
        ("csv", "instruction,skills,\na,tea,cake", "line 2: 'cake' is in a column with no name"),
        ("csv", "", "line 1: no header"),
        pytest.param("csv", HEADER + "," * 10**6 + "a", "line 2: it has over", id="wide"),
        pytest.param("json", FIRST.replace("Th", "a" * 2**20), "line 1: .* has over", id="long"),
        ("xlsx", "", "is not a .csv.*CSV UTF-8"),
    ],
)
def test_errors_name_the_file_line_and_cause(load, suffix, text, message):
    with pytest.raises(UserError, match=rf"tasks\.{suffix},? {message}"):
        load(suffix, text)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(UserError, match=r"absent\.csv cannot be read"):
        load_selection_tasks(tmp_path / "absent.csv", LIBRARY)


@hypothesis.given(
    st.lists(st.text('aé茶 ,;|\t\n"\u2028').filter(str.strip), min_size=1), st.sampled_from(",;\t")
)
def test_any_instruction_survives_a_table(load, instructions, delimiter):
    table = io.StringIO()
    rows = [("instruction", "skills"), *((text, "tea") for text in instructions)]
    csv.writer(table, delimiter=delimiter).writerows(rows)
    loaded = [task.instruction for task in load("csv", table.getvalue())]
    assert loaded == [text.strip() for text in instructions]


def test_the_example_has_five_tasks_for_each_skill(caplog):
    data = Path(__file__).parents[2] / "data"
    library = load_skills(data / "skills")
    tasks = load_selection_tasks(data / "tasks.csv", library)
    assert Counter(task.skills for task in tasks) == {(name,): 5 for name in library}
    assert not caplog.records


def test_real_tasks_load(outside_data):
    library = load_skills(outside_data / "skills")
    tasks = load_selection_tasks(outside_data / "selection" / "nvidia.jsonl", library)
    assert len(tasks) == 982
    assert sum(task.fields["names_skill"] for task in tasks) == 206


@pytest.mark.parametrize(("encoding", "line"), [("cp1252", 2), ("utf-16", 1)])
def test_excels_other_encodings_get_the_way_to_save(tmp_path, encoding, line):
    (tmp_path / "tasks.txt").write_text("instruction\tskills\nThé\ttea\n", encoding)
    with pytest.raises(UserError, match=rf"tasks\.txt, line {line}: .*CSV UTF-8"):
        load_selection_tasks(tmp_path / "tasks.txt", LIBRARY)


def test_a_title_is_not_passed_over_in_silence(load, caplog):
    load("csv", f"sep=,\nMy tasks,\n,\n{HEADER}Hi,")
    [message] = caplog.messages
    assert message.endswith("line 2: 'My tasks,' is taken for a title.")


@pytest.mark.parametrize(("folder", "label"), [("th\xe9", "the\u0301"), ("the\u0301", "th\xe9")])
def test_a_label_finds_its_folder_however_accents_are_stored(tmp_path, folder, label):
    (tmp_path / "tasks.csv").write_text(f"{HEADER}Hi,{label}; {folder}", "utf-8")
    [task] = load_selection_tasks(tmp_path / "tasks.csv", {folder: LIBRARY["tea"]})
    assert task.skills == (folder,)


def test_too_many_tasks_are_refused_before_any_is_built(load, monkeypatch):
    monkeypatch.setattr(selection, "MAX_TASKS", 2)
    assert len(load("csv", HEADER + "a,tea\n" * 2)) == 2
    with pytest.raises(UserError, match="has over 2 tasks"):
        load("csv", HEADER + "a,mistyped\n" * 3)


@pytest.mark.parametrize("row", ["{'a': 1}\n", '{"instruction": "a", "skills": "tee"}\n'])
def test_a_check_gives_up_on_a_file_that_is_wrong_throughout(tmp_path, row):
    (tmp_path / "tasks.jsonl").write_text(row * 500)
    findings = AllFindings()
    with pytest.raises(UserError, match="has more problems"):
        load_selection_tasks(tmp_path / "tasks.jsonl", LIBRARY, findings)
    assert len(findings.problems) == 100


def test_a_device_is_not_read(tmp_path):
    (tmp_path / "tasks.csv").symlink_to("/dev/null")
    with pytest.raises(UserError, match="not an ordinary file"):
        load_selection_tasks(tmp_path / "tasks.csv", LIBRARY)


def test_ids_alone_can_label_logs(tmp_path):
    (tmp_path / "tasks.csv").write_text("task_id,skills\nlog-1,tea")
    [task] = load_selection_tasks(tmp_path / "tasks.csv", LIBRARY, by_id=True)
    assert task == Task(task_id="log-1", instruction="log-1", skills=("tea",))
