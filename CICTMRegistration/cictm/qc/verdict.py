"""From a report's findings to the reasons for its verdict: causes first, then what followed from them."""

from collections.abc import Iterator, Mapping
from typing import Any

from cictm.pipeline.pair_type import MOST_DRIFT_MM
from cictm.qc import schema
from cictm.qc.schema import Reason

Findings = Mapping[str, Any]

NOTICE = schema.NOTICE
BRAINLIKE = 0.3  # template match: real brains of any contrast score 0.4 to 0.6
MIRRORED = Reason(
    "mirrored",
    "The scans appear to be of one person, with left and right swapped in one of them. Check how each was exported.",
    "fail",
)
_ROLES = ("fixed", "moving")
_LEAST_OUTLINE_FIT = 0.93  # below 1, the template's outline fits the scan better than the given mask does
_LEAST_EXCLUDED_ON_BRAIN = 0.5


def judge(findings: Findings) -> list[Reason]:
    """The objections to a registration. `findings` are the parts of the report that describe the pair."""
    failures = list(_failures(findings))
    if unusable := [reason for role in _ROLES if (reason := why_unusable(role, findings))]:
        unlike_a_brain = min(findings[role]["template_match"] for role in _ROLES) < BRAINLIKE
        hopeless = failures or (unlike_a_brain and findings["quality"]["correlation"] < 0.75)
        return [reason._replace(level="fail" if hopeless else "check") for reason in unusable]
    causes = [MIRRORED] if findings["mirrored"] else []
    causes += [doubt for role in _ROLES for doubt in doubts_about_scan(role, findings)]
    limits = [limit for role in _ROLES for limit in limits_of_scan(role, findings)]
    return [*causes, *failures, *limits, *_doubts(findings)]


def notes(findings: Findings) -> Iterator[str]:
    """What the user should know, although it is no fault."""
    if findings["same_person"]:
        yield from _notes_on_one_person(findings)
    for role in _ROLES:
        yield from notes_on_masks(role, findings)


def notes_on_masks(role: str, findings: Findings) -> Iterator[str]:
    """What was assumed about the masks that came with the scan in one `role`."""
    for name in findings[role]["thresholded_masks"]:
        yield (
            f"The {role} {name} holds probabilities, so it was taken where it is above half of its highest value. "
            "For another outline, give a mask of 0 and 1."
        )
    for name in findings[role]["empty_masks"]:
        yield f"The {role} {name} is empty, so nothing was left out."


def _notes_on_one_person(findings: Findings) -> Iterator[str]:
    if findings["reshaped"]:
        yield (
            "The scans appear to be of one person. Reshaping can hide a real change, so do not measure on the warped "
            "scan: look at the rigid alignment and its difference image first."
        )
    elif findings["contrasts_differ"] and findings["settings"]["method"] in ("refined", "network"):
        yield "The scans appear to be of one person, in different contrasts, so they were aligned without reshaping."
    else:
        yield "The scans appear to be of one person."
    if (drift := findings["quality"]["drift_mm"]) > MOST_DRIFT_MM:
        yield (
            f"The two brains differ in size or proportions, by {drift:.1f} mm on average. Unless the brain has changed "
            "that much, check the voxel sizes: a difference image shows this as change."
        )


def judge_folds(figures: dict[str, float], *, mirrors: bool) -> Iterator[Reason]:
    """The objections to a mapping that another program made. Its alignment is not vouched for: it never passes."""
    in_brain = figures["folded_voxels_in_brain"]
    outside = figures["folded_voxels"] - in_brain
    if mirrors:
        yield Reason("mirrored", "The transform mirrors the scan: it swaps left and right.", "fail")
    if in_brain:
        yield Reason("folds", f"The warp folds over itself in {in_brain:.0f} voxels of the brain.", "fail")
    if outside:
        yield Reason("folds_outside_brain", f"The warp folds over itself in {outside:.0f} voxels outside the brain.")
    if figures.get("correlation", 1) < 0.35:
        yield Reason(
            "low_correlation",
            "The scans do not match under this transform. Unless their contrasts differ, "
            "it may be the inverse, or lack a part such as its affine.",
        )
    else:
        yield Reason("alignment_not_judged", "Whether the scans are aligned was not judged.")


def why_unusable(role: str, findings: Findings) -> Reason | None:
    """Why the scan in one `role` is no MRI scan of a brain, after which any other objection would only be a symptom."""
    scan = findings[role]
    if scan["looks_like"] == "labels":
        return Reason(
            f"{role}_is_labels", f"The {role} scan looks like a label map or a drawing, not like an MRI scan."
        )
    if scan["looks_like"] == "ct":
        return Reason(f"{role}_is_ct", f"The {role} scan looks like CT, on which CICTM was never tested.")
    if scan["template_match"] < BRAINLIKE:
        not_a_brain = Reason(f"{role}_not_a_brain", f"The {role} scan was not recognised as a brain.")
        return _misfit_of_mask(role, findings) or not_a_brain
    return None


def _misfit_of_mask(role: str, findings: Findings) -> Reason | None:
    fit = findings[role]["mask_fit"]
    if fit is None or fit >= _LEAST_OUTLINE_FIT:
        return None
    return Reason(
        f"{role}_mask_misfit",
        f"The {role} mask does not follow the outline of the brain in the {role} scan. Was it made on another scan? "
        "Without a mask, the brain is found for you.",
    )


def doubts_about_scan(role: str, findings: Findings) -> Iterator[Reason]:
    """What may be wrong with the scan in one `role` or with its masks, whatever it was compared with."""
    scan = findings[role]
    if misfit := _misfit_of_mask(role, findings):
        yield misfit
    if scan["excluded_on_brain"] is not None and scan["excluded_on_brain"] < _LEAST_EXCLUDED_ON_BRAIN:
        yield Reason(
            f"{role}_exclusion_off_brain",
            f"{1 - scan['excluded_on_brain']:.0%} of the {role} exclusion mask lies outside the brain. "
            "Was it drawn on another scan?",
        )
    if scan["mask"] == "template":
        yield Reason(
            f"{role}_mask_estimated", f"The brain's outline in the {role} scan is only an estimate; look at its mask."
        )
    if scan["stray_pct"] > 2:
        yield Reason(
            f"{role}_stray_tissue",
            f"Part of what was taken for the {role} brain lies far from the rest; look for wrap-around or skull.",
        )
    if not 800 <= scan["brain_ml"] <= 2200:
        yield Reason(
            f"{role}_brain_size",
            f"The brain in the {role} scan measures {scan['brain_ml']:.0f} mL, which is unusual for a whole adult "
            "brain; check its outline and its voxel size.",
        )


def limits_of_scan(role: str, findings: Findings) -> Iterator[Reason]:
    """Why the scan in one `role` aligns less exactly than others, although nothing is wrong with it."""
    scan = findings[role]
    if scan["looks_like"] != "t1" and not findings["same_person"]:
        yield Reason(
            f"{role}_not_t1",
            f"The {role} scan does not look T1-weighted. Between two people, other contrasts align less exactly.",
        )
    if scan["excluded_ml"] > 0.25 * scan["brain_ml"]:
        share = scan["excluded_ml"] / scan["brain_ml"]
        yield Reason(f"{role}_much_excluded", f"{share:.0%} of the {role} brain was left out of the matching.")


def _failures(findings: Findings) -> Iterator[Reason]:
    figures = findings["quality"]
    if figures["affine_scale_max"] > 2 * figures["affine_scale_min"]:
        yield Reason(
            "extreme_stretch", "One scan had to be stretched far more than any head differs from another.", "fail"
        )
    elif findings["too_large"]:
        yield Reason("too_large", "The scans span far more than a head, so they were not reshaped.", "fail")
    if figures["mask_overlap"] < 0.7:
        yield Reason("no_overlap", "The two brains do not lie on each other.", "fail")
    if figures["folded_voxels"]:
        yield Reason("folds", f"The warp folds over itself in {figures['folded_voxels']:.0f} voxels.", "fail")


def _doubts(findings: Findings) -> Iterator[Reason]:
    figures = findings["quality"]
    reshaped = findings["reshaped"]
    if figures["affine_scale_min"] < 0.7 or figures["affine_scale_max"] > 1 / 0.7:
        yield Reason("unusual_size", "The two brains differ unusually in size; check the voxel sizes.")
    if 2 >= figures["affine_scale_max"] / figures["affine_scale_min"] > 1.35:
        yield Reason("unusual_stretch", "One scan had to be stretched unusually along one direction.")
    if figures["coverage"] < 0.9:
        yield Reason("low_coverage", f"The moving scan covers only {figures['coverage']:.0%} of the fixed brain.")
    if reshaped and findings["settings"]["method"] == "refined" and figures["largest_mismatch_ml"] > 5:
        yield Reason(
            "mismatch",
            f"A patch of {figures['largest_mismatch_ml']:.0f} mL still does not match, and the warp around it is "
            "unreliable. If it is a tumour or a lesion, leave it out with a mask.",
        )
    if 0.7 <= figures["mask_overlap"] < (0.92 if reshaped else 0.85):
        yield Reason("low_overlap", "The outlines of the two brains agree poorly.")
    if figures["correlation"] < (0.75 if reshaped else 0.35):
        yield Reason("low_correlation", "The scans still look different after alignment.")
    if figures["extreme_volume_pct"] > 5.5:
        share = figures["extreme_volume_pct"]
        yield Reason("extreme_volume_change", f"{share:.0f}% of the brain had to grow or shrink more than fourfold.")
    if figures["inverse_error_mm"] > 0.25:
        miss = figures["inverse_error_mm"]
        yield Reason("inverse_error", f"Going there and back misses by {miss:.1f} mm on average.")
    elif figures["inverse_error_p99_mm"] > 1:
        miss = figures["inverse_error_p99_mm"]
        yield Reason("inverse_error", f"In places, going there and back misses by more than {miss:.1f} mm.")
    if figures["repair_retries"] > 1:
        yield Reason(
            "flattened",
            "The warp had to be flattened to keep it from folding, so it aligns less closely than it could.",
        )
