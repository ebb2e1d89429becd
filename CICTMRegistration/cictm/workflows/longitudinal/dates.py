"""A column of dates as people and spreadsheets write them. Nothing is guessed."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime

from cictm.errors import InputError

_TIME_OF_DAY = re.compile(r"(?:T|,?\s+)\d{1,2}:\d\d.*")
_ENDING = re.compile(r"(?<=\d)(?:st|nd|rd|th)\b|(?<=sep)t\b")
_NAMED = ("%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%Y %b %d", "%d%b%Y", "%d %b %y")
_PLAIN = ("%Y %m %d", *_NAMED)
# The ways to read a column. A spelling with two digits for the year could start with it.
_ORDERS = ((*_PLAIN, "%d %m %Y", "%d %m %y"), (*_PLAIN, "%m %d %Y", "%m %d %y"), (*_PLAIN, "%y %m %d"))
_YEARS = range(1000, 3000)  # studies shift dates by centuries to hide them; BIDS asks for 1925 or earlier


def days_of(cells: Sequence[tuple[str, str]]) -> list[int]:
    """The day number of each date, which comes with words for its place. All share one order of day and month."""
    readings = [[_day(cell, formats) for cell, _ in cells] for formats in _ORDERS]
    for index, (cell, place) in enumerate(cells):
        readings = [reading for reading in readings if reading[index]]
        if not readings:
            raise InputError(
                f"The date {cell!r} in {place} is no date, or is unlike those above it; write it as 2024-12-31."
            )
    for (cell, place), *days in zip(cells, *readings, strict=True):
        if len(set(days)) > 1:
            raise InputError(f"The date {cell!r} in {place} can be read in two ways; write dates as 2024-12-31.")
    return readings[0]


def _day(cell: str, formats: Sequence[str]) -> int:
    """0 if no format fits."""
    text = _ENDING.sub("", _TIME_OF_DAY.sub("", cell).lower())
    text = " ".join(re.findall(r"[^\W_]+", re.sub(r"^(\d{4})(\d\d)(\d\d)$", r"\1 \2 \3", text)))
    for pattern in formats:
        with suppress(ValueError):
            if (date := datetime.strptime(text, pattern)).year in _YEARS:
                return date.toordinal()
    return 0
