import hypothesis
import numpy as np
import pytest
from hypothesis import strategies as st

from skillgate_jax.errors import UserError
from skillgate_jax.skills.ranking import Ranker
from skillgate_jax.skills.skill import Skill
from skillgate_jax.skills.slate import Category
from skillgate_jax.skills.slate_building import build_slates, listed_oracle, misleading_places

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


@pytest.mark.parametrize(
    ("size", "mix", "expected"),
    [(16, (1, 0, 2), [1, 5, 0, 10]), (4, (1, 0, 0), [1, 3, 0, 0]), (11, (2, 5, 3), [1, 2, 5, 3])],
)
def test_any_mix(size, mix, expected):
    [slate] = build_slates(LIBRARY, ["Cake"], [("tea0",)], size=size, mix=mix)
    assert counts(slate) == expected
    assert misleading_places(size, mix) == expected[1]


@hypothesis.given(NAMES.filter(bool), st.integers(0, 9))
def test_the_oracle_is_known_before_the_slate_is_built(right, seed):
    [slate] = build_slates(LIBRARY, ["Cake"], [tuple(right)], seed=seed)
    assert slate.oracles == (listed_oracle("Cake", right, seed),)


def test_written_skills_take_their_places_on_their_own_slate_alone():
    written = {"new": Category.ORACLE, "fake1": Category.MISLEADING, "fake2": Category.MISLEADING}
    library = LIBRARY | {name: Skill(name, "About tea", "") for name in written}
    own, other = build_slates(
        library, ["Cake", "Tea"], [(), ("tea0",)], ranker=Ranker(LIBRARY), written=[written, {}]
    )
    assert counts(own) == counts(other) == [1, 5, 5, 5]
    assert {name: own.category(name) for name in written} == written
    assert sum(name.startswith("tea") for name in own.names) >= 3
    assert not written.keys() & set(other.names)


def test_a_reranker_chooses_from_the_shortlist_whose_rest_is_not_irrelevant():
    def by_number(text, listings):
        return np.array([int(each.split()[0][-1]) for each in listings])

    ranker = Ranker(LIBRARY, reranker=by_number, depth=5)
    [slate] = build_slates(LIBRARY, ["Cake"], [()], size=22, mix=(0, 1, 10), ranker=ranker)
    relevant = {name for name in slate.names if slate.category(name) == Category.RELEVANT}
    assert relevant == {"cake3", "cake4"} == {name for name in slate.names if "cake" in name}
    assert ranker.rank("Cake", list(LIBRARY), 2) == ["cake4", "cake3"]
    assert Ranker(LIBRARY).rank("tea", ["car1", "tea2", "cake0"]) == ["tea2", "car1", "cake0"]


def test_listing_a_large_library_for_very_many_tasks_is_refused_at_once():
    with pytest.raises(UserError, match="2,000,000 slates of 30 skills"):
        build_slates(LIBRARY, ["Tea"] * 2_000_000, [()] * 2_000_000, size="all")
