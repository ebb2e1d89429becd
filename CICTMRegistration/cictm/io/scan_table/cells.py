"""Ages, sexes, dates and codes for missing values, as people and spreadsheets write them. Nothing is guessed.

A `source_line` says in words where a cell is, for error messages.
"""

import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from datetime import datetime

from cictm.errors import InputError
from cictm.io.tables import BLANKS, is_blank

OLDEST_YEARS = 125
_SEXES = {
    **dict.fromkeys(("f", "female", "w", "woman"), "F"),
    **dict.fromkeys(("m", "male", "man"), "M"),
    **dict.fromkeys((*BLANKS, "o", "other", "u", "x", "d"), ""),
}
_YEARS = r"(\d{1,3}(?:[.,]\d+)?(?:e\+?\d{1,2})?)"
_AGE = re.compile(rf"{_YEARS}(?:\s*[-–]\s*{_YEARS}|\+)?\s*(?:y|yrs?|years?)?")  # 63.5, 20-25, 89+, 045Y

CERTAIN_CODES = (-9, -99, -999, -9999, -99999, 9999, 99999)  # mean "missing" even in a column of groups or times
_REPEATED_DIGITS = {int(digit * count) for digit in "789" for count in (2, 3, 4, 5)}
_NEGATIVE_CODES = {-7, -8, -9, *(-code for code in _REPEATED_DIGITS)}
_POSSIBLE_CODES = {-1, -4, 99.9, 999.9, *_REPEATED_DIGITS, *_NEGATIVE_CODES}  # -1 and -4 are ADNI's

_TIME_OF_DAY = re.compile(r"(?:T|,?\s+)\d{1,2}:\d\d.*")
_ENDING = re.compile(r"(?<=\d)(?:st|nd|rd|th)\b|(?<=sep)t\b")
_CLEAR = ("%Y %m %d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%Y %b %d", "%d%b%Y", "%d %b %y")
# The formats of a column that starts with the day, with the month, or with a year of two digits.
_DATE_ORDERS = ((*_CLEAR, "%d %m %Y", "%d %m %y"), (*_CLEAR, "%m %d %Y", "%m %d %y"), (*_CLEAR, "%y %m %d"))
_DATE_YEARS = range(1000, 3000)  # studies shift dates by centuries to hide them; BIDS asks for 1925 or earlier


def parse_age(cell: str, source_line: str) -> float | None:
    """An age in years, or None for a blank. A range stands for its middle."""
    if is_blank(cell):
        return None
    match = _AGE.fullmatch(cell.lower())
    ends = [float(end.replace(",", ".")) for end in match.groups() if end] if match else []
    if not ends or max(ends) > OLDEST_YEARS:
        raise InputError(f"The age {cell!r} in {source_line} is not a number of years; correct it or leave it empty.")
    return sum(ends) / len(ends)


def parse_sex(cell: str, source_line: str) -> str:
    """A sex as F or M, or empty for any other or none."""
    if cell.lower() not in _SEXES:
        raise InputError(f"The sex {cell!r} in {source_line} is ambiguous; write F, M or other, or leave it empty.")
    return _SEXES[cell.lower()]


def missing_codes_among(values: Collection[float]) -> set[float]:
    """The codes for a missing value among quantities: far beyond the others, or well below 0 where no other is."""
    usual = set(values) - _POSSIBLE_CODES
    if not usual:
        return set()
    low, high = min(usual), max(usual)
    negative = _NEGATIVE_CODES.intersection(values) if low >= 0 else set()
    beyond = {value for value in values if low < high and not 2 * low - high <= value <= 2 * high - low}
    return beyond | negative


def parse_dates(cells: Sequence[tuple[str, str]]) -> list[int]:
    """The day number of each date in a column, given with its source line. All share one order of day and month."""
    readings = [[_day(cell, formats) for cell, _ in cells] for formats in _DATE_ORDERS]
    for index, (cell, source_line) in enumerate(cells):
        readings = [reading for reading in readings if reading[index]]
        if not readings:
            raise InputError(
                f"The date {cell!r} in {source_line} is no date, or is unlike those above it; write it as 2024-12-31."
            )
    for (cell, source_line), *days in zip(cells, *readings, strict=True):
        if len(set(days)) > 1:
            raise InputError(f"The date {cell!r} in {source_line} can be read in two ways; write dates as 2024-12-31.")
    return readings[0]


def _day(cell: str, formats: Sequence[str]) -> int:
    """A date's day number, or 0 if no format fits."""
    text = _ENDING.sub("", _TIME_OF_DAY.sub("", cell).lower())
    text = " ".join(re.findall(r"[^\W_]+", re.sub(r"^(\d{4})(\d\d)(\d\d)$", r"\1 \2 \3", text)))
    for pattern in formats:
        with suppress(ValueError):
            if (date := datetime.strptime(text, pattern)).year in _DATE_YEARS:
                return date.toordinal()
    return 0
