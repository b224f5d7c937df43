import json

import pytest

from skillgate_jax.errors import UserError
from skillgate_jax.skills import discovery, loading
from skillgate_jax.skills.loading import load_skills
from skillgate_jax.skills.skill import Skill


def write_skill(folder, description="Brew it.", file="SKILL.md"):
    folder.mkdir(parents=True)
    (folder / file).write_text(f"---\ndescription: {description}\n---\nBoil.\n")
    return folder / file


def test_searches_every_depth_and_sorts(tmp_path, caplog):
    write_skill(tmp_path / "tea")
    write_skill(tmp_path / "tea" / "kinds" / "green", file="skill.md")
    write_skill(tmp_path / ".claude" / "skills" / "茶")
    assert list(load_skills(tmp_path)) == ["green", "tea", "茶"]
    assert not caplog.records


def test_a_skills_own_folder_is_a_library(tmp_path, monkeypatch):
    monkeypatch.chdir(write_skill(tmp_path / "tea").parent)
    assert load_skills(".") == {"tea": Skill("tea", "Brew it.", "Boil.")}


def test_windows_files_load_like_clean_ones(tmp_path):
    path = write_skill(tmp_path / "tea")
    path.write_bytes("\ufeff---\r\ndescription: Thé 茶\r\n---\r\nBoil.\r\nPour.\r\n".encode())
    assert load_skills(tmp_path) == {"tea": Skill("tea", "Thé 茶", "Boil.\nPour.")}


def test_follows_links_and_ends_loops(tmp_path, caplog):
    root, elsewhere = tmp_path / "library", tmp_path / "elsewhere"
    write_skill(root / "tea")
    write_skill(elsewhere / "coffee")
    write_skill(tmp_path / "outside")
    (root / "coffee").symlink_to(elsewhere / "coffee")
    (elsewhere / "coffee" / "back").symlink_to(root)
    (root / "up").symlink_to(tmp_path)
    (root / "chai").symlink_to(root / "tea")
    (root / "knot").symlink_to(root / "knot")
    assert list(load_skills(root)) == ["coffee", "tea"]
    assert f"{root / 'chai'} is {root / 'tea'} again" in caplog.text
    assert f"{root / 'knot'} is a broken link" in caplog.text
    assert f"{root / 'up'} leads to a folder above" in caplog.text


def test_two_skills_with_one_name_are_both_named(tmp_path):
    first = write_skill(tmp_path / "a" / "tea")
    second = write_skill(tmp_path / "b" / "tea", "Drink it.")
    with pytest.raises(UserError) as caught:
        load_skills(tmp_path)
    assert f"{first} and {second}" in str(caught.value)


def test_an_exact_copy_loads_once(tmp_path, caplog):
    first, second = write_skill(tmp_path / "a" / "tea"), write_skill(tmp_path / "b" / "tea")
    assert list(load_skills(tmp_path)) == ["tea"]
    assert f"{second} is a copy of {first}" in caplog.text


def test_one_warning_covers_a_kind_of_fault(tmp_path, caplog):
    for name in "abcde":
        write_skill(tmp_path / name, "Use when: thirsty")
    assert len(load_skills(tmp_path)) == 5
    [message] = caplog.messages
    assert message.endswith(f"{tmp_path / 'c' / 'SKILL.md'} and 2 more.")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"---\ndescription: Th\xe9\n---\n", ", line 2: this is not UTF-8"),
        ("---\n".encode("utf-16"), ", line 1: this is not UTF-8"),
        ("---\n".encode("utf-16-le"), ", line 1: this is not UTF-8"),
        (b"x" * (loading.MAX_SKILL_BYTES + 1), " has 4,194,305 bytes"),
        (b"---\na: " + b"[" * 70 + b"]" * 70 + b"\n---\n", ": the front matter nests"),
    ],
    ids=["cp1252", "utf-16", "unmarked", "size", "nesting"],
)
def test_errors_name_the_file_and_cause(tmp_path, content, cause):
    path = write_skill(tmp_path / "tea")
    path.write_bytes(content)
    with pytest.raises(UserError) as caught:
        load_skills(tmp_path)
    assert str(caught.value).startswith(f"{path}{cause}")


@pytest.mark.parametrize(
    ("module", "limit"),
    [(loading, "MAX_SKILLS"), (loading, "MAX_LIBRARY_BYTES"), (discovery, "MAX_FOLDERS")],
)
def test_refuses_too_large_a_library(tmp_path, monkeypatch, module, limit):
    monkeypatch.setattr(module, limit, 2)
    for name in "abc":
        write_skill(tmp_path / name)
    with pytest.raises(UserError, match="has over 2"):
        load_skills(tmp_path)


@pytest.mark.parametrize(("folder", "cause"), [(".", "has no SKILL"), ("absent", "No such file")])
def test_refuses_a_folder_without_skills(tmp_path, folder, cause):
    with pytest.raises(UserError, match=cause):
        load_skills(tmp_path / folder)


def test_every_real_skill_loads(outside_data):
    library = load_skills(outside_data / "skills")
    assert len(library) == 2037
    assert all(len(skill.description.splitlines()) == 1 for skill in library.values())


def test_irregular_skills_give_the_expected_values(outside_data):
    folder = outside_data / "irregular-skills"
    loaded = {
        directory: {"name": skill.name, "description": skill.description}
        for directory, skill in load_skills(folder).items()
    }
    assert loaded == json.loads((folder / "expected.json").read_text())


@pytest.mark.parametrize("file", ["SKILL.md.txt", "SKILLS.md", "SKILL (1).md", "cake.skill"])
def test_a_misnamed_skill_is_reported_unless_it_is_part_of_another(tmp_path, caplog, file):
    write_skill(tmp_path / "tea")
    write_skill(tmp_path / "tea" / "references", file=file)
    misnamed = write_skill(tmp_path / "cake", file=file)
    assert list(load_skills(tmp_path)) == ["tea"]
    [message] = caplog.messages
    assert message.endswith(f"In {misnamed}.")


def test_two_spellings_of_an_accent_are_one_name(tmp_path):
    write_skill(tmp_path / "a" / "th\xe9")
    write_skill(tmp_path / "b" / "the\u0301", "Drink it.")
    with pytest.raises(UserError, match="Two different skills"):
        load_skills(tmp_path)


@pytest.mark.parametrize("name", ["th\udce9", "tea\ncake"], ids=["latin-1", "line end"])
def test_a_name_that_no_prompt_can_hold_is_refused(tmp_path, name):
    write_skill(tmp_path / name)
    with pytest.raises(UserError, match="Rename it"):
        load_skills(tmp_path)
