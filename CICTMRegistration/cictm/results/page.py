"""report.html: one page that needs no other file and no network."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from cictm import colours, pages
from cictm.geometry import Volume
from cictm.headlines import HEADLINES
from cictm.results.picture import Column, Planes, Scale
from cictm.results.review import Review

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
    report: Mapping[str, Any], review: Review, fixed: Volume, moving: Volume, change: tuple[np.ndarray, Volume] | None
) -> str:
    """The scans are as they were read. `change` is one person's rigid alignment (4×4, LPS mm) and `difference`."""
    pose, forward = review.fixed.pose.matrix, review.forward
    planes, rows = Planes(pose, review.registered), {}
    if change is not None:
        end = colours.DIFFERENCE_END_PCT
        scale = Scale(colours.DIFFERENCE, -end, end, "% of the intensity range. Orange: brighter in the moving scan")
        brain = Planes(pose, lambda grid: (change[1].on(grid).array != 0) | review.registered(grid))
        rows["What changed: the scans after moving and turning alone"] = [
            brain.scan("Moving, not reshaped", partial(moving.on, through=change[0])),
            brain.scan("Fixed", fixed.on),
            brain.map("Difference", change[1].on, scale),
        ]
    volume = (
        f"Red: moving is larger. After the affine; add {report['affine_log_volume']:+.2f} for the absolute log ratio"
    )
    warped = "Warped: reshaped, not to be measured on" if report["reshaped"] else "Warped"
    columns: list[Column] = [
        planes.scan("Moving, after the affine", partial(moving.on, through=forward.affine)),
        planes.scan("Fixed", fixed.on),
        planes.scan(warped, partial(forward.pull, moving)),
        planes.map("Log-Jacobian", review.log_jacobian, Scale(colours.LOG_JACOBIAN, -1, 1, volume)),
        planes.map("Displacement", review.displacement, Scale(colours.DISPLACEMENT, 0, 10, "mm, after the affine")),
    ]
    rows["The registration"] = columns
    figures = {name: report["quality"][key] for key, name in _FIGURES.items()}
    headline = HEADLINES[report["verdict"]]
    return pages.render("results/page.html", report=report, headline=headline, rows=rows, figures=figures)
