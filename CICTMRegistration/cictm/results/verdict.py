"""From quality figures to `pass`, `check` or `fail`, with reasons in plain words."""

from collections.abc import Iterator
from typing import Any

NOTICE = "For research use, not for diagnosis. Tested on adult brain MRI."
BRAINLIKE = 0.3  # template match: real brains of any contrast score 0.4 to 0.6


def judge(figures: dict[str, float], scans: dict[str, dict[str, Any]], *, deformable: bool) -> tuple[str, list[str]]:
    """The verdict and its reasons, worst first, from the report's `quality`, `fixed` and `moving` parts."""
    failures, doubts = list(_failures(figures, scans)), list(_doubts(figures, scans, deformable))
    return "fail" if failures else "check" if doubts else "pass", failures + doubts


def judge_folds(figures: dict[str, float], *, mirrors: bool) -> tuple[str, list[str]]:
    """The same for a mapping that another program made. Its alignment is not judged, so it never passes."""
    in_brain, outside = figures["folded_voxels_in_brain"], figures["folded_voxels"] - figures["folded_voxels_in_brain"]
    failures = ["The transform mirrors the scan: it swaps left and right."] if mirrors else []
    if in_brain:
        failures.append(f"The warp folds over itself in {in_brain:.0f} voxels of the brain.")
    doubts = [f"The warp folds over itself in {outside:.0f} voxels outside the brain."] if outside else []
    return "fail" if failures else "check", [*failures, *doubts, "Whether the scans are aligned was not judged."]


def _failures(figures: dict[str, float], scans: dict[str, dict[str, Any]]) -> Iterator[str]:
    if figures["folded_voxels"]:
        yield f"The warp folds over itself in {figures['folded_voxels']:.0f} voxels."
    if figures["mask_overlap"] < 0.7:
        yield "The two brains do not lie on each other."
    if figures["correlation"] < 0.75 and min(scan["template_match"] for scan in scans.values()) < BRAINLIKE:
        yield "The scans do not show the same anatomy."
    if figures["affine_scale_max"] > 2 * figures["affine_scale_min"]:
        yield "One scan had to be stretched far more than any head differs from another."


def _doubts(figures: dict[str, float], scans: dict[str, dict[str, Any]], deformable: bool) -> Iterator[str]:
    for role, scan in scans.items():
        if scan["template_match"] < BRAINLIKE:
            yield f"The {role} scan was not recognised as a brain."
        if scan["mask"] == "template":
            yield f"The brain's outline in the {role} scan is only an estimate; look at its mask."
    if 0.7 <= figures["mask_overlap"] < (0.92 if deformable else 0.85):
        yield "The outlines of the two brains agree poorly."
    if figures["coverage"] < 0.9:
        yield f"The moving scan covers only {figures['coverage']:.0%} of the fixed brain."
    if figures["correlation"] < (0.75 if deformable else 0.35):
        yield "The scans still look different after alignment: their contrasts differ, or the alignment is poor."
    if 2 >= figures["affine_scale_max"] / figures["affine_scale_min"] > 1.35:
        yield "One scan had to be stretched unusually along one direction."
    if figures["affine_scale_min"] < 0.7 or figures["affine_scale_max"] > 1 / 0.7:
        yield "The two brains differ unusually in size; check the voxel sizes."
    if figures["inverse_error_mm"] > 0.25:
        yield f"Going there and back misses by {figures['inverse_error_mm']:.1f} mm on average."
