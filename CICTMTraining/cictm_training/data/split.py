"""The paper's 8:1:1 split with seed 42, made by person instead of by scan."""

from collections import Counter
from collections.abc import Iterable, Mapping

import numpy as np

PARTS = ("train", "validation", "test")
SEED = 42


def split(people: Iterable[str], earlier: Mapping[str, str]) -> dict[str, str]:
    """Each person's part, whatever order they come in.

    People of an `earlier` split stay where they were, so that nobody who was trained on is later tested on.
    """
    present = sorted(set(people))
    have = Counter(earlier[person] for person in present if person in earlier)
    sizes = zip(PARTS, _sizes(len(present)), strict=True)
    vacancies = [part for part, size in sizes for _ in range(size - have[part])]
    shuffled = (present[index] for index in np.random.RandomState(SEED).permutation(len(present)))  # a frozen stream
    newcomers = (person for person in shuffled if person not in earlier)
    return {**earlier, **dict(zip(newcomers, vacancies, strict=False))}


def _sizes(people: int) -> tuple[int, int, int]:
    """The parts' sizes, rounded down with the rest for testing, as in the paper. From four people up, none is 0."""
    if people < 10:
        validation = int(people >= 4)
        train = people - validation - int(people >= 3)
    else:
        validation = people // 10
        train = 8 * people // 10
    return train, validation, people - train - validation
