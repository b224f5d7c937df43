import subprocess
import sys

import hypothesis
import pytest
from hypothesis import strategies as st

from skillgate_jax.skills.retrieval import SkillIndex, bm25_top1, terms
from skillgate_jax.skills.skill import Skill
from skillgate_jax.skills.slate import Category, Slate

DESCRIPTIONS = {
    "cv": "Écrire un résumé",
    "zh": "压缩图片文件",
    "tea": "Brew leaves",
    "pot": "Brew beans",
}
LIBRARY = {name: Skill(name, text, "") for name, text in DESCRIPTIONS.items()}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Résumé_STRASSE-straße C", ["resume", "strasse", "strasse", "c"]),
        ("把PDF压缩包", ["把", "pdf", "压缩", "缩包"]),
        ("Привет, हिंदी 한국어", ["привет", "हिंदी", "한국", "국어"]),
    ],
)
def test_terms(text, expected):
    assert terms(text) == expected


@pytest.mark.parametrize(
    ("instruction", "oracle", "chance"),
    [
        ("my RESUME", "cv", 1.0),
        ("请帮我压缩这张图片", "zh", 1.0),
        ("some tea", "tea", 1.0),
        ("brew beans", "tea", 0.0),
        ("brew", "tea", 0.5),
        ("unheard-of words", "tea", 0.25),
        ("", "tea", 0.25),
        ("some tea", None, 0.0),
    ],
)
def test_top1_shares_ties(instruction, oracle, chance):
    categories = tuple(Category.ORACLE if name == oracle else Category.RELEVANT for name in LIBRARY)
    assert bm25_top1(LIBRARY, [instruction], [Slate(tuple(LIBRARY), categories)]) == [chance]


def test_top1_ranks_the_slate_alone():
    slate = Slate(("cv", "tea"), (Category.RELEVANT, Category.ORACLE))
    assert bm25_top1(LIBRARY, ["brew beans"], [slate]) == [1.0]


def test_a_library_of_stop_words_scores_zero():
    assert SkillIndex({"a": Skill("a", "the", "")}).near_text("the tea").tolist() == [0.0]


@hypothesis.given(st.text(st.characters(max_codepoint=127)))
def test_the_quick_split_of_ascii_agrees_with_the_general_one(text):
    assert [*terms(text), "e"] == terms(f"{text} é")


def test_a_first_index_logs_nothing():
    program = (
        "import logging; logging.basicConfig()\n"
        "from skillgate_jax.skills.retrieval import Skill, SkillIndex\n"
        "SkillIndex({'tea': Skill('tea', 'Brew leaves', '')})"
    )
    run = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (run.returncode, run.stderr) == (0, "")
