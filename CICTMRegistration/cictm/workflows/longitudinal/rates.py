"""One person's change per year, from the changes between every two of their visits."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from cictm.workflows.longitudinal.report_rows import WHOLE_BRAIN, Figure, Region, figures_of, titles_of
from cictm.workflows.longitudinal.timepoints import Timepoint

_SHORTEST_YEARS = 1 / 24


class Pair(NamedTuple):
    """Two visits and the folder of their result. Without a `report` the verdict is `error`."""

    before: Timepoint
    after: Timepoint
    folder: Path
    verdict: str
    reasons: list[str]
    report: dict[str, Any] | None = None

    @property
    def years(self) -> float:
        """Between the two."""
        return self.after.years - self.before.years

    @property
    def figures(self) -> dict[Region, Figure]:
        """See `figures_of`."""
        return figures_of(self.report) if self.report else {}


class Rate(NamedTuple):
    """Both in percent per year."""

    change: float
    rescan_error: float


@dataclass(frozen=True)
class Person:
    """`rates` are by region, the whole brain first; none after a `fail` or an `error`. They span `years`."""

    subject: str
    verdict: str
    reasons: list[str]
    years: float
    rates: dict[str, Rate]
    pairs: Sequence[Pair]

    @property
    def brain_pct_per_year(self) -> float | None:
        """The whole brain's rate."""
        return self.rates[WHOLE_BRAIN].change if self.rates else None

    @staticmethod
    def of(subject: str, pairs: Sequence[Pair]) -> "Person":
        """A pair that has no figures is left out, and named among the reasons."""
        used = [pair for pair in pairs if pair.figures]
        reasons = [
            f"{pair.before.entry.name!r} to {pair.after.entry.name!r}{' is left out' * (not pair.figures)}: "
            + " ".join(pair.reasons)
            for pair in pairs
            if pair.verdict != "pass"
        ]
        if not pairs:
            return Person(subject, "error", ["There is only one visit."], 0, {}, pairs)
        if not used:
            return Person(subject, "fail" if any(pair.report for pair in pairs) else "error", reasons, 0, {}, pairs)
        if not _all_joined(used):
            return Person(subject, "fail", ["The visits seem to be of two people.", *reasons], 0, {}, pairs)
        reasons += dict.fromkeys(pair.after.doubt for pair in used if pair.after.doubt)
        years = max(pair.after.years for pair in used) - min(pair.before.years for pair in used)
        regions = dict.fromkeys(region for pair in used for region in pair.figures)
        parts = {region for pair in used for region, figure in pair.figures.items() if figure.is_part}
        titles = titles_of(regions, parts)
        rates = {titles[region]: rate for region in regions if (rate := _rate(region, used))}
        if not rates:
            reasons.append("The visits are too close in time to give a change per year.")
        return Person(subject, "error" if not rates else "check" if reasons else "pass", reasons, years, rates, pairs)


def _all_joined(pairs: Sequence[Pair]) -> bool:
    """Whether the pairs link all of their visits."""
    links = [{id(pair.before), id(pair.after)} for pair in pairs]
    joined = links[0]
    while (wider := joined.union(*(link for link in links if link & joined))) != joined:
        joined = wider
    return joined == set().union(*links)


def _rate(region: Region, pairs: Sequence[Pair]) -> Rate | None:
    """The least-squares slope through the pairs. With all of them it is that through the visits, and favours none."""
    pairs = [pair for pair in pairs if region in pair.figures]
    if max(pair.years for pair in pairs) < _SHORTEST_YEARS:
        return None
    squares = sum(pair.years**2 for pair in pairs)
    weights: dict[int, float] = {}  # of each visit in the slope; its own error is a pair's divided by √2
    for pair in pairs:
        for visit, sign in ((pair.before, -1), (pair.after, 1)):
            weights[id(visit)] = weights.get(id(visit), 0) + sign * pair.years / squares
    error = max(pair.figures[region].rescan_error for pair in pairs) * math.hypot(*weights.values()) / math.sqrt(2)
    slope = sum(pair.years * pair.figures[region].change for pair in pairs) / squares
    return Rate(round(slope, 4), round(error, 4))
