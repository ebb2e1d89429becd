"""The report.html of a registration: one page that needs no other file and no network."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from cictm.geometry.volume import Volume
from cictm.preprocessing.scan import PreprocessedScan
from cictm.qc.deformation import DeformationQC
from cictm.qc.schema import HEADLINES, RegistrationReport, named_metrics
from cictm.reporting import colours, html
from cictm.reporting.slices import Picture, Planes, Scale


def render(
    report: RegistrationReport,
    qc: DeformationQC,
    scans: Sequence[Volume],
    rigid: np.ndarray | None,
    difference: Volume | None,
) -> str:
    """The page for the fixed and the moving scan. One person's have a `difference` after `rigid` (4×4, LPS mm)."""
    fixed, moving = scans
    rows = {}
    if difference is not None:
        end = colours.DIFFERENCE_END_PCT
        scale = Scale(colours.DIFFERENCE, -end, end, "% of the intensity range. Orange: brighter in the moving scan")
        planes = Planes(
            qc.fixed.mni_affine.matrix, lambda grid: (difference.resample(grid).array != 0) | qc.registered(grid)
        )
        rows["What changed: the scans after moving and turning alone"] = [
            planes.scan("Moving, not reshaped", partial(moving.resample, affine=rigid)),
            planes.scan("Fixed", fixed.resample),
            planes.map("Difference", difference.resample, scale),
        ]
    sides = zip(("Fixed", "Moving"), scans, (qc.fixed, qc.moving), strict=True)
    if left_out := [_excluded(title, scan, brain) for title, scan, brain in sides if brain and brain.excluded_ml]:
        rows["Left out of the matching: a mask for registration, not a diagnosis"] = left_out
    planes = Planes(qc.fixed.mni_affine.matrix, qc.registered)
    red = f"Red: moving is larger. After the affine; add {report['affine_log_volume']:+.2f} for the absolute log ratio"
    warped = "Warped: reshaped, not to be measured on" if report["reshaped"] else "Warped"
    rows["The registration"] = [
        planes.scan("Moving, after the affine", partial(moving.resample, affine=qc.forward.affine)),
        planes.scan("Fixed", fixed.resample),
        planes.scan(warped, partial(qc.forward.warp, moving)),
        planes.map("Log-Jacobian", qc.log_jacobian, Scale(colours.LOG_JACOBIAN, -1, 1, red)),
        planes.map("Displacement", qc.displacement, Scale(colours.DISPLACEMENT, 0, 10, "mm, after the affine")),
    ]
    metrics = named_metrics(report["quality"])
    headline = HEADLINES[report["verdict"]]
    return html.render("registration.html", report=report, headline=headline, rows=rows, metrics=metrics)


def _excluded(title: str, scan: Volume, brain: PreprocessedScan) -> Picture:
    """A scan with the outline of what was excluded, in slices through the thickest part of that."""
    assert brain.excluded
    thickness = brain.excluded.coarsened(2).blurred(6)
    through = thickness.points(above=0.99 * thickness.array.max())[0]
    planes = Planes(brain.mni_affine.matrix, lambda grid: brain.mask.resample(grid).array > 0.5, through)
    return planes.with_outline_of(f"{title}: {brain.excluded_ml:.0f} mL", scan.resample, brain.excluded.resample)
