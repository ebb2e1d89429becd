"""What the user should know about a result although it is no fault: what was assumed, and how to overrule it."""

from collections.abc import Iterator

from cictm.options import DEFORMABLE
from cictm.qc.limits import ChangeLimits
from cictm.qc.schema import RegistrationFindings
from cictm.qc.verdict import ScansByRole


def registration_notes(findings: RegistrationFindings, *, has_average: bool) -> Iterator[str]:
    """The notes on a registration. With an average of brains, such as a template, the type of the pair is no guess."""
    scans = {"fixed": findings["fixed"], "moving": findings["moving"]}
    is_guess = findings["settings"]["pair"] == "auto"
    if findings["same_person"]:
        yield from _notes_on_one_person(findings, "appear to be" if is_guess else "were given as")
    elif findings["seems_one_person"]:
        yield "The scans were given as two people's, but appear to be of one person."
    elif is_guess and findings["reshaped"] and not has_average:
        yield 'The scans appear to be of two people. For one patient, set the pair to "sequences" or "visits".'
    for role, scan in scans.items():
        if scan["synthetic_t1"] and findings["reshaped"]:
            yield (
                f"The {role} scan is not a plain T1, so it was compared through a T1 that was synthesised from it. "
                "That is less exact than a real one."
            )
    yield from notes_on_masks(scans)


def notes_on_masks(scans: ScansByRole) -> Iterator[str]:
    """What was assumed about the masks that the user gave."""
    for role, scan in scans.items():
        for name in scan["thresholded_masks"]:
            yield (
                f"The {role} {name} holds probabilities, so it was taken where it is above half of its highest value. "
                "For another outline, give a mask of 0 and 1."
            )
        for name in scan["empty_masks"]:
            yield f"The {role} {name} is empty, so nothing was left out."


def _notes_on_one_person(findings: RegistrationFindings, how_known: str) -> Iterator[str]:
    if findings["reshaped"]:
        yield (
            f"The scans {how_known} of one person. Reshaping can hide a real change, so do not measure on the warped "
            "scan"
            + ("." if findings["contrasts_differ"] else ": look at the rigid alignment and its difference image first.")
        )
    elif findings["settings"]["method"] in DEFORMABLE:
        yield (
            f"The scans {how_known} of one person, in two sequences, so they were aligned without reshaping. "
            'For a stiff warp, as against the distortion of EPI, set the pair to "visits"; for a full one, to "people".'
        )
    else:
        yield f"The scans {how_known} of one person."
    if findings["pair"] == "visits" and ChangeLimits.NOT_RIGID.is_broken(distance := findings["quality"]["drift_mm"]):
        yield (
            f"The two brains differ in size or proportions, by {distance:.1f} mm on average. Unless the brain has "
            "changed that much, check the voxel sizes: a difference image shows this as change."
        )
