"""report.html: one page that needs no other file and no network."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from cictm.geometry.volume import Volume
from cictm.qc.deformation import DeformationQC
from cictm.qc.schema import HEADLINES
from cictm.reporting import colours, html
from cictm.reporting.slices import Column, Planes, Scale

_FIGURES = {
    "folded_voxels": "Folded voxels",
    "folded_mm3": "Volume turned inside out (mm³)",
    "correlation_linear": "Correlation after the affine",
    "correlation": "Correlation",
    "largest_mismatch_ml": "Largest patch that still does not match (mL)",
    "mask_overlap": "Overlap of the brain masks (Dice)",
    "coverage": "Share of the fixed brain that the moving scan covers",
    "inverse_error_mm": "Error there and back, mean (mm)",
    "displacement_mean_mm": "Displacement after the affine, mean (mm)",
    "displacement_max_mm": "Displacement after the affine, largest (mm)",
    "sd_log_jacobian": "Standard deviation of the log-Jacobian",
    "extreme_volume_pct": "Share of the brain that changes more than fourfold in volume (%)",
    "affine_scale_min": "Least stretch of the affine",
    "affine_scale_max": "Greatest stretch of the affine",
}


def render(
    report: Mapping[str, Any],
    deformation_qc: DeformationQC,
    fixed: Volume,
    moving: Volume,
    change: tuple[np.ndarray, Volume] | None,
) -> str:
    """The scans are as they were read. `change` is one person's rigid alignment (4×4, LPS mm) and `difference`."""
    mni_affine, forward = deformation_qc.fixed.mni_affine.matrix, deformation_qc.forward
    planes, rows = Planes(mni_affine, deformation_qc.registered), {}
    if change is not None:
        end = colours.DIFFERENCE_END_PCT
        scale = Scale(colours.DIFFERENCE, -end, end, "% of the intensity range. Orange: brighter in the moving scan")
        brain = Planes(mni_affine, lambda grid: (change[1].resample(grid).array != 0) | deformation_qc.registered(grid))
        rows["What changed: the scans after moving and turning alone"] = [
            brain.scan("Moving, not reshaped", partial(moving.resample, affine=change[0])),
            brain.scan("Fixed", fixed.resample),
            brain.map("Difference", change[1].resample, scale),
        ]
    volume = (
        f"Red: moving is larger. After the affine; add {report['affine_log_volume']:+.2f} for the absolute log ratio"
    )
    warped = "Warped: reshaped, not to be measured on" if report["reshaped"] else "Warped"
    columns: list[Column] = [
        planes.scan("Moving, after the affine", partial(moving.resample, affine=forward.affine)),
        planes.scan("Fixed", fixed.resample),
        planes.scan(warped, partial(forward.warp, moving)),
        planes.map("Log-Jacobian", deformation_qc.log_jacobian, Scale(colours.LOG_JACOBIAN, -1, 1, volume)),
        planes.map(
            "Displacement", deformation_qc.displacement, Scale(colours.DISPLACEMENT, 0, 10, "mm, after the affine")
        ),
    ]
    rows["The registration"] = columns
    figures = {name: report["quality"][key] for key, name in _FIGURES.items()}
    headline = HEADLINES[report["verdict"]]
    return html.render("registration.html", report=report, headline=headline, rows=rows, figures=figures)
