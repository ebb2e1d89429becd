"""Whether a measured change can be trusted, with reasons in plain words."""

from collections.abc import Iterator

from cictm.pipeline.pair_type import MOST_DRIFT_MM
from cictm.qc.schema import Reason
from cictm.qc.verdict import MIRRORED, Findings, doubts_about_scan, limits_of_scan, notes_on_masks, why_unusable

ROLES = ("before", "after")
WITHOUT_SKULL = (
    "Without the skull in both scans, drift in the scanner's scale cannot be told from a change in size.",
    "The outline of a stripped brain is not compared, so a loss at its surface alone is mostly missed.",
)

_UNLIKE_VOXELS, _THICKEST_MM = 1.15, 2.5  # a ratio of sizes, and a size
_UNLIKE_SHARPNESS = 0.75  # σ in voxels of the finer scan; resampling once blurs by about 0.4
_UNLIKE_CONTRAST, _UNLIKE_TONE = 0.15, 0.015
_MOST_ENHANCED_ML = 1.0
_CLEAR_PATTERN = 0.5
_MOST_DRIFT_PCT, _MOST_CHANGE_PCT = 1.0, 8.0
_LEAST_SKULL_MATCH = 0.8


def failures(findings: Findings) -> list[Reason]:
    """Why there is no figure at all: the one cause. `findings` are the parts of the report that describe the pair."""
    figures = findings["quality"]
    if unusable := [reason for role in ROLES if (reason := why_unusable(role, findings))]:
        return [reason._replace(level="fail") for reason in unusable]
    if findings["mirrored"]:
        return [MIRRORED]
    if not findings["comparable"]:
        return [Reason("two_people", "The scans appear to be of two people: the folds of their cortex differ.", "fail")]
    if figures["mask_agreement"] < 0.3:
        return [Reason("no_overlap", "The two brains have too little in common to be compared.", "fail")]
    if figures["folded_voxels"]:
        return [Reason("folds", f"The warp folds over itself in {figures['folded_voxels']:.0f} voxels.", "fail")]
    return []


def doubts(findings: Findings) -> list[Reason]:
    """Why the figures that were found may be wrong, causes first."""
    about_scans = [doubt for role in ROLES for doubt in doubts_about_scan(role, findings)]
    limits = [limit for role in ROLES for limit in limits_of_scan(role, findings)]
    return [*about_scans, *_about_the_protocols(findings), *limits, *_about_the_match(findings)]


def notes(findings: Findings) -> Iterator[str]:
    """What the user should know, although it is no fault."""
    if (drift := findings["skull_volume_change_pct"]) is None:
        yield from WITHOUT_SKULL
    elif not findings["drift_pct"]:
        yield f"The skull measures {drift:+.2f} % by volume, which is within its error: no scanner drift was found."
    else:
        yield f"The skull measures {drift:+.2f} % by volume. That was taken for scanner drift, and is subtracted."
    if findings["settings"]["weights"] == "file":
        yield "The weights file had no effect: no network predicts the change in one person."
    if lacking := sum(region["change_pct"] is None for region in findings["regions"]):
        yield f"Regions without a figure ({lacking}) are too small, or lie partly outside what both scans show."
    for role in ROLES:
        yield from notes_on_masks(role, findings)


def _about_the_protocols(findings: Findings) -> Iterator[Reason]:
    figures, (before, after) = findings["quality"], (findings[role] for role in ROLES)
    if findings["contrasts_differ"]:
        yield Reason(
            "contrasts_differ",
            "The visits differ in contrast, so only their overall size was compared, and even that is unreliable.",
        )
    elif abs(figures["contrast"]) > _UNLIKE_CONTRAST or abs(figures["tone"]) > _UNLIKE_TONE:
        yield Reason(
            "contrasts_differ_somewhat",
            "The visits differ somewhat in contrast, which can pass for a change in volume.",
        )
    elif figures["enhanced_ml"] > _MOST_ENHANCED_ML:
        yield Reason(
            "enhancement",
            f"In one visit only, {figures['enhanced_ml']:.1f} mL are very bright, as with a contrast agent.",
        )
    elif before["looks_like"] != "t1" or after["looks_like"] != "t1":
        yield Reason(
            "not_t1",
            "The scans do not look T1-weighted, so the brain's volume includes its fluid, and no regions are named.",
        )
    # Finer voxels are averaged to about 1 mm, so their size does not matter.
    sizes = [[max(size, 1) for size in sorted(scan["voxel_mm"])] for scan in (before, after)]
    if any(max(pair) > _UNLIKE_VOXELS * min(pair) for pair in zip(*sizes, strict=True)):
        words = [" × ".join(f"{size:.2g}" for size in sorted(scan["voxel_mm"])) for scan in (before, after)]
        yield Reason(
            "voxel_sizes_differ", f"The visits differ in slice thickness or voxel size ({words[0]} and {words[1]} mm)."
        )
    elif (thickest := max(sizes[0][2], sizes[1][2])) > _THICKEST_MM:
        yield Reason(
            "thick_slices",
            f"The slices are {thickest:.2g} mm thick. The error can then be far larger than the rescan error shown.",
        )
    elif figures["blur_mm"] > _UNLIKE_SHARPNESS * min(sizes[0][2], sizes[1][2]):
        yield Reason("sharpness_differs", "One visit is clearly less sharp, as from thicker slices or movement.")


def _about_the_match(findings: Findings) -> Iterator[Reason]:
    figures, drift = findings["quality"], findings["skull_volume_change_pct"]
    if findings["settings"]["method"] != "refined":
        yield Reason("affine_only", "The method affine compares only the overall size, and misses local change.")
    if figures["pattern"] < _CLEAR_PATTERN or not findings["same_person"]:
        yield Reason(
            "weak_pattern",
            "The fine pattern of the two brains agrees only in part. Make sure that they are one person's.",
        )
    elif figures["correlation"] < 0.9 and not findings["contrasts_differ"]:
        yield Reason("low_correlation", "The scans still look different after alignment.")
    if figures["correlation"] > 0.9999:
        yield Reason("copy", "The two scans are the same, or one is a copy of the other.")
    if figures["largest_mismatch_ml"] > 1 and findings["reshaped"]:
        yield Reason(
            "mismatch",
            f"A patch of {figures['largest_mismatch_ml']:.0f} mL does not match, and the change around it is "
            "unreliable. If it is a tumour or a lesion, leave it out with a mask.",
        )
    if figures["coverage"] < 0.95:
        yield Reason(
            "low_coverage",
            f"About {1 - figures['coverage']:.0%} of the brain is cut off or left out. The figures are for the rest.",
        )
    elif figures["mask_agreement"] < 0.9:
        yield Reason(
            "low_overlap", "The outlines of the two brains agree poorly. The figures are for what lies inside both."
        )
    if drift is not None and figures["skull_match"] < _LEAST_SKULL_MATCH:
        yield Reason(
            "skull_mismatch", "The two skulls match poorly, so the correction for scanner drift is unreliable."
        )
    elif drift is not None and abs(drift) > _MOST_DRIFT_PCT:
        yield Reason(
            "skull_size",
            f"The skull differs by {drift:+.1f} % in volume. Check the scanner and voxel sizes, unless the head grew.",
        )
    if abs(findings["brain_volume_change_pct"]) > _MOST_CHANGE_PCT or figures["drift_mm"] > MOST_DRIFT_MM:
        yield Reason(
            "unusual_size",
            "The brains differ more in size or proportions than is usual in an adult; check the voxel sizes.",
        )
