"""The paper's Figure 1: age and sex, for the whole cohort and each part."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from cictm.io.atomic import atomic_write
from cictm_training.data.prepared_cohort import Record
from cictm_training.data.split import PARTS

_SEXES = {"F": ("female", "#d95f02"), "M": ("male", "#1b75b0"), "": ("other or unknown", "#999999")}
_MOST_SITES = 16


def draw_cohort(records: Sequence[Record], path: Path) -> None:
    """Four histograms of scans by age, stacked by sex, each above its count per site."""
    ages = [record.age for record in records if record.age is not None] or [20, 80]
    edges = 5 * np.arange(min(ages) // 5, max(ages) // 5 + 2)
    sites = [site for site, _ in Counter(record.site for record in records).most_common(_MOST_SITES)]
    below = 0.2 * len(sites) + 0.3
    figure = Figure((14, 3.6 + below), layout="constrained")
    groups = {"all": records} | {part: [record for record in records if record.part == part] for part in PARTS}
    columns = figure.subplots(2, 4, height_ratios=[3, below]).T
    for (name, group), (top, bottom) in zip(groups.items(), columns, strict=True):
        _histogram(top, group, edges)
        top.set_title(f"{name.capitalize()}: {len(group)} scans of {len({record.person for record in group})} people")
        _site_counts(bottom, group, sites)
    with atomic_write(path) as file:
        figure.savefig(file, dpi=110)


def _histogram(axes: Axes, records: Sequence[Record], edges: np.ndarray) -> None:
    stacked = np.zeros(len(edges) - 1)
    for sex, (name, colour) in _SEXES.items():
        if ages := [record.age for record in records if record.sex == sex]:
            counts = np.histogram([age for age in ages if age is not None], edges)[0]
            label = f"{name}: {len(ages)}"
            axes.bar(edges[:-1], counts, width=5, bottom=stacked, align="edge", color=colour, ec="white", label=label)
            stacked = stacked + counts
    unknown = sum(record.age is None for record in records)
    axes.set(xlabel=f"Age in years{f' (unknown for {unknown})' if unknown else ''}", ylabel="Scans")
    axes.set(xlim=edges[[0, -1]], ylim=(0, 1.35 * max(stacked.max(), 1)))
    axes.yaxis.set_major_locator(MaxNLocator(integer=True))
    if records:
        axes.legend(frameon=False)


def _site_counts(axes: Axes, records: Sequence[Record], sites: list[str]) -> None:
    counts = Counter(record.site for record in records)
    lines = [f"{site[:30] or 'no site given'}: {counts[site]}" for site in sites]
    if rest := sum(count for site, count in counts.items() if site not in sites):
        lines.append(f"other sites: {rest}")
    axes.text(0, 1, "\n".join(lines), va="top", parse_math=False)
    axes.set_axis_off()
