"""The one table of the limits on which the verdicts rest. docs/report.md is tested against it.

The evidence stands beside each. A limit without any was chosen by judgement, and has no measured error rate.
"""

from typing import Literal, NamedTuple

from cictm.pipeline.pair_type import MOST_DRIFT_MM
from cictm.qc.schema import Reason

BRAINLIKE = 0.3  # the least `template_match` of a brain: real ones of any contrast score 0.4 to 0.6


class Limit(NamedTuple):
    """A result gets the reason `code`, at this `level`, if its `metric` is on this `side` of the `value`."""

    code: str
    metric: str
    side: Literal["below", "above"]
    value: float
    level: Literal["check", "fail"] = "check"

    def is_broken(self, measured: float, relative_to: float = 1) -> bool:
        """Whether a measurement is beyond the limit. For a ratio, `relative_to` is the denominator."""
        bound = self.value * relative_to
        return measured < bound if self.side == "below" else measured > bound

    def reason(self, measured: float, text: str, relative_to: float = 1) -> Reason | None:
        """The objection, in the words of `text`, if the limit `is_broken`."""
        return Reason(self.code, text, self.level) if self.is_broken(measured, relative_to) else None


class ScanLimits:
    """For each scan of a registration or a change. In a report, the scan's role precedes the code."""

    NOT_A_BRAIN = Limit("not_a_brain", "template_match", "below", BRAINLIKE)
    MASK_MISFIT = Limit("mask_misfit", "mask_fit", "below", 0.93)  # below 1, the template's outline fits better
    EXCLUSION_OFF_BRAIN = Limit("exclusion_off_brain", "excluded_on_brain", "below", 0.5)
    STRAY_TISSUE = Limit("stray_tissue", "stray_pct", "above", 2)
    SMALL_BRAIN = Limit("brain_size", "brain_ml", "below", 800)
    LARGE_BRAIN = Limit("brain_size", "brain_ml", "above", 2200)
    UNFAMILIAR = Limit("unfamiliar", "anatomy_confidence", "below", 0.73)
    BLURRED = Limit("blurred", "sharpness", "below", 0.35)  # simulated PET 0.29; MRI 0.41 or more, in 6 mm slices too
    MUCH_EXCLUDED = Limit("much_excluded", "excluded_ml / brain_ml", "above", 0.25)


class RegistrationLimits:
    """For `register`. With those of the scans, they tell the good from the broken pairs of hard_cases.py.

    They were set on 66 good and 25 broken pairs; docs/performance.md counts their errors on others.
    """

    UNLIKE_ANY_BRAIN = Limit("not_a_brain", "correlation", "below", 0.75, "fail")  # if a scan is NOT_A_BRAIN
    EXTREME_STRETCH = Limit("extreme_stretch", "affine_scale_max / affine_scale_min", "above", 2, "fail")
    NO_OVERLAP = Limit("no_overlap", "mask_overlap", "below", 0.7, "fail")
    FOLDS = Limit("folds", "folded_voxels", "above", 0, "fail")  # a folded transform is no diffeomorphism
    MUCH_SMALLER = Limit("unusual_size", "affine_scale_min", "below", 0.7)
    MUCH_LARGER = Limit("unusual_size", "affine_scale_max", "above", 1 / MUCH_SMALLER.value)
    UNUSUAL_STRETCH = Limit("unusual_stretch", "affine_scale_max / affine_scale_min", "above", 1.35)
    NOT_RIGID = Limit("not_rigid", "drift_mm", "above", MOST_DRIFT_MM)
    LOW_COVERAGE = Limit("low_coverage", "coverage", "below", 0.9)
    WIDE_VENTRICLES = Limit("unmatched_ventricles", "ventricles_ml", "above", 55)
    # If they are wide. The temporal horns stay unmatched, which gives up to 0.18 where the rest is within 5 %.
    UNMATCHED_VENTRICLES = Limit("unmatched_ventricles", "|ventricle_error|", "above", 0.25)
    MISMATCH = Limit("mismatch", "largest_mismatch_ml", "above", 5)
    LOW_OVERLAP = Limit("low_overlap", "mask_overlap", "below", 0.92)
    LOW_OVERLAP_IF_LINEAR = Limit("low_overlap", "mask_overlap", "below", 0.85)
    LOW_CORRELATION = Limit("low_correlation", "correlation", "below", 0.75)
    LOW_CORRELATION_IF_LINEAR = Limit("low_correlation", "correlation", "below", 0.35)
    EXTREME_VOLUME_CHANGE = Limit("extreme_volume_change", "extreme_volume_pct", "above", 5.5)
    INVERSE_ERROR = Limit("inverse_error", "inverse_error_mm", "above", 0.25)
    LOCAL_INVERSE_ERROR = Limit("inverse_error", "inverse_error_p99_mm", "above", 1)
    FLATTENED = Limit("flattened", "repair_retries", "above", 1)


class InspectionLimits:
    """For `inspect`."""

    FOLDS = Limit("folds", "folded_voxels_in_brain", "above", 0, "fail")
    FOLDS_OUTSIDE = Limit("folds_outside_brain", "folded_voxels - folded_voxels_in_brain", "above", 0)
    LOW_CORRELATION = RegistrationLimits.LOW_CORRELATION_IF_LINEAR  # the transform may be linear
    PARTLY_TESTED = Limit("partly_tested", "coverage", "below", 0.99)


class ChangeLimits:
    """For `change`. They are stricter than a registration's, since the two scans show one brain."""

    NO_OVERLAP = Limit("no_overlap", "mask_agreement", "below", 0.3, "fail")
    FOLDS = RegistrationLimits.FOLDS
    UNLIKE_CONTRAST = Limit("contrasts_differ_somewhat", "|contrast|", "above", 0.15)
    UNLIKE_TONE = Limit("contrasts_differ_somewhat", "|tone|", "above", 0.015)
    ENHANCEMENT = Limit("enhancement", "enhanced_ml", "above", 1)
    UNLIKE_VOXELS = Limit("voxel_sizes_differ", "voxel_mm / voxel_mm", "above", 1.15)
    THICK_SLICES = Limit("thick_slices", "voxel_mm", "above", 2.5)
    UNLIKE_SHARPNESS = Limit("sharpness_differs", "blur_mm / voxel_mm", "above", 0.75)  # resampling once gives 0.4
    WEAK_PATTERN = Limit("weak_pattern", "pattern", "below", 0.5)  # two people reach 0.13, one person 0.97
    LOW_CORRELATION = Limit("low_correlation", "correlation", "below", 0.9)
    COPY = Limit("copy", "correlation", "above", 0.9999)
    MISMATCH = Limit("mismatch", "largest_mismatch_ml", "above", 1)
    LOW_COVERAGE = Limit("low_coverage", "coverage", "below", 0.95)
    LOW_OVERLAP = Limit("low_overlap", "mask_agreement", "below", 0.9)
    SKULL_MISMATCH = Limit("skull_mismatch", "skull_match", "below", 0.8)
    SKULL_SIZE = Limit("skull_size", "|skull_volume_change_pct|", "above", 1)
    BRAIN_SIZE = Limit("unusual_size", "|brain_volume_change_pct|", "above", 8)
    NOT_RIGID = Limit("unusual_size", "drift_mm", "above", MOST_DRIFT_MM)  # what scanners and masks cause
