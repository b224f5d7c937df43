import hypothesis
import pytest
from hypothesis import strategies as st

from skillgate_jax.errors import UserError
from skillgate_jax.skills.skill import Skill
from skillgate_jax.skills.slate import Category
from skillgate_jax.skills.slate_building import build_slates

FAMILIES = {"tea": 6, "cake": 5, "car": 19}
LIBRARY = {
    f"{family}{i}": Skill(f"{family}{i}", f"About {family}", "")
    for family, members in FAMILIES.items()
    for i in range(members)
}
NAMES = st.lists(st.sampled_from(list(LIBRARY)), unique=True)


def counts(slate):
    return [slate.categories.count(category) for category in list(Category)[:4]]


def test_misleading_is_near_the_oracle_and_relevant_near_the_task():
    [slate] = build_slates(LIBRARY, ["Goes with cake"], [("tea0",)])
    assert slate.oracles == ("tea0",)
    assert {(name.rstrip("0123456789"), slate.category(name)) for name in slate.names} == {
        ("tea", "oracle"),
        ("tea", "misleading"),
        ("cake", "relevant"),
        ("car", "irrelevant"),
    }


@pytest.mark.parametrize(
    ("skills", "size", "right", "expected"),
    [
        (30, 16, ("tea0",), [1, 5, 5, 5]),
        (30, 16, ("tea0", "tea1"), [1, 5, 5, 5]),
        (30, 16, (), [0, 0, 11, 5]),
        (30, 6, ("tea0",), [1, 2, 2, 1]),
        (30, 2, ("tea0",), [1, 1, 0, 0]),
        (30, "all", ("tea0", "tea1"), [2, 5, 5, 18]),
        (7, 16, ("tea0",), [1, 2, 2, 2]),
        (1, 16, ("tea0",), [1, 0, 0, 0]),
    ],
)
def test_proportions(skills, size, right, expected):
    library = dict(list(LIBRARY.items())[:skills])
    assert counts(build_slates(library, ["cake"], [right], size=size)[0]) == expected


@hypothesis.given(NAMES, NAMES, st.integers(2, 40) | st.just("all"))
def test_right_skills_are_never_wrong_and_excluded_ones_never_listed(right, exclude, size):
    [slate] = build_slates(LIBRARY, ["cake"], [tuple(right)], size=size, exclude=exclude)
    assert set(slate.names) & set(right) == set(slate.oracles)
    assert bool(slate.oracles) == bool(set(right) - set(exclude))
    assert set(slate.names).isdisjoint(exclude)


def test_a_slate_depends_on_its_own_task_and_the_seed_alone():
    [alone] = build_slates(LIBRARY, ["cake"], [("tea0",)])
    backwards = dict(reversed(LIBRARY.items()))
    assert build_slates(backwards, ["car", "cake"], [("car0",), ("tea0",)])[1] == alone
    assert build_slates(LIBRARY, ["cake"], [("tea0",)], seed=1) != [alone]


def test_ties_favour_no_name_and_the_oracle_no_place():
    slates = build_slates(LIBRARY, [f"task {i}" for i in range(200)], [("car0",)] * 200, size=4)
    relevant = {slate.names[slate.categories.index(Category.RELEVANT)] for slate in slates}
    assert relevant == LIBRARY.keys() - {"car0"}
    assert {slate.names.index("car0") for slate in slates} == {0, 1, 2, 3}


@pytest.mark.parametrize(
    ("right", "size", "cause"),
    [("tea0", 1, "slate_size=1"), ("tea0", "every", "slate_size='every'"), ("ale", 16, "'ale'")],
)
def test_refuses_mistakes(right, size, cause):
    with pytest.raises(UserError, match=cause):
        build_slates(LIBRARY, ["cake"], [(right,)], size=size)
