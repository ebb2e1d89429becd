"""A report in words: the verdict, the folds, the hot spots, and the rows of its table."""

from collections.abc import Mapping
from typing import Any

from slicer.i18n import tr as _

from cictm.qc import schema
from cictm.workflows.longitudinal.report_rows import table_rows

_SIGNS: dict[schema.Verdict, str] = {"pass": "✓", "check": "⚠", "fail": "✕"}


def signedHeadline(verdict: schema.Verdict) -> str:
    """A verdict in words, after a sign that does not depend on colour."""
    return f"{_SIGNS[verdict]} {_headline(verdict)}"


def _headline(verdict: schema.Verdict) -> str:
    sentence = f"{schema.HEADLINES[verdict]}."
    return sentence + " " + _("Look at the result yourself too.") if verdict == "pass" else sentence


def folds(metrics: schema.DeformationMetrics) -> str:
    """The count and volume of folded voxels, or what their absence does not mean."""
    if not metrics["folded_voxels"]:
        return _("No folds. That alone does not show that the scans are aligned.")
    return _(
        "Folds: {count} voxels, with {volume} mm³ turned inside out. There the warp is impossible for real anatomy."
    ).format(count=f"{metrics['folded_voxels']:,}", volume=f"{metrics['folded_mm3']:,.1f}")


def howMade(report: Mapping[str, Any]) -> list[str]:
    """For any kind of report: a sentence for each choice that was not the default, since those are easily forgotten."""
    settings = report.get("settings", {})
    sentences = []
    if settings.get("method", "refined") != "refined":
        sentences.append(_("Method: {method}.").format(method=settings["method"]))
    elif settings.get("smoothness", 1) != 1:
        sentences.append(_("Smoothness: {value}.").format(value=f"{settings['smoothness']:g}"))
    if settings.get("weights", "bundled") != "bundled":
        sentences.append(_("Not with the bundled weights."))
    if settings.get("lesions") == "none" and report.get("pair") == "people":
        sentences.append(_("Without looking for lesions."))
    if settings.get("initial"):
        sentences.append(_("With your starting transform."))
    for role, visit, ownMask, leftOut in (
        ("moving", "after", _("With your moving brain mask."), _("{volume} mL left out of the moving brain.")),
        ("fixed", "before", _("With your fixed brain mask."), _("{volume} mL left out of the fixed brain.")),
    ):
        scan = report.get(role) or report.get(visit, {})
        if scan.get("mask") == "given":
            sentences.append(ownMask)
        if scan.get("excluded_ml"):
            sentences.append(leftOut.format(volume=f"{scan['excluded_ml']:g}"))
    return sentences


def hotspotRow(hotspot: schema.Hotspot) -> tuple[str, str]:
    """What is at a hot spot, and how much of it."""
    value = hotspot["value"]
    if hotspot["kind"] == "fold":
        return _("Fold"), _("{count} voxels").format(count=f"{value:,}")
    if hotspot["kind"] == "mismatch":
        return _("Mismatch"), _("{share} % of the intensity range").format(share=f"{value:.0f}")
    what = _("Moving is larger") if hotspot["kind"] == "larger" else _("Moving is smaller")
    return what, _("{ratio} times the volume").format(ratio=f"{value:.2g}")


def registrationRows(report: schema.RegistrationReport) -> list[tuple[str, str]]:
    """The verdict and the QC metrics, each as a name and a value."""
    return [
        *_verdictRows(report, [*report.get("notes", ()), *howMade(report)]),
        *((name, str(round(value, 3))) for name, value in schema.named_metrics(report["quality"]).items()),
        (_("Log volume ratio of the affine"), f"{report['affine_log_volume']:.3f}"),
        (_("Use"), schema.NOTICE),
    ]


def changeTitles() -> tuple[str, str, str]:
    """The column titles of a change's table."""
    return _("Region"), _("Change in volume"), _("Rescan error")


def changeRows(report: schema.ChangeReport) -> list[tuple[str, str, str]]:
    """Each region's change, and then the verdict."""
    remarks = _verdictRows(report, [*report["notes"], report["rescan_basis"], schema.NOTICE])
    return [*table_rows(report), *((name, text, "") for name, text in remarks)]


def _verdictRows(report: schema.Judgement, notes: list[str]) -> list[tuple[str, str]]:
    return [
        (_("Verdict"), _headline(report["verdict"])),
        *((_("Reason"), reason) for reason in report["reasons"]),
        *((_("Note"), note) for note in notes),
    ]
