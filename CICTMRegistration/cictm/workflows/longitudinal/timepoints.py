"""When each scan of a table was made, and so which visits each person has."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from cictm.errors import InputError
from cictm.io.scan_table.record import ScanRecord
from cictm.workflows.longitudinal.time_columns import LONGEST_YEARS, visit_times

_LONGEST_USUAL_YEARS = 25
_log = logging.getLogger("cictm")


class Timepoint(NamedTuple):
    """`years` have passed since the person's first visit. `doubt` says why that may be wrong, if it may."""

    years: float
    entry: ScanRecord
    doubt: str = ""


def people_in(entries: Sequence[ScanRecord], source: Path) -> list[list[Timepoint]]:
    """Each person's visits, earliest first. `source` is the table or BIDS folder that lists the `entries`."""
    people: dict[str, list[ScanRecord]] = {}
    for entry in entries:
        people.setdefault(entry.person, []).append(entry)
    returning = [visits for visits in people.values() if len(visits) > 1]
    if not returning:
        raise InputError(f"Nobody in {str(source)!r} has two visits. The column subject says whose each scan is.")
    column, years = visit_times(returning, source)
    doubt = ""
    if column.kind == "age" and not any(time % 1 for time in years.values()):
        doubt = "The ages are whole years, so an interval may be wrong by up to a year; dates would be exact."
    timelines = []
    for visits in people.values():
        times = [years.get(id(entry), 0.0) for entry in visits]
        timed = [Timepoint(time - min(times), entry, doubt) for time, entry in zip(times, visits, strict=True)]
        timelines.append(sorted(timed, key=lambda visit: visit.years))
        if (last := timelines[-1][-1]).years > LONGEST_YEARS:
            raise InputError(f"The visit in {last.entry.place} is {last.years:.0f} years after the first; correct it.")
        if last.years > _LONGEST_USUAL_YEARS:
            question = f"The visits span {last.years:.0f} years; is a {column.title} mistyped?"
            timelines[-1][-1] = last._replace(doubt=question)
    if not any(visits[-1].years for visits in timelines):
        raise InputError(
            f"In {str(source)!r}, each person has the same {column.title} at every visit; add a column date."
        )
    _log.info(f"The times are those in the column {column.title!r}.")
    return timelines
