"""Each person's timepoints: which column of a table says when the visits were. Two that disagree are refused."""

import logging
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from cictm.errors import InputError
from cictm.io import tables
from cictm.io.scan_table.cells import CERTAIN_CODES, OLDEST_YEARS, parse_dates
from cictm.io.scan_table.record import ScanRecord, by_person
from cictm.io.scan_table.table import SCAN_WORDS, VISIT_WORDS, Header

_DAYS_PER_YEAR = 365.25
_SCAN_DATES = ("acqtime", *(form.format(word) for word in SCAN_WORDS for form in ("{}date", "dateof{}")))
_DATES = (*_SCAN_DATES, *(form.format(word) for word in VISIT_WORDS for form in ("{}date", "dateof{}")), "date")
_PER_YEAR = {"years": 1, "months": 12, "weeks": _DAYS_PER_YEAR / 7, "days": _DAYS_PER_YEAR}  # since any first day
_PREFERRED = (*_DATES, *_PER_YEAR, "age")
_CALENDAR_YEARS = range(1800, 2300)
_LONGEST_USUAL_YEARS = 25
_SLACK_YEARS = 1 / 24  # two columns may differ on an interval by this much,
_SLACK_FRACTION = 0.1  # plus this fraction of it
_log = logging.getLogger("cictm")

People = Sequence[Sequence[ScanRecord]]  # each person's visits


class Timepoint(NamedTuple):
    """One visit, `years` after the person's first. `warning` says why that time may be wrong, if it may."""

    years: float
    entry: ScanRecord
    warning: str = ""


class _TimeColumn(NamedTuple):
    """A column of times. `title` is its header as written, and `kind` a name that CICTM knows, such as months."""

    title: str
    kind: str
    is_of_the_scan: bool

    def cell(self, entry: ScanRecord) -> str:
        """A visit's cell, or empty if it has no value."""
        cell = entry.cells.get(self.title, "")
        return "" if tables.is_blank(cell) else cell

    def years(self, entries: Sequence[ScanRecord]) -> list[float]:
        """The times, in years from any origin, of visits that all have a value."""
        cells = [(self.cell(entry), entry.source_line) for entry in entries]
        if self.kind in _DATES:
            return [day / _DAYS_PER_YEAR for day in parse_dates(cells)]
        return [_parse_time(cell, source_line, self.kind) / _PER_YEAR.get(self.kind, 1) for cell, source_line in cells]


def timepoints_by_person(entries: Sequence[ScanRecord], source: Path) -> list[list[Timepoint]]:
    """Each person's visits, earliest first. `source` is the table or BIDS folder that lists the `entries`."""
    people = by_person(entries)
    returning = [visits for visits in people if len(visits) > 1]
    if not returning:
        raise InputError(f"Nobody in {str(source)!r} has two visits. The column subject says whose each scan is.")
    column, years = _visit_times(returning, source)
    warning = ""
    if column.kind == "age" and not any(time % 1 for time in years.values()):
        warning = "The ages are whole years, so an interval may be wrong by up to a year; dates would be exact."
    timelines = []
    for visits in people:
        times = [years.get(id(entry), 0.0) for entry in visits]
        timeline = [Timepoint(time - min(times), entry, warning) for time, entry in zip(times, visits, strict=True)]
        *earlier, last = sorted(timeline, key=lambda visit: visit.years)
        if last.years > OLDEST_YEARS:
            raise InputError(
                f"The visit in {last.entry.source_line} is {last.years:.0f} years after the first; correct it."
            )
        if last.years > _LONGEST_USUAL_YEARS:
            last = last._replace(warning=f"The visits span {last.years:.0f} years; is a {column.title} mistyped?")
        timelines.append([*earlier, last])
    if not any(visits[-1].years for visits in timelines):
        raise InputError(
            f"In {str(source)!r}, each person has the same {column.title} at every visit; add a column date."
        )
    _log.info(f"The times are those in the column {column.title!r}.")
    return timelines


def _visit_times(people: People, source: Path) -> tuple[_TimeColumn, dict[int, float]]:
    """The column that counts, and each visit's time in years by the `id` of its entry.

    That is the most exact one that changes between visits. A gap in it is no reason to take a coarser one.
    """
    entries = [entry for visits in people for entry in visits]
    found = _time_columns(entries)
    columns = [column for column in found if not _is_constant(column, people)]
    remedy = "acq_time or age to each sub-*_sessions.tsv" if source.is_dir() else "date, years, months, days or age"
    if not columns:
        same = f"each person has the same {found[0].title} at every visit, so " if found else ""
        raise InputError(f"In {str(source)!r}, {same}nothing says when the visits were; add a column {remedy}.")
    chosen, *others = columns
    if missing := [entry for entry in entries if not chosen.cell(entry)]:
        raise InputError(
            f"The visit in {missing[0].source_line} has no {chosen.title}; fill it in, or leave that scan out."
        )
    times = dict(zip(map(id, entries), chosen.years(entries), strict=True))
    for other in others:
        if other.kind in _SCAN_DATES or not (chosen.kind in _SCAN_DATES and chosen.is_of_the_scan):
            _refuse_disagreement(chosen, times, other, people)
    if chosen.kind not in _PER_YEAR and not chosen.is_of_the_scan:
        usual = "age, or age (months)" if chosen.kind == "age" else "scan date"
        raise InputError(
            f"The column {chosen.title!r} may not say when the scans were made; if it does, name it {usual}."
        )
    if chosen.kind == "years" and all(time in _CALENDAR_YEARS for time in times.values()):
        raise InputError(
            f"The column {chosen.title!r} holds calendar years, which leave an interval open by up to a year; "
            "add a column scan date, or give the years since the first visit."
        )
    return chosen, times


def _time_columns(entries: Sequence[ScanRecord]) -> list[_TimeColumn]:
    """The columns of times that have any value, the preferred first. "Age (months)" counts months."""
    columns = []
    for title in dict.fromkeys(title for entry in entries for title in entry.cells):
        header = Header.parse(title)
        counts_other_unit = header.name == "age" and header.time_unit not in ("", "years")
        column = _TimeColumn(title, header.time_unit if counts_other_unit else header.name, header.is_of_the_scan)
        if column.kind in _PREFERRED and any(map(column.cell, entries)):
            columns.append(column)
    return sorted(columns, key=lambda column: (not column.is_of_the_scan, _PREFERRED.index(column.kind)))


def _is_constant(column: _TimeColumn, people: People) -> bool:
    """Whether a column says something of the person and not of the visit, as the age at baseline does."""
    return all(len({column.cell(entry) for entry in visits}) == 1 for visits in people)


def _refuse_disagreement(chosen: _TimeColumn, times: dict[int, float], other: _TimeColumn, people: People) -> None:
    """Compare the intervals wherever the `other` column can be read. Ages in whole years may be off by one."""
    given = [entry for visits in people for entry in visits if other.cell(entry)]
    theirs: dict[int, float] = {}
    for together in [given] if other.kind in _DATES else [[entry] for entry in given]:
        with suppress(InputError):  # such as the age 89+
            theirs.update(zip(map(id, together), other.years(together), strict=True))
    is_rounded = other.kind == "age" and not any(time % 1 for time in theirs.values())
    slack = _SLACK_YEARS + (1 if is_rounded else 0)
    for visits in people:
        readable = [entry for entry in visits if id(entry) in theirs]
        for entry in readable[1:]:
            interval, rival = (each[id(entry)] - each[id(readable[0])] for each in (times, theirs))
            if abs(interval - rival) > slack + _SLACK_FRACTION * abs(interval):
                raise InputError(
                    f"The columns {chosen.title!r} and {other.title!r} disagree: the visit in {entry.source_line} is "
                    f"{interval:.2f} or {rival:.2f} years from another. Correct it, remove one column, or name the "
                    "scans' own dates scan date."
                )


def _parse_time(cell: str, source_line: str, name: str) -> float:
    """A time, with or without its column's unit. An age such as 20-25 or 89+ does not say when a visit was."""
    unit = "y(?:rs?|ears?)?" if name in ("age", "years") else f"{name}?"
    text = re.sub(rf"\s*{unit}$", "", cell.lower())
    number = tables.parse_number(text)
    if number is None or (name == "days" and re.search(r"[.,]\d{3}$", text)):
        raise InputError(f"The {name} {cell!r} in {source_line} must be one plain number, such as 63.5 or 1200.")
    if number in CERTAIN_CODES:
        raise InputError(
            f"The {name} {cell!r} in {source_line} looks like a code for a missing value; leave that scan out."
        )
    if name == "age" and not 0 <= number <= OLDEST_YEARS:
        raise InputError(
            f"The age {cell!r} in {source_line} is not in years; if need be, name the column months or days."
        )
    return number
