"""Numbers that studies write in place of a missing value, such as -9 or 999."""

from collections.abc import Collection

_REPEATED = {int(digit * count) for digit in "789" for count in (2, 3, 4, 5)}
_NEGATIVE = {-7, -8, -9, *(-code for code in _REPEATED)}
_CODES = {-1, -4, 99.9, 999.9, *_REPEATED, *_NEGATIVE}  # -1 and -4 are ADNI's


def is_code_anywhere(value: float) -> bool:
    """Whether a value is a code even where there is nothing to compare it with, as in a column of groups or times."""
    return value in (-9, -99, -999, -9999, -99999, 9999, 99999)


def codes_among(values: Collection[float]) -> set[float]:
    """The codes in a column of quantities: those far beyond the other values, or well below 0 where no other is."""
    usual = set(values) - _CODES
    if not usual:
        return set()
    low, high = min(usual), max(usual)
    found = _NEGATIVE.intersection(values) if low >= 0 else set()
    beyond = {value for value in values if low < high and not 2 * low - high <= value <= 2 * high - low}
    return beyond | found
