"""Whether a measured change can be trusted, with reasons in plain words. The limits are in qc/limits.py."""

from collections.abc import Iterator

from cictm.qc import verdict
from cictm.qc.limits import ChangeLimits as Limits
from cictm.qc.notes import notes_on_masks
from cictm.qc.schema import ChangeFindings, Reason, VisitReport, VolumeChanges

WITHOUT_SKULL = (
    "Without the skull in both scans, drift in the scanner's scale cannot be told from a change in size.",
    "The outline of a stripped brain is not compared, so a loss at its surface alone is mostly missed.",
)


def failures(findings: ChangeFindings) -> list[Reason]:
    """Why no change can be measured at all: the one cause, or none."""
    if unusable := verdict.unusable_scans(_visits(findings)):
        return [reason._replace(level="fail") for reason in unusable]
    if findings["mirrored"]:
        return [verdict.MIRRORED]
    if not findings["comparable"]:
        return [Reason("two_people", "The scans appear to be of two people: the folds of their cortex differ.", "fail")]
    overlap = findings["quality"]["mask_agreement"]
    if reason := Limits.NO_OVERLAP.reason(overlap, "The two brains have too little in common to be compared."):
        return [reason]
    folded = findings["quality"]["folded_voxels"]
    if reason := Limits.FOLDS.reason(folded, f"The warp folds over itself in {folded} voxels."):
        return [reason]
    return []


def warnings(findings: ChangeFindings, changes: VolumeChanges) -> list[Reason]:
    """Why the `changes` that were measured may be wrong, causes first."""
    checks = (
        *verdict.faults_of_scans(_visits(findings)),
        _unlike_contrast(findings),
        _unlike_resolution(findings),
        *verdict.handicaps_of_scans(_visits(findings), same_person=findings["same_person"]),
        *_poor_match(findings),
        *_unusual_sizes(findings, changes),
    )
    return list(filter(None, checks))


def notes(findings: ChangeFindings, changes: VolumeChanges) -> Iterator[str]:
    """What the user should know about a change, although it is no fault."""
    if (skull := changes["skull_volume_change_pct"]) is None:
        yield from WITHOUT_SKULL
    elif not changes["drift_pct"]:
        yield f"The skull measures {skull:+.2f} % by volume, which is within its error: no scanner drift was found."
    else:
        yield f"The skull measures {skull:+.2f} % by volume. That was taken for scanner drift, and is subtracted."
    if findings["settings"]["weights"] == "file":
        yield "The weights file had no effect: no network predicts the change in one person."
    if lacking := sum(region["change_pct"] is None for region in changes["regions"]):
        yield f"Regions without a figure ({lacking}) are too small, or lie partly outside what both scans show."
    yield from notes_on_masks(_visits(findings))


def _visits(findings: ChangeFindings) -> dict[str, VisitReport]:
    return {"before": findings["before"], "after": findings["after"]}


def _unlike_contrast(findings: ChangeFindings) -> Reason | None:
    quality = findings["quality"]
    if findings["contrasts_differ"]:
        text = "The visits differ in contrast, so only their overall size was compared, and even that is unreliable."
        return Reason("contrasts_differ", text)
    somewhat = "The visits differ somewhat in contrast, which can pass for a change in volume."
    enhanced = f"In one visit only, {quality['enhanced_ml']:.1f} mL are very bright, as with a contrast agent."
    not_t1 = "The scans do not look T1-weighted, so the brain's volume includes its fluid, and no regions are named."
    both_t1 = all(scan["looks_like"] == "t1" for scan in _visits(findings).values())
    return (
        Limits.UNLIKE_CONTRAST.reason(abs(quality["contrast"]), somewhat)
        or Limits.UNLIKE_TONE.reason(abs(quality["tone"]), somewhat)
        or Limits.ENHANCEMENT.reason(quality["enhanced_ml"], enhanced)
        or (None if both_t1 else Reason("not_t1", not_t1))
    )


def _unlike_resolution(findings: ChangeFindings) -> Reason | None:
    voxels = [sorted(scan["voxel_mm"]) for scan in _visits(findings).values()]
    words = " and ".join(" × ".join(f"{size:.2g}" for size in voxel) for voxel in voxels)
    unlike = f"The visits differ in slice thickness or voxel size ({words} mm)."
    # Finer voxels are averaged to about 1 mm, so their size does not matter.
    by_axis = [sorted(max(size, 1) for size in sizes) for sizes in zip(*voxels, strict=True)]
    for smaller, larger in by_axis:
        if reason := Limits.UNLIKE_VOXELS.reason(larger, unlike, relative_to=smaller):
            return reason
    thinner, thicker = by_axis[-1]
    text = f"The slices are {thicker:.2g} mm thick. The error can then be far larger than the rescan error shown."
    if reason := Limits.THICK_SLICES.reason(thicker, text):
        return reason
    text = "One visit is clearly less sharp, as from thicker slices or movement."
    return Limits.UNLIKE_SHARPNESS.reason(findings["quality"]["blur_mm"], text, relative_to=thinner)


def _poor_match(findings: ChangeFindings) -> verdict.Checks:
    quality = findings["quality"]
    if findings["settings"]["method"] != "refined":
        yield Reason("affine_only", "The method affine compares only the overall size, and misses local change.")
    if Limits.WEAK_PATTERN.is_broken(quality["pattern"]) or not findings["same_person"]:
        text = "The fine pattern of the two brains agrees only in part. Make sure that they are one person's."
        yield Reason(Limits.WEAK_PATTERN.code, text)
    elif not findings["contrasts_differ"]:
        yield Limits.LOW_CORRELATION.reason(quality["correlation"], "The scans still look different after alignment.")
    yield Limits.COPY.reason(quality["correlation"], "The two scans are the same, or one is a copy of the other.")
    if findings["reshaped"]:
        yield Limits.MISMATCH.reason(
            quality["largest_mismatch_ml"],
            f"A patch of {quality['largest_mismatch_ml']:.0f} mL does not match, and the change around it is "
            "unreliable. If it is a tumour or a lesion, leave it out with a mask.",
        )
    cut_off = f"About {1 - quality['coverage']:.0%} of the brain is cut off or left out. The figures are for the rest."
    unlike = "The outlines of the two brains agree poorly. The figures are for what lies inside both."
    low_coverage = Limits.LOW_COVERAGE.reason(quality["coverage"], cut_off)
    yield low_coverage or Limits.LOW_OVERLAP.reason(quality["mask_agreement"], unlike)


def _unusual_sizes(findings: ChangeFindings, changes: VolumeChanges) -> verdict.Checks:
    quality = findings["quality"]
    if (skull := changes["skull_volume_change_pct"]) is not None:
        poor = "The two skulls match poorly, so the correction for scanner drift is unreliable."
        text = (
            f"The skull differs by {skull:+.1f} % in volume. Check the scanner and voxel sizes, unless the head grew."
        )
        yield Limits.SKULL_MISMATCH.reason(quality["skull_match"], poor) or Limits.SKULL_SIZE.reason(abs(skull), text)
    text = "The brains differ more in size or proportions than is usual in an adult; check the voxel sizes."
    brain = abs(changes["brain_volume_change_pct"] or 0)
    yield Limits.BRAIN_SIZE.reason(brain, text) or Limits.NOT_RIGID.reason(quality["drift_mm"], text)
