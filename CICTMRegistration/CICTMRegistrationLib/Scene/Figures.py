"""A report in words: the verdict, the folds, the worst places, and the table of figures."""

from collections.abc import Sequence
from typing import Any

from slicer.i18n import tr as _

from CICTMRegistrationLib.Scene.Images import addNode


def notice() -> str:
    """What the product is for."""
    return _("For research use, not for diagnosis. Tested on adult brain MRI.")


def verdict(report: dict[str, Any]) -> str:
    """One sentence."""
    return {
        "pass": _("Alignment checks passed. Look at the result yourself too."),
        "check": _("Look at this result carefully before you use it."),
        "fail": _("Do not use this result."),
    }[report["verdict"]]


def signedVerdict(report: dict[str, Any]) -> str:
    """The same after a sign, which does not depend on colour."""
    return {"pass": "✓ ", "check": "⚠ ", "fail": "✕ "}[report["verdict"]] + verdict(report)


def folds(report: dict[str, Any]) -> str:
    """Their count and volume, or what their absence does not mean."""
    figures = report["quality"]
    if not figures["folded_voxels"]:
        return _("No folds. That alone does not show that the scans are aligned.")
    return _(
        "Folds: {count} voxels, with {volume} mm³ turned inside out. There the warp is impossible for real anatomy."
    ).format(count=f"{figures['folded_voxels']:,}", volume=f"{figures['folded_mm3']:,.1f}")


def howMade(report: dict[str, Any]) -> list[str]:
    """A sentence for each choice that was not the default, since those are easily forgotten."""
    settings, sentences = report.get("settings", {}), []
    if settings.get("method", "refined") != "refined":
        sentences.append(_("Method: {method}.").format(method=settings["method"]))
    elif settings.get("smoothness", 1) != 1:
        sentences.append(_("Smoothness: {value}.").format(value=f"{settings['smoothness']:g}"))
    if settings.get("weights", "bundled") != "bundled":
        sentences.append(_("Not with the bundled weights."))
    if settings.get("initial"):
        sentences.append(_("With your starting transform."))
    for role, visit, own, leftOut in (
        ("moving", "after", _("With your moving brain mask."), _("{volume} mL left out of the moving brain.")),
        ("fixed", "before", _("With your fixed brain mask."), _("{volume} mL left out of the fixed brain.")),
    ):
        scan = report.get(role) or report.get(visit, {})
        sentences += [own] * (scan.get("mask") == "given")
        sentences += [leftOut.format(volume=f"{scan['excluded_ml']:g}")] if scan.get("excluded_ml") else []
    return sentences


def place(found: dict[str, Any]) -> tuple[str, str]:
    """What is at one of the report's `places`, and how much."""
    kind, value = found["kind"], found["value"]
    if kind == "fold":
        return _("Fold"), _("{count} voxels").format(count=f"{value:,}")
    if kind == "mismatch":
        return _("Mismatch"), _("{share} % of the intensity range").format(share=f"{value:.0f}")
    what = _("Moving is larger") if kind == "larger" else _("Moving is smaller")
    return what, _("{ratio} times the volume").format(ratio=f"{value:.2g}")


def addTable(report: dict[str, Any]) -> Any:
    """A locked table node with the verdict and the quality figures."""
    names = {
        "folded_voxels": _("Folded voxels"),
        "folded_voxels_in_brain": _("Folded voxels in the brain"),
        "folded_mm3": _("Volume turned inside out (mm³)"),
        "correlation_linear": _("Correlation after the affine"),
        "correlation": _("Correlation"),
        "largest_mismatch_ml": _("Largest patch that still does not match (mL)"),
        "extreme_volume_pct": _("Share of the brain that changes more than fourfold in volume (%)"),
        "mask_overlap": _("Overlap of the brain masks (Dice)"),
        "coverage": _("Share of the fixed brain that the moving scan covers"),
        "inverse_error_mm": _("Error there and back, mean (mm)"),
        "inverse_error_p99_mm": _("Error there and back, 99th percentile (mm)"),
        "displacement_mean_mm": _("Displacement after the affine, mean (mm)"),
        "displacement_max_mm": _("Displacement after the affine, largest (mm)"),
        "sd_log_jacobian": _("Standard deviation of the log-Jacobian"),
        "affine_scale_min": _("Least stretch of the affine"),
        "affine_scale_max": _("Greatest stretch of the affine"),
    }
    figures = report["quality"]
    rows = [
        (_("Verdict"), verdict(report)),
        *((_("Reason"), reason) for reason in report["reasons"]),
        *((_("Note"), note) for note in (*report.get("notes", ()), *howMade(report))),
        *((name, str(round(figures[key], 3))) for key, name in names.items() if key in figures),
        (_("Log volume ratio of the affine"), f"{report['affine_log_volume']:.3f}"),
        (_("Use"), notice()),
    ]
    return addRows(_("CICTM quality"), (_("Figure"), _("Value")), rows)


def addRows(name: str, titles: Sequence[str], rows: Sequence[Sequence[str]]) -> Any:
    """A locked table node of text."""
    table = addNode("vtkMRMLTableNode", name)
    for title, cells in zip(titles, zip(*rows, strict=True), strict=True):
        column = table.AddColumn()
        column.SetName(title)
        column.SetNumberOfValues(len(cells))
        for row, cell in enumerate(cells):
            column.SetValue(row, cell)
    table.SetUseColumnTitleAsColumnHeader(True)
    table.SetLocked(True)
    return table
