"""The report.html of a change: one page that needs no other file and no network."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from scipy import ndimage

from cictm import colours, pages
from cictm.geometry import Grid, Volume
from cictm.headlines import HEADLINES
from cictm.longitudinal.meeting import Meeting
from cictm.longitudinal.rows import rows_of
from cictm.results.picture import Planes, Scale


def render(report: Mapping[str, Any], meeting: Meeting, scans: Sequence[Volume], regions: np.ndarray) -> str:
    """`scans` are before and after, as they were read. `regions` are labels, [z, y, x] on the halfway grid."""
    shared, tissue = (Volume.from_array(each, meeting.grid) for each in (meeting.shared, meeting.tissue))
    planes = Planes(meeting.pose, lambda grid: shared.on(grid).array > 0.5)
    columns = [
        planes.scan(title, partial(scan.on, through=frame))
        for title, scan, frame in zip(("Before", "After"), scans, meeting.frames, strict=True)
    ]

    def percent(grid: Grid) -> Volume:
        return Volume(100 * meeting.log_jacobian.on(grid).data, grid)

    if report["verdict"] != "fail":
        end = colours.CHANGE_END_PCT
        scale = Scale(colours.LOG_JACOBIAN, -end, end, "% of the volume. Blue: has shrunk. Red: has grown")
        columns += [planes.map("Change", percent, scale), planes.scan("Counted as brain", tissue.on)]
    if regions.any():
        edges = Volume.from_array(ndimage.maximum_filter(regions, 3) != regions, meeting.grid)
        columns.append(planes.outlined("Regions", partial(scans[0].on, through=meeting.frames.to_fixed), edges.on))
    content = {"report": report, "columns": columns, "rows": rows_of(report)}
    return pages.render("longitudinal/page.html", headline=HEADLINES[report["verdict"]], **content)
