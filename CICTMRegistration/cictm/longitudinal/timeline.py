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
from cictm.listing.table import AGE_NOT_IN_YEARS, rows_of
from cictm.longitudinal.dates import days_of

_DAYS_PER_YEAR = 365.25
_OCCASIONS = ("scan", "mri", "mr", "acq", "acquisition", "exam", "study", "session", "visit")
_DATES = ("acqtime", *(form.format(each) for each in _OCCASIONS for form in ("{}date", "dateof{}")), "date")
_PER_YEAR = {"years": 1, "months": 12, "weeks": _DAYS_PER_YEAR / 7, "days": _DAYS_PER_YEAR}  # since any first day
_LONGEST_YEARS, _LONGEST_USUAL_YEARS = 125, 25
_CODES_FOR_MISSING = (-9, -99, -999, -9999, 9999)
_log = logging.getLogger("cictm")


class Timed(NamedTuple):
    """`years` have passed since the person's first visit. `doubt` says why that may be wrong, if it may."""

    years: float
    entry: Entry
    doubt: str = ""


def people_in(entries: Sequence[Entry], source: Path) -> list[list[Timed]]:
    """Each person's visits, earliest first. `source` is the table or BIDS folder that lists the `entries`."""
    entries = [_with_session(entry, source) for entry in entries] if source.is_dir() else entries
    people: dict[str, list[Entry]] = {}
    for entry in entries:
        people.setdefault(entry.person, []).append(entry)
    returning = [entry for visits in people.values() if len(visits) > 1 for entry in visits]
    if not returning:
        raise InputError(f"Nobody in {str(source)!r} has two visits. The column subject says whose each scan is.")
    column, found = _years(returning, source)
    years, doubt = dict(zip(map(id, returning), found, strict=True)), ""
    if column == "age" and not any(time % 1 for time in found):
        doubt = "The ages are whole years, so an interval may be wrong by up to a year; dates would be exact."
    timelines = []
    for visits in people.values():
        times = [years.get(id(entry), 0.0) for entry in visits]
        timed = [Timed(time - min(times), entry, doubt) for time, entry in zip(times, visits, strict=True)]
        timelines.append(sorted(timed, key=lambda visit: visit.years))
        if (last := timelines[-1][-1]).years > _LONGEST_YEARS:
            raise InputError(f"The visit in {last.entry.place} is {last.years:.0f} years after the first; correct it.")
        if last.years > _LONGEST_USUAL_YEARS:
            timelines[-1][-1] = last._replace(doubt=f"The visits span {last.years:.0f} years; is a {column} mistyped?")
    if not any(visits[-1].years for visits in timelines):
        raise InputError(f"In {str(source)!r}, each person has the same {column} at every visit; add a column date.")
    _log.info(f"The times are those in the column {column}.")
    return timelines


def _with_session(entry: Entry, folder: Path) -> Entry:
    """With its row of sub-*_sessions.tsv. The age in participants.tsv is the same for every visit, so it is dropped."""
    subject, session, *_ = entry.name.split("/")
    table = folder / subject / f"{subject}_sessions.tsv"
    for place, cells in rows_of(table, "sessionid") if table.exists() else ():
        if session in cells.values():
            return replace(entry, cells=cells, place=place)
    return replace(entry, cells={}, place=f"{table.name}, for {session},")


def _years(entries: Sequence[Entry], source: Path) -> tuple[str, list[float]]:
    """The most exact column that has any value, and its times. A gap in it is no reason to take a coarser one."""
    columns: dict[str, dict[int, str]] = {name: {} for name in (*_DATES, *_PER_YEAR, "age")}
    for index, entry in enumerate(entries):
        for header, cell in entry.cells.items():
            if (name := _meaning_of(header)) in columns and cell.lower() not in tables.BLANKS:
                columns[name].setdefault(index, cell)
    name = next(filter(columns.get, columns), "")
    if not name:
        remedy = "acq_time or age to each sub-*_sessions.tsv" if source.is_dir() else "date, years, months, days or age"
        raise InputError(f"Nothing in {str(source)!r} says when the visits were; add a column {remedy}.")
    if missing := [entry for index, entry in enumerate(entries) if index not in columns[name]]:
        raise InputError(f"The visit in {missing[0].place} has no {name}; fill it in, or leave that scan out.")
    cells = [(columns[name][index], entry.place) for index, entry in enumerate(entries)]
    if name in _DATES:
        return name, [day / _DAYS_PER_YEAR for day in days_of(cells)]
    return name, [_number(cell, place, name) / _PER_YEAR.get(name, 1) for cell, place in cells]


def _meaning_of(header: str) -> str:
    """A column's plain name. "Age (months)" counts months."""
    unit = AGE_NOT_IN_YEARS.match(header.lower())
    return next(name for name in _PER_YEAR if name.startswith(unit[1])) if unit else tables.plain(header)


def _number(cell: str, place: str, name: str) -> float:
    """With or without the unit of its column. An age such as 20-25 or 89+ does not say when a visit was."""
    unit = "y(?:rs?|ears?)?" if name in ("age", "years") else f"{name}?"
    text = re.sub(rf"\s*{unit}$", "", cell.lower())
    if not tables.NUMBER.fullmatch(text) or (name == "days" and re.search(r"[.,]\d{3}$", text)):
        raise InputError(f"The {name} {cell!r} in {place} must be one plain number, such as 63.5 or 1200.")
    number = float(text.replace(",", "."))
    if number in _CODES_FOR_MISSING:
        raise InputError(f"The {name} {cell!r} in {place} looks like a code for a missing value; leave that scan out.")
    if name == "age" and not 0 <= number <= _LONGEST_YEARS:
        raise InputError(f"The age {cell!r} in {place} is not in years; if need be, name the column months or days.")
    return number
