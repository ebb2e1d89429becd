"""The report.html of a change: one page that needs no other file and no network."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from scipy import ndimage

from cictm.geometry.grid import Grid
from cictm.geometry.volume import Volume
from cictm.qc.schema import HEADLINES
from cictm.reporting import colours, html
from cictm.reporting.slices import Planes, Scale
from cictm.workflows.longitudinal.halfway_space import HalfwayPair
from cictm.workflows.longitudinal.report_rows import rows_of


def render(report: Mapping[str, Any], halfway_pair: HalfwayPair, scans: Sequence[Volume], regions: np.ndarray) -> str:
    """`scans` are before and after, as they were read. `regions` are labels, [z, y, x] on the halfway grid."""
    shared, tissue = (Volume.from_array(each, halfway_pair.grid) for each in (halfway_pair.shared, halfway_pair.tissue))
    planes = Planes(halfway_pair.mni_affine, lambda grid: shared.resample(grid).array > 0.5)
    columns = [
        planes.scan(title, partial(scan.resample, affine=frame))
        for title, scan, frame in zip(("Before", "After"), scans, halfway_pair.affines, strict=True)
    ]

    def percent(grid: Grid) -> Volume:
        return Volume(100 * halfway_pair.log_jacobian.resample(grid).data, grid)

    if report["verdict"] != "fail":
        end = colours.CHANGE_END_PCT
        scale = Scale(colours.LOG_JACOBIAN, -end, end, "% of the volume. Blue: has shrunk. Red: has grown")
        columns += [planes.map("Change", percent, scale), planes.scan("Counted as brain", tissue.resample)]
    if regions.any():
        edges = Volume.from_array(ndimage.maximum_filter(regions, 3) != regions, halfway_pair.grid)
        columns.append(
            planes.outlined("Regions", partial(scans[0].resample, affine=halfway_pair.affines.to_fixed), edges.resample)
        )
    content = {"report": report, "columns": columns, "rows": rows_of(report)}
    return html.render("change.html", headline=HEADLINES[report["verdict"]], **content)
