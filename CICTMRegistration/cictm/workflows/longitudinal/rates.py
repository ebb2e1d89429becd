"""One person's change per year, from the changes between every two of their visits."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from cictm.qc.schema import ChangeReport
from cictm.workflows.batch.tasks import Status
from cictm.workflows.longitudinal.report_rows import WHOLE_BRAIN, MeasuredChange, Region, region_titles, volume_changes
from cictm.workflows.longitudinal.timepoints import Timepoint

_SHORTEST_YEARS = 1 / 24


class VisitPair(NamedTuple):
    """Two visits and the folder of their result. Without a `report` the verdict is `error`."""

    before: Timepoint
    after: Timepoint
    folder: Path
    verdict: Status
    reasons: list[str]
    report: ChangeReport | None = None

    @property
    def years(self) -> float:
        """The interval between the two visits."""
        return self.after.years - self.before.years

    @property
    def changes(self) -> dict[Region, MeasuredChange]:
        """The change in volume of the whole brain and of each region, if it was measured."""
        return volume_changes(self.report) if self.report else {}


class Rate(NamedTuple):
    """An annualised change in volume and its scan-rescan error, both in percent per year."""

    change: float
    rescan_error: float


@dataclass(frozen=True)
class Person:
    """One person's `rates` by region, the whole brain first, over `years`. A `fail` or an `error` has none."""

    subject: str
    verdict: Status
    reasons: list[str]
    years: float
    rates: dict[str, Rate]
    pairs: Sequence[VisitPair]

    @property
    def brain_pct_per_year(self) -> float | None:
        """The annualised percentage brain volume change (PBVC)."""
        return self.rates[WHOLE_BRAIN].change if self.rates else None


def fit_rates(subject: str, pairs: Sequence[VisitPair]) -> Person:
    """A person's rates from all pairs of their visits. One that was not measured is left out, and named as a reason."""
    used = [pair for pair in pairs if pair.changes]
    reasons = [
        f"{pair.before.entry.name!r} to {pair.after.entry.name!r}{'' if pair.changes else ' is left out'}: "
        + " ".join(pair.reasons)
        for pair in pairs
        if pair.verdict != "pass"
    ]
    person = Person(subject, "error", reasons, years=0, rates={}, pairs=pairs)
    if not pairs:
        return replace(person, reasons=["There is only one visit."])
    if not used:
        return replace(person, verdict="fail") if any(pair.report for pair in pairs) else person
    if not _all_joined(used):
        return replace(person, verdict="fail", reasons=["The visits seem to be of two people.", *reasons])
    reasons = [*reasons, *dict.fromkeys(pair.after.warning for pair in used if pair.after.warning)]
    years = max(pair.after.years for pair in used) - min(pair.before.years for pair in used)
    regions = dict.fromkeys(region for pair in used for region in pair.changes)
    parts = {region for pair in used for region, change in pair.changes.items() if change.is_part}
    titles = region_titles(regions, parts)
    rates = {titles[region]: rate for region in regions if (rate := _rate(region, used))}
    if not rates:
        reasons.append("The visits are too close in time to give a change per year.")
        return replace(person, reasons=reasons, years=years)
    return replace(person, verdict="check" if reasons else "pass", reasons=reasons, years=years, rates=rates)


def _all_joined(pairs: Sequence[VisitPair]) -> bool:
    """Whether the pairs link all of their visits."""
    links = [{id(pair.before), id(pair.after)} for pair in pairs]
    joined = links[0]
    while (wider := joined.union(*(link for link in links if link & joined))) != joined:
        joined = wider
    return joined == set().union(*links)


def _rate(region: Region, pairs: Sequence[VisitPair]) -> Rate | None:
    """The least-squares slope through the pairs. With all of them it is that through the visits, and favours none."""
    pairs = [pair for pair in pairs if region in pair.changes]
    if max(pair.years for pair in pairs) < _SHORTEST_YEARS:
        return None
    squares = sum(pair.years**2 for pair in pairs)
    weights: dict[int, float] = {}  # of each visit in the slope; its own error is a pair's divided by √2
    for pair in pairs:
        for visit, sign in ((pair.before, -1), (pair.after, 1)):
            weights[id(visit)] = weights.get(id(visit), 0) + sign * pair.years / squares
    error = max(pair.changes[region].rescan_error for pair in pairs) * math.hypot(*weights.values()) / math.sqrt(2)
    slope = sum(pair.years * pair.changes[region].change for pair in pairs) / squares
    return Rate(round(slope, 4), round(error, 4))
