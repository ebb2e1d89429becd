"""The split of a cohort's people."""

import random
from collections import Counter

import pytest

from cictm_training.data.split import split


@pytest.mark.parametrize(
    ("people", "sizes"), [(2851, [2280, 285, 286]), (133, [106, 13, 14]), (4, [2, 1, 1]), (1, [1, 0, 0])]
)
def test_the_split_has_the_papers_sizes_whatever_the_order_and_the_repeats(people, sizes):
    names = [f"p{number}" for number in range(people)]
    parts = split(names, {})
    assert [Counter(parts.values())[part] for part in ("train", "validation", "test")] == sizes
    assert split(random.Random(0).sample(names * 2, 2 * people), {}) == parts


@pytest.mark.parametrize("seed", range(20))
def test_nobody_changes_part_when_a_cohort_changes(seed):
    chance, names = random.Random(seed), [f"p{number}" for number in range(60)]
    earlier = split(chance.sample(names, chance.randint(1, 40)), {})
    later = split(now := chance.sample(names, chance.randint(1, 60)), earlier)
    assert later.items() >= earlier.items()
    assert later.keys() == {*now, *earlier}
