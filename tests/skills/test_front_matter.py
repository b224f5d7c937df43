import hypothesis
import pytest
import yaml
from hypothesis import strategies as st

from skillgate_jax.errors import UserError
from skillgate_jax.skills.front_matter import Fault, parse_skill
from skillgate_jax.skills.rendering import skill_text
from skillgate_jax.skills.skill import Skill


@pytest.mark.parametrize(
    ("front_matter", "name", "description", "faults"),
    [
        ("name: tea\ndescription: Brew it.", "tea", "Brew it.", []),
        ("Name: tea\nDESCRIPTION : Brew it.", "tea", "Brew it.", []),
        ("description: |\n  Brew\n\n  it.", "folder", "Brew it.", []),
        ("name: 007\ndescription: yes", "007", "yes", []),
        ("summary: &s Brew it.\ndescription: *s", "folder", "Brew it.", []),
        ("description: Brew it.\nmetadata:\n  name: Ana", "folder", "Brew it.", []),
        ("description: !!python/name:os.system Brew it.", "folder", "Brew it.", []),
        (
            "description: Use when: thirsty\n  or cold",
            "folder",
            "Use when: thirsty or cold",
            [Fault.YAML],
        ),
        ("description: !%C0%80 Brew.", "folder", "!%C0%80 Brew.", [Fault.YAML]),
        ("description: [Draft: brew]", "folder", "[Draft: brew]", [Fault.YAML]),
        (
            "hint: [a] [b]\nname: 'tea'\ndescription: >\n  Brew\n  it.",
            "tea",
            "Brew it.",
            [Fault.YAML],
        ),
        ("name: tea\ndescription:", "tea", "Boil water.", [Fault.DESCRIPTION]),
    ],
)
def test_reads_the_fields_as_their_author_meant(front_matter, name, description, faults):
    parsed = parse_skill(f"---\n{front_matter}\n---\n\nBoil water.\n", "folder")
    assert parsed == (Skill(name, description, "Boil water."), faults)


@pytest.mark.parametrize(
    ("opening", "closing"), [("", ""), ("", "---\n"), ("---\n", ""), ("# Tea\n\n---\n", "---\n")]
)
def test_finds_misplaced_front_matter(opening, closing):
    text = f"{opening}name: tea\ndescription: Brew it.\n{closing}\nBoil.\n\n---\n\nPour."
    skill, faults = parse_skill(text, "folder")
    assert skill == Skill("tea", "Brew it.", "Boil.\n\n---\n\nPour.")
    assert faults == [Fault.FENCES]


def test_first_paragraph_stands_in_for_a_description():
    text = "# Tea\n\nBrew a pot\nof tea.\n\nBoil water."
    assert parse_skill(text, "tea")[0] == Skill("tea", "Brew a pot of tea.", text)
    assert parse_skill("", "tea") == (Skill("tea", "tea", ""), [Fault.DESCRIPTION])


def test_aliases_are_not_expanded():
    levels = "".join(f"k{i + 1}: &k{i + 1} [*k{i}, *k{i}, *k{i}]\n" for i in range(100))
    skill, faults = parse_skill(f"---\nk0: &k0 x\n{levels}description: Brew.\n---\n", "tea")
    assert (skill.description, faults) == ("Brew.", [])


@pytest.mark.parametrize(
    ("value", "cause"),
    [("[" * 100 + "]" * 100, "64 levels"), ("x" * 70_000, "65,536 characters")],
    ids=["deep", "long"],
)
def test_refuses_front_matter_past_a_limit(value, cause):
    with pytest.raises(UserError, match=cause):
        parse_skill(f"---\nextra: {value}\n---\n", "tea")


@hypothesis.given(st.text().filter(str.split))
def test_any_description_survives_valid_yaml(description):
    text = f"---\n{yaml.safe_dump({'description': description})}---\nBody"
    assert parse_skill(text, "tea") == (Skill("tea", " ".join(description.split()), "Body"), [])


PIECES = ["---\n", "name:", "description: ", "!%C0%80 ", "\\ud83d", *"\n\t\0\x85 a:[]{}'\"*&#|-é!"]


@hypothesis.settings(max_examples=300)
@hypothesis.given(st.lists(st.sampled_from(PIECES), max_size=30).map("".join))
def test_any_text_gives_a_skill_that_can_be_listed_and_written_again(text):
    skill, _ = parse_skill(f"---\n{text}\n---\n", "tea")
    assert len(skill.name.splitlines()) == len(skill.description.splitlines()) == 1
    assert skill.body in f"---\n{text}\n---"
    assert parse_skill(skill_text(skill), "tea") == (skill, [])
