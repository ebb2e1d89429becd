"""From a report's findings to `pass`, `check` or `fail`, with reasons in plain words."""

from collections.abc import Iterator, Mapping
from typing import Any

from cictm.relation import MOST_DRIFT_MM

Findings = Mapping[str, Any]

NOTICE = "For research use, not for diagnosis. Tested on adult brain MRI."
BRAINLIKE = 0.3  # template match: real brains of any contrast score 0.4 to 0.6
_ROLES = ("fixed", "moving")


def judge(findings: Findings) -> tuple[str, list[str]]:
    """The verdict and its reasons, worst first. `findings` are the parts of the report that describe the pair."""
    failures = list(_failures(findings))
    doubts = [doubt for role in _ROLES for doubt in doubts_about_scan(role, findings)] + list(_doubts(findings))
    return "fail" if failures else "check" if doubts else "pass", failures + doubts


def notes(findings: Findings) -> Iterator[str]:
    """What the user should know, although it is no fault."""
    if not findings["same_person"]:
        return
    if findings["reshaped"]:
        yield (
            "The scans appear to be of one person. Reshaping can hide a real change, so do not measure on the warped "
            "scan: look at the rigid alignment and its difference image first."
        )
    elif findings["settings"]["method"] in ("refined", "network"):
        yield "The scans appear to be of one person, in different contrasts, so they were aligned without reshaping."
    else:
        yield "The scans appear to be of one person."
    if (drift := findings["quality"]["drift_mm"]) > MOST_DRIFT_MM:
        yield (
            f"The two brains differ in size or proportions, by {drift:.1f} mm on average. Unless the brain has changed "
            "that much, check the voxel sizes: a difference image shows this as change."
        )


def judge_folds(figures: dict[str, float], *, mirrors: bool) -> tuple[str, list[str]]:
    """The verdict on a mapping that another program made. Its alignment is not vouched for, so it never passes."""
    in_brain, outside = figures["folded_voxels_in_brain"], figures["folded_voxels"] - figures["folded_voxels_in_brain"]
    failures = ["The transform mirrors the scan: it swaps left and right."] if mirrors else []
    if in_brain:
        failures.append(f"The warp folds over itself in {in_brain:.0f} voxels of the brain.")
    doubts = [f"The warp folds over itself in {outside:.0f} voxels outside the brain."] if outside else []
    if figures.get("correlation", 1) < 0.35:
        doubts.append(
            "The scans do not match under this transform. Unless their contrasts differ, "
            "it may be the inverse, or lack a part such as its affine."
        )
    else:
        doubts.append("Whether the scans are aligned was not judged.")
    return "fail" if failures else "check", failures + doubts


def _failures(findings: Findings) -> Iterator[str]:
    figures = findings["quality"]
    if figures["folded_voxels"]:
        yield f"The warp folds over itself in {figures['folded_voxels']:.0f} voxels."
    if figures["mask_overlap"] < 0.7:
        yield "The two brains do not lie on each other."
    if figures["correlation"] < 0.75 and min(findings[role]["template_match"] for role in _ROLES) < BRAINLIKE:
        yield "The scans do not show the same anatomy."
    if figures["affine_scale_max"] > 2 * figures["affine_scale_min"]:
        yield "One scan had to be stretched far more than any head differs from another."


def doubts_about_scan(role: str, findings: Findings) -> Iterator[str]:
    """What is odd about the scan in one `role`, whatever it was compared with."""
    scan = findings[role]
    if scan["looks_like"] == "labels":
        yield f"The {role} scan looks like a label map or a drawing, not like an MRI scan."
    elif scan["looks_like"] == "ct":
        yield f"The {role} scan looks like CT, on which CICTM was never tested."
    elif scan["template_match"] < BRAINLIKE:
        yield f"The {role} scan was not recognised as a brain."
    elif scan["looks_like"] != "t1" and not findings["same_person"]:
        yield f"The {role} scan does not look T1-weighted. Between two people, other contrasts align less exactly."
    if scan["mask"] == "template":
        yield f"The brain's outline in the {role} scan is only an estimate; look at its mask."
    if scan["template_match"] >= BRAINLIKE and scan["stray_pct"] > 2:
        yield f"Part of what was taken for the {role} brain lies far from the rest; look for wrap-around or skull."
    if scan["excluded_ml"] > 0.25 * scan["brain_ml"]:
        yield f"{scan['excluded_ml'] / scan['brain_ml']:.0%} of the {role} brain was left out of the matching."
    if not 800 <= scan["brain_ml"] <= 2200:
        yield (
            f"The brain in the {role} scan measures {scan['brain_ml']:.0f} mL, which is unusual for a whole adult "
            "brain; check its outline and its voxel size."
        )


def _doubts(findings: Findings) -> Iterator[str]:
    figures, reshaped = findings["quality"], findings["reshaped"]
    if 0.7 <= figures["mask_overlap"] < (0.92 if reshaped else 0.85):
        yield "The outlines of the two brains agree poorly."
    if figures["coverage"] < 0.9:
        yield f"The moving scan covers only {figures['coverage']:.0%} of the fixed brain."
    if figures["correlation"] < (0.75 if reshaped else 0.35):
        yield "The scans still look different after alignment."
    if reshaped and findings["settings"]["method"] == "refined" and figures["largest_mismatch_ml"] > 5:
        yield (
            f"A patch of {figures['largest_mismatch_ml']:.0f} mL still does not match, and the warp around it is "
            "unreliable. If it is a tumour or a lesion, leave it out with a mask."
        )
    if figures["extreme_volume_pct"] > 5.5:
        yield f"{figures['extreme_volume_pct']:.0f}% of the brain had to grow or shrink more than fourfold."
    if 2 >= figures["affine_scale_max"] / figures["affine_scale_min"] > 1.35:
        yield "One scan had to be stretched unusually along one direction."
    if figures["affine_scale_min"] < 0.7 or figures["affine_scale_max"] > 1 / 0.7:
        yield "The two brains differ unusually in size; check the voxel sizes."
    if figures["inverse_error_mm"] > 0.25:
        yield f"Going there and back misses by {figures['inverse_error_mm']:.1f} mm on average."
    elif figures["inverse_error_p99_mm"] > 1:
        yield f"In places, going there and back misses by more than {figures['inverse_error_p99_mm']:.1f} mm."
    if figures["repair_retries"] > 1:
        yield "The warp had to be flattened to keep it from folding, so it aligns less closely than it could."
