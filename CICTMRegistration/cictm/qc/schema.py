"""The types of report.json, and the words in which people read its verdict and metrics. It loads no torch.

docs/report.md explains every key. The keys are a stored format, so some keep an older word: `places` are hot spots,
`reshaped` means deformably registered, and `pattern` is the squared LNCC of the two scans' fine detail.
"""

from collections.abc import Iterable
from typing import Literal, NamedTuple, TypedDict

Verdict = Literal["pass", "check", "fail"]

NOTICE = "For research use, not for diagnosis. Tested on adult brain MRI."
HEADLINES: dict[Verdict, str] = {
    "pass": "Alignment checks passed",
    "check": "Look at this result carefully before you use it",
    "fail": "Do not use this result",
}
HEADLINES_WHEN_APPLIED: dict[Verdict, str] = {
    "pass": "The registration passed its alignment checks.",
    "check": "The registration needs a careful look before you use this:",
    "fail": "Do not use this: the registration failed its checks.",
}
METRIC_NAMES = {
    "folded_voxels": "Folded voxels",
    "folded_voxels_in_brain": "Folded voxels in the brain",
    "folded_mm3": "Volume turned inside out (mm³)",
    "correlation_linear": "Correlation after the affine",
    "correlation": "Correlation",
    "largest_mismatch_ml": "Largest patch that still does not match (mL)",
    "mask_overlap": "Overlap of the brain masks (Dice)",
    "coverage": "Share of the fixed brain that the moving scan covers",
    "inverse_error_mm": "Error there and back, mean (mm)",
    "inverse_error_p99_mm": "Error there and back, 99th percentile (mm)",
    "displacement_mean_mm": "Displacement after the affine, mean (mm)",
    "displacement_max_mm": "Displacement after the affine, largest (mm)",
    "sd_log_jacobian": "Standard deviation of the log-Jacobian",
    "extreme_volume_pct": "Share of the brain that changes more than fourfold in volume (%)",
    "affine_scale_min": "Least stretch of the affine",
    "affine_scale_max": "Greatest stretch of the affine",
}
SUMMARY_METRICS = ("correlation", "mask_overlap", "largest_mismatch_ml", "folded_voxels", "inverse_error_mm")


class Reason(NamedTuple):
    """One objection to a result. Programs may rely on its `code`; its `text` is for people, and may be reworded."""

    code: str
    text: str
    level: Literal["check", "fail"] = "check"


class Judgement(TypedDict):
    """The verdict and its reasons, which every report has. Results from before 0.5.0 lack `reason_codes`."""

    verdict: Verdict
    reasons: list[str]
    reason_codes: list[str]


class Hotspot(TypedDict):
    """One of the worst spots of a deformation, at a point of the fixed scan (LPS mm)."""

    kind: Literal["fold", "mismatch", "larger", "smaller"]
    point_lps: list[float]
    value: float


class LesionReport(TypedDict):
    """An abnormal region that was found and left out. Its centre is a point of its own scan (LPS mm)."""

    ml: float
    place: str
    point_lps: list[float]


class ScanReport(TypedDict):
    """What preprocessing found in one scan and its masks."""

    mask: str
    brain_ml: float
    excluded_ml: float
    template_match: float
    stray_pct: float
    looks_like: str
    like_t1: float
    like_own_t1: float | None
    sharpness: float
    synthetic_t1: bool
    anatomy_confidence: float | None
    ventricles_ml: float | None
    lesions: list[LesionReport]
    mask_fit: float | None
    excluded_on_brain: float | None
    thresholded_masks: list[str]
    empty_masks: list[str]


class SettingsReport(TypedDict):
    """The options with which a result was made."""

    method: str
    smoothness: float
    weights: str
    device: str
    threads: int
    initial: bool
    pair: str
    lesions: str


class RunRecord(TypedDict):
    """How and where a registration or a change was computed, and the seconds of each stage."""

    settings: SettingsReport
    device: str
    device_note: str
    seconds: dict[str, float]


class DeformationMetrics(TypedDict):
    """The QC metrics that need only a deformation and the fixed brain."""

    folded_voxels: int
    folded_mm3: float
    sd_log_jacobian: float
    extreme_volume_pct: float
    displacement_mean_mm: float
    displacement_max_mm: float
    affine_scale_min: float
    affine_scale_max: float


class SimilarityMetrics(TypedDict):
    """How alike the fixed scan and the warped moving scan are."""

    correlation: float
    largest_mismatch_ml: float


class _VentricleMetrics(TypedDict, total=False):
    ventricle_error: float  # only if the anatomy network has seen both scans


class RegistrationMetrics(DeformationMetrics, SimilarityMetrics, _VentricleMetrics):
    """The `quality` of a registration."""

    repair_rounds: int
    repair_retries: int
    inverse_error_mm: float
    inverse_error_p99_mm: float
    coverage: float
    mask_overlap: float
    correlation_linear: float
    pattern: float
    own_pattern: float
    polarity: float
    drift_mm: float


class RawFieldMetrics(TypedDict):
    """The folded volume and the inverse-consistency error of a network's two fields, before merging and repair."""

    folded_pct: float
    inverse_error_mm: float


class RegistrationFindings(TypedDict):
    """The part of a registration's report from which its verdict follows."""

    pair: Literal["people", "sequences", "visits"]
    same_person: bool
    seems_one_person: bool
    contrasts_differ: bool
    mirrored: bool
    reshaped: bool
    too_large: bool
    affine_log_volume: float
    quality: RegistrationMetrics
    fixed: ScanReport
    moving: ScanReport
    settings: SettingsReport


class RegistrationRecord(RunRecord):
    """How a registration was made."""

    weights_sha256: str | None
    anatomy_sha256: str | None
    anatomy_features: bool
    smoothness_used: float | None
    methods: str


class _Omissions(TypedDict, total=False):
    omitted: list[str]  # the files that a cohort did not keep


class RegistrationReport(Judgement, RegistrationFindings, RegistrationRecord, _Omissions):
    """The report.json of `cictm.register`."""

    format: int
    notes: list[str]
    notice: str
    places: list[Hotspot]
    extra_images: list[str]
    network_raw: RawFieldMetrics | None
    versions: dict[str, str]


class InspectionMetrics(DeformationMetrics, total=False):
    """The `quality` of another program's transform. The similarity is there only if the moving scan was given."""

    correlation: float
    largest_mismatch_ml: float
    folded_voxels_in_brain: int


class InspectionFindings(Judgement):
    """What an inspection finds, as the panel shows it."""

    notice: str
    affine_log_volume: float
    quality: InspectionMetrics
    places: list[Hotspot]


class InspectionReport(InspectionFindings):
    """The report.json of `cictm.inspect`."""

    format: int
    kind: str
    tested_grid: dict[str, list[float]]
    versions: dict[str, str]


class VisitReport(ScanReport):
    """What preprocessing found in one visit's scan."""

    voxel_mm: list[float]


class _SkullMetrics(TypedDict, total=False):
    skull_match: float  # only if both scans have a skull


class HalfwayMetrics(SimilarityMetrics):
    """How well two visits agree in their halfway space, and how much of the brain was compared."""

    folded_voxels: int
    enhanced_ml: float
    mask_agreement: float
    coverage: float
    sd_log_jacobian: float


class ChangeMetrics(HalfwayMetrics, _SkullMetrics):
    """The `quality` of a change."""

    pattern: float
    drift_mm: float
    blur_mm: float
    contrast: float
    tone: float


class RegionChange(TypedDict):
    """One region's change in volume. It is None if most of the region could not be compared."""

    label: int
    name: str
    volume_ml: float
    change_pct: float | None
    rescan_error_pct: float | None


class ChangeFindings(RunRecord):
    """The part of a change's report that decides whether anything can be measured."""

    same_person: bool
    comparable: bool
    mirrored: bool
    contrasts_differ: bool
    reshaped: bool
    quality: ChangeMetrics
    before: VisitReport
    after: VisitReport


class VolumeChanges(TypedDict):
    """The percentage brain volume change (PBVC), and that of the skull and of each region. A `fail` has none."""

    brain_volume_change_pct: float | None
    rescan_error_pct: float
    rescan_basis: str
    brain_ml: float
    skull_volume_change_pct: float | None
    drift_pct: float
    regions_source: Literal["given", "model-labelled"] | None
    regions: list[RegionChange]


class ChangeReport(Judgement, VolumeChanges, ChangeFindings):
    """The report.json of `cictm.change`."""

    kind: str
    format: int
    notes: list[str]
    notice: str
    methods: str
    versions: dict[str, str]


def verdict_of(checks: Iterable[Reason | None]) -> Judgement:
    """The verdict that follows from some reasons, which keep their order. None stands for a check that was passed."""
    reasons = list(filter(None, checks))
    levels = {reason.level for reason in reasons}
    return {
        "verdict": "fail" if "fail" in levels else "check" if levels else "pass",
        "reasons": [reason.text for reason in reasons],
        "reason_codes": [reason.code for reason in reasons],
    }


def named_metrics(quality: DeformationMetrics) -> dict[str, float]:
    """Those of a report's `quality` that people are shown, under their `METRIC_NAMES` and in that order."""
    values: dict = dict(quality)
    return {name: values[key] for key, name in METRIC_NAMES.items() if key in values}
