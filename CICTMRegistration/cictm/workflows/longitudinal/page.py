"""The report.html of a change: one page that needs no other file and no network."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from scipy import ndimage

from cictm.geometry.volume import Volume
from cictm.qc.schema import HEADLINES, ChangeReport
from cictm.reporting import colours, html
from cictm.reporting.slices import Planes, Scale
from cictm.workflows.longitudinal.halfway_space import HalfwayPair
from cictm.workflows.longitudinal.report_rows import table_rows


def render(report: ChangeReport, pair: HalfwayPair, scans: Sequence[Volume], regions: np.ndarray) -> str:
    """The page for the earlier and the later scan. `regions` are labels, [z, y, x] on the halfway grid."""
    shared = Volume.from_array(pair.shared, pair.grid)
    planes = Planes(pair.mni_affine, lambda grid: shared.resample(grid).array > 0.5)
    before, after = (partial(scan.resample, affine=each) for scan, each in zip(scans, pair.affines, strict=True))
    columns = [planes.scan("Before", before), planes.scan("After", after)]
    if report["verdict"] != "fail":
        end = colours.CHANGE_END_PCT
        scale = Scale(colours.LOG_JACOBIAN, -end, end, "% of the volume. Blue: has shrunk. Red: has grown")
        columns.append(planes.map("Change", lambda at: Volume(100 * pair.log_jacobian.resample(at).data, at), scale))
        columns.append(planes.scan("Counted as brain", Volume.from_array(pair.tissue, pair.grid).resample))
    if regions.any():
        edges = Volume.from_array(ndimage.maximum_filter(regions, 3) != regions, pair.grid)
        columns.append(planes.outlined("Regions", before, edges.resample))
    headline = HEADLINES[report["verdict"]]
    return html.render("change.html", headline=headline, report=report, columns=columns, rows=table_rows(report))
