import numpy as np
import pytest

from skillgate_jax.skills.slate import Category, Slate

SLATE = Slate(("a", "b", "c"), (Category.MISLEADING, Category.ORACLE, Category.RELEVANT))


def test_looks_up_categories():
    assert SLATE.oracles == ("b",)
    assert SLATE.category("a") == "misleading"
    assert SLATE.category("z") == SLATE.category(None) == "unadvertised"


def test_shuffling_reaches_every_order_and_keeps_categories():
    slates = {SLATE.shuffled(np.random.default_rng(seed)) for seed in range(60)}
    assert len(slates) == 6
    assert {tuple(map(slate.category, "abc")) for slate in slates} == {SLATE.categories}


@pytest.mark.parametrize(
    ("names", "categories", "cause"),
    [
        (("a", "a"), (Category.ORACLE, Category.RELEVANT), "'a' 2 times"),
        (("a", "b"), (Category.ORACLE,), "2 names and 1 categories"),
        (("a",), (Category.UNADVERTISED,), "cannot be unadvertised"),
    ],
)
def test_cannot_be_built_wrong(names, categories, cause):
    with pytest.raises(ValueError, match=cause):
        Slate(names, categories)
