"""When each scan of a table was made, and so which visits each person has."""

import logging
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from cictm.errors import InputError
from cictm.files import tables
from cictm.listing import Entry
from cictm.listing.table import rows_of
from cictm.longitudinal.dates import days_of

_DAYS_PER_YEAR = 365.25
_DATES = ("date", "scandate", "visitdate", "examdate", "studydate", "acqdate", "acquisitiondate", "acqtime")
_PER_YEAR = {"years": 1, "months": 12, "weeks": _DAYS_PER_YEAR / 7, "days": _DAYS_PER_YEAR}  # since any first day
_LONGEST_YEARS = 125
_log = logging.getLogger("cictm")


class Timed(NamedTuple):
    """`years` have passed since the person's first visit."""

    years: float
    entry: Entry


def people_in(entries: Sequence[Entry], source: Path) -> list[list[Timed]]:
    """Each person's visits, earliest first. `source` is the table or BIDS folder that lists the `entries`."""
    entries = [_with_session(entry, source) for entry in entries] if source.is_dir() else entries
    people: dict[str, list[Entry]] = {}
    for entry in entries:
        people.setdefault(entry.person, []).append(entry)
    returning = [entry for visits in people.values() if len(visits) > 1 for entry in visits]
    if not returning:
        raise InputError(f"Nobody in {str(source)!r} has two visits. The column subject says whose each scan is.")
    years = dict(zip(map(id, returning), _years(returning, source), strict=True))
    timelines = []
    for visits in people.values():
        times = [years.get(id(entry), 0.0) for entry in visits]
        timed = [Timed(time - min(times), entry) for time, entry in zip(times, visits, strict=True)]
        timelines.append(sorted(timed, key=lambda visit: visit.years))
        if (last := timelines[-1][-1]).years > _LONGEST_YEARS:
            raise InputError(f"The visit in {last.entry.place} is {last.years:.0f} years after the first; correct it.")
    return timelines


def _with_session(entry: Entry, folder: Path) -> Entry:
    """With its row of sub-*_sessions.tsv. The age in participants.tsv is the same for every visit, so it is dropped."""
    subject, session, *_ = entry.name.split("/")
    table = folder / subject / f"{subject}_sessions.tsv"
    for place, cells in rows_of(table, "sessionid") if table.exists() else ():
        if session in cells.values():
            return replace(entry, cells=cells, place=place)
    return replace(entry, cells={}, place=f"{table.name}, for {session},")


def _years(entries: Sequence[Entry], source: Path) -> list[float]:
    """From the most exact column that is filled in for all of them."""
    columns: dict[str, dict[int, str]] = {name: {} for name in (*_DATES, *_PER_YEAR, "age")}
    for index, entry in enumerate(entries):
        for header, cell in entry.cells.items():
            if (name := _meaning_of(header)) in columns and cell.lower() not in tables.BLANKS:
                columns[name].setdefault(index, cell)
    name = max(columns, key=lambda name: len(columns[name]))
    if not columns[name]:
        remedy = "acq_time or age to each sub-*_sessions.tsv" if source.is_dir() else "date, years, months, days or age"
        raise InputError(f"Nothing in {str(source)!r} says when the visits were; add a column {remedy}.")
    if missing := [entry for index, entry in enumerate(entries) if index not in columns[name]]:
        raise InputError(f"The visit in {missing[0].place} has no {name}; fill it in, or leave that scan out.")
    cells = [(columns[name][index], entry.place) for index, entry in enumerate(entries)]
    if name in _DATES:
        return [day / _DAYS_PER_YEAR for day in days_of(cells)]
    years = [_number(cell, place, name) / _PER_YEAR.get(name, 1) for cell, place in cells]
    if name == "age" and not any(age % 1 for age in years):
        _log.info("The ages are whole years, so each interval may be wrong by up to a year. Dates would be exact.")
    return years


def _meaning_of(header: str) -> str:
    """A column's plain name. "Age (months)" counts months."""
    unit = re.match(r"age\s*\(\s*(?:in\s+)?([mwd])", header.lower())
    return next(name for name in _PER_YEAR if name.startswith(unit[1])) if unit else tables.plain(header)


def _number(cell: str, place: str, name: str) -> float:
    """With or without the unit of its column. An age such as 20-25 or 89+ does not say when a visit was."""
    unit = "y(?:rs?|ears?)?" if name in ("age", "years") else f"{name}?"
    text = re.sub(rf"\s*{unit}$", "", cell.lower())
    if not tables.NUMBER.fullmatch(text) or (name == "days" and re.search(r"[.,]\d{3}$", text)):
        raise InputError(f"The {name} {cell!r} in {place} must be one plain number, such as 63.5 or 1200.")
    number = float(text.replace(",", "."))
    if name == "age" and not 0 <= number <= _LONGEST_YEARS:
        raise InputError(f"The age {cell!r} in {place} is not in years; if need be, name the column months or days.")
    return number
