"""From a report's findings to the reasons for its verdict: causes first, then what followed. See limits.py."""

from collections.abc import Callable, Iterator, Mapping, Sequence

from cictm.qc.limits import InspectionLimits, RegistrationLimits, ScanLimits
from cictm.qc.schema import InspectionMetrics, LesionReport, Reason, RegistrationFindings, ScanReport

Checks = Iterator[Reason | None]  # None stands for a check that was passed
ScansByRole = Mapping[str, ScanReport]

MIRRORED = Reason(
    "mirrored",
    "The scans appear to be of one person, with left and right swapped in one of them. Check how each was exported.",
    "fail",
)


def judge_registration(findings: RegistrationFindings) -> list[Reason]:
    """The objections to a registration."""
    scans = {"fixed": findings["fixed"], "moving": findings["moving"]}
    failures = list(filter(None, _failures(findings)))
    unusable = unusable_scans(scans)
    if findings["seems_one_person"] and not all(map(is_no_brain, scans.values())):  # what has a brain's gyri is one
        unusable = [reason for reason in unusable if not reason.code.endswith("_not_a_brain")]
    if unusable:
        lacks_a_brain = any(map(is_no_brain, scans.values()))
        is_unlike = RegistrationLimits.UNLIKE_ANY_BRAIN.is_broken(findings["quality"]["correlation"])
        if lacks_a_brain and not is_unlike:  # what matches another brain is one, perhaps of an impossible size
            unusable = [reason for reason in faults_of_scans(scans) if reason.code.endswith("_brain_size")] or unusable
        is_hopeless = failures or (lacks_a_brain and is_unlike)
        return [reason._replace(level="fail" if is_hopeless else "check") for reason in unusable]
    return [
        *([MIRRORED] if findings["mirrored"] else []),
        *faults_of_scans(scans),
        *filter(None, _doubts_about_the_pair(findings)),
        *failures,
        *handicaps_of_scans(scans, same_person=findings["same_person"]),
        *filter(None, _warnings(findings)),
    ]


def judge_inspection(quality: InspectionMetrics, *, mirrors: bool, coverage: float) -> Checks:
    """The objections to another program's transform, which never passes. It was tested in `coverage` of the brain."""
    limits = InspectionLimits
    inside = quality["folded_voxels_in_brain"]
    outside = quality["folded_voxels"] - inside
    if mirrors:
        yield Reason("mirrored", "The transform mirrors the scan: it swaps left and right.", "fail")
    yield limits.FOLDS.reason(inside, f"The warp folds over itself in {inside} voxels of the brain.")
    yield limits.FOLDS_OUTSIDE.reason(outside, f"The warp folds over itself in {outside} voxels outside the brain.")
    yield limits.LOW_CORRELATION.reason(
        quality.get("correlation", 1),
        "The scans do not match under this transform. Unless their contrasts differ, "
        "it may be the inverse, or lack a part such as its affine.",
    ) or Reason("alignment_not_judged", "Whether the scans are aligned was not judged.")
    text = f"The field covers only {int(100 * coverage)} % of the brain; the rest was not tested."
    yield limits.PARTLY_TESTED.reason(coverage, text)


def is_no_brain(scan: ScanReport) -> bool:
    """Whether a scan does not match the T1 template, and the anatomy network does not know it in any other contrast."""
    is_unfamiliar = ScanLimits.UNFAMILIAR.is_broken(scan["anatomy_confidence"] or 0)
    return is_unfamiliar and ScanLimits.NOT_A_BRAIN.is_broken(scan["template_match"])


def unusable_scans(scans: ScansByRole) -> list[Reason]:
    """Why a scan is no MRI of a brain, after which any other objection would only be a symptom."""

    def check(role: str, scan: ScanReport) -> Checks:
        if scan["looks_like"] == "labels":
            yield Reason("is_labels", f"The {role} scan looks like a label map or a drawing, not like an MRI scan.")
        elif scan["looks_like"] == "ct":
            yield Reason("is_ct", f"The {role} scan looks like CT, on which CICTM was tested only in simulation.")
        elif is_no_brain(scan):
            yield _mask_misfit(role, scan) or Reason("not_a_brain", f"The {role} scan was not recognised as a brain.")

    return _check_each(scans, check)


def faults_of_scans(scans: ScansByRole) -> list[Reason]:
    """What may be wrong with a scan or with its masks, whatever it was compared with."""

    def check(role: str, scan: ScanReport) -> Checks:
        yield _mask_misfit(role, scan)
        if (on_brain := scan["excluded_on_brain"]) is not None:
            text = f"{1 - on_brain:.0%} of the {role} exclusion mask lies outside the brain."
            yield ScanLimits.EXCLUSION_OFF_BRAIN.reason(on_brain, f"{text} Was it drawn on another scan?")
        if scan["mask"] == "template":
            text = f"The brain's outline in the {role} scan is only an estimate; look at its mask."
            yield Reason("mask_estimated", text)
        text = f"Part of what was taken for the {role} brain lies far from the rest; look for wrap-around or skull."
        yield ScanLimits.STRAY_TISSUE.reason(scan["stray_pct"], text)
        for limit in (ScanLimits.SMALL_BRAIN, ScanLimits.LARGE_BRAIN):
            yield limit.reason(
                scan["brain_ml"],
                f"The brain in the {role} scan measures {scan['brain_ml']:.0f} mL, which is unusual for a whole adult "
                "brain; check its outline and its voxel size.",
            )

    return _check_each(scans, check)


def handicaps_of_scans(scans: ScansByRole, *, same_person: bool) -> list[Reason]:
    """Why a scan aligns less exactly than others, although nothing is wrong with it."""

    def check(role: str, scan: ScanReport) -> Checks:
        if ScanLimits.BLURRED.is_broken(scan["sharpness"]):
            yield Reason("blurred", f"The {role} scan is as blurred as PET, which was tested only in simulation.")
        elif (confidence := scan["anatomy_confidence"]) is not None:
            text = f"The anatomy in the {role} scan is hard to make out, as in a very noisy scan or an untested kind."
            yield ScanLimits.UNFAMILIAR.reason(confidence, text)
        elif scan["looks_like"] != "t1" and not same_person:
            text = f"The {role} scan does not look T1-weighted. Between two people, other contrasts align less exactly."
            yield Reason("not_t1", text)
        if scan["lesions"]:
            yield Reason("lesion", _about_lesions(role, scan["lesions"]))
        if scan["excluded_ml"]:
            text = f"{scan['excluded_ml'] / scan['brain_ml']:.0%} of the {role} brain was left out of the matching."
            yield ScanLimits.MUCH_EXCLUDED.reason(scan["excluded_ml"], text, relative_to=scan["brain_ml"])

    return _check_each(scans, check)


def _about_lesions(role: str, lesions: Sequence[LesionReport]) -> str:
    listed = " and ".join(f"{lesion['ml']:.0f} mL in the {lesion['place']}" for lesion in lesions)
    return (
        f"In the {role} scan, {listed} look abnormal and were left out of the matching. That is a mask for "
        "registration, not a diagnosis: look at its outline. To overrule it, give your own mask, or set the lesions "
        'to "none".'
    )


def _doubts_about_the_pair(findings: RegistrationFindings) -> Checks:
    if findings["same_person"] and not findings["seems_one_person"]:
        yield Reason(
            "not_one_person", "The scans were given as one patient's, but their anatomy does not confirm that."
        )
    elif findings["pair"] == "sequences" and findings["settings"]["method"] != "affine":
        drift = findings["quality"]["drift_mm"]
        yield RegistrationLimits.NOT_RIGID.reason(
            drift,
            f"The two brains differ in size or proportions, by {drift:.1f} mm on average, which moving and turning "
            "cannot undo. Check the voxel sizes; EPI and diffusion scans may be distorted.",
        )


def _check_each(scans: ScansByRole, check: Callable[[str, ScanReport], Checks]) -> list[Reason]:
    """The objections to each scan in turn, with its role before their codes."""
    return [
        reason._replace(code=f"{role}_{reason.code}")
        for role, scan in scans.items()
        for reason in filter(None, check(role, scan))
    ]


def _mask_misfit(role: str, scan: ScanReport) -> Reason | None:
    text = (
        f"The {role} mask does not follow the outline of the brain in the {role} scan. Was it made on another scan? "
        "Without a mask, the brain is found for you."
    )
    return None if scan["mask_fit"] is None else ScanLimits.MASK_MISFIT.reason(scan["mask_fit"], text)


def _failures(findings: RegistrationFindings) -> Checks:
    limits = RegistrationLimits
    quality = findings["quality"]
    text = "One scan had to be stretched far more than any head differs from another."
    if stretched := limits.EXTREME_STRETCH.reason(quality["affine_scale_max"], text, quality["affine_scale_min"]):
        yield stretched
    elif findings["too_large"]:
        yield Reason("too_large", "The scans span far more than a head, so they were not reshaped.", "fail")
    yield limits.NO_OVERLAP.reason(quality["mask_overlap"], "The two brains do not lie on each other.")
    folded = quality["folded_voxels"]
    yield limits.FOLDS.reason(folded, f"The warp folds over itself in {folded} voxels.")


def _unmatched_ventricles(findings: RegistrationFindings) -> Reason | None:
    limits = RegistrationLimits
    error = abs(findings["quality"].get("ventricle_error", 0))
    fixed, moving = findings["fixed"]["ventricles_ml"] or 0, findings["moving"]["ventricles_ml"] or 0
    if not limits.WIDE_VENTRICLES.is_broken(max(fixed, moving)):
        return None
    return limits.UNMATCHED_VENTRICLES.reason(
        error,
        f"The ventricles measure {fixed:.0f} mL in the fixed and {moving:.0f} mL in the moving scan, and the warp "
        f"misses their size by {error:.0%}. Near them, positions and volumes are unreliable.",
    )


def _warnings(findings: RegistrationFindings) -> Checks:
    limits = RegistrationLimits
    quality = findings["quality"]
    least, greatest = quality["affine_scale_min"], quality["affine_scale_max"]
    text = "The two brains differ unusually in size; check the voxel sizes."
    yield limits.MUCH_SMALLER.reason(least, text) or limits.MUCH_LARGER.reason(greatest, text)
    if not limits.EXTREME_STRETCH.is_broken(greatest, relative_to=least):
        text = "One scan had to be stretched unusually along one direction."
        yield limits.UNUSUAL_STRETCH.reason(greatest / least, text)
    coverage = quality["coverage"]
    yield limits.LOW_COVERAGE.reason(coverage, f"The moving scan covers only {coverage:.0%} of the fixed brain.")
    if findings["reshaped"] and findings["settings"]["method"] == "refined":
        yield limits.MISMATCH.reason(
            quality["largest_mismatch_ml"],
            f"A patch of {quality['largest_mismatch_ml']:.0f} mL still does not match, and the warp around it is "
            "unreliable. If it is a tumour or a lesion, leave it out with a mask.",
        )
    if findings["reshaped"] and not findings["same_person"]:
        yield _unmatched_ventricles(findings)
    if not limits.NO_OVERLAP.is_broken(quality["mask_overlap"]):
        limit = limits.LOW_OVERLAP if findings["reshaped"] else limits.LOW_OVERLAP_IF_LINEAR
        yield limit.reason(quality["mask_overlap"], "The outlines of the two brains agree poorly.")
    limit = limits.LOW_CORRELATION if findings["reshaped"] else limits.LOW_CORRELATION_IF_LINEAR
    yield limit.reason(quality["correlation"], "The scans still look different after alignment.")
    text = f"{quality['extreme_volume_pct']:.0f}% of the brain had to grow or shrink more than fourfold."
    yield limits.EXTREME_VOLUME_CHANGE.reason(quality["extreme_volume_pct"], text)
    mean, p99 = quality["inverse_error_mm"], quality["inverse_error_p99_mm"]
    yield (
        limits.INVERSE_ERROR.reason(mean, f"Going there and back misses by {mean:.1f} mm on average.")
        or limits.LOCAL_INVERSE_ERROR.reason(p99, f"In places, going there and back misses by more than {p99:.1f} mm.")
    )
    text = "The warp had to be flattened to keep it from folding, so it aligns less closely than it could."
    yield limits.FLATTENED.reason(quality["repair_retries"], text)
