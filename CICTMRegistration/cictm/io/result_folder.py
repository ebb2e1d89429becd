"""The result folder: which files belong to a registration, and where they may be written."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from cictm.errors import InputError
from cictm.io import output_dir
from cictm.io.atomic import REPORT, is_mid_swap

FORMAT = 1
AFFINE = "affine.tfm"
FIELDS = ("forward", "inverse")
IMAGES = (*FIELDS, "warped", "log_jacobian", "displacement", "fixed_mask", "moving_mask")
INTRA_SUBJECT_IMAGES = ("rigid", "difference")  # of one person's two scans
EXCLUSION_MASKS = ("fixed_excluded", "moving_excluded")
EXTRA_IMAGES = (*INTRA_SUBJECT_IMAGES, *EXCLUSION_MASKS)  # that not every result has
PAGE = "report.html"


def read_report(folder: Path) -> dict | None:
    """The report of the registration in a folder, or None if there is none. Other commands' reports have a `kind`."""
    report = output_dir.read_json(folder / REPORT)
    return report if _is_registration(report) else None


def _is_registration(report: dict) -> bool:
    return report.keys() >= {"format", "verdict", "affine_log_volume"} and "kind" not in report


def readable_report(folder: Path) -> dict:
    """The report of the registration in a folder, or an `InputError` if there is none that this version can read."""
    report = read_report(folder)
    if report is None and is_mid_swap(folder, REPORT):
        raise InputError(
            f"A run is replacing the result in {str(folder)!r}, or was killed while it did; wait for it, or repeat it."
        )
    if report is None:
        raise InputError(f"The folder {str(folder)!r} holds no result of cictm register.")
    if report["format"] != FORMAT:
        raise InputError(f"The result in {str(folder)!r} has format {report['format']!r}, which needs a newer CICTM.")
    return report


def suffix_in(folder: Path) -> str:
    """How the names of the images end in the result that a folder holds."""
    return ".nii" if (folder / "forward.nii").exists() and not (folder / "forward.nii.gz").exists() else ".nii.gz"


def _outputs_of(report: Mapping[str, Any]) -> list[str]:
    """The names of a result's images, and "page" if it has one. A cohort's results lack those that were `omitted`."""
    names = list(IMAGES)
    if "extra_images" in report:  # older results have no page either, so a report.html beside them is the user's
        names += [*(name for name in EXTRA_IMAGES if name in report["extra_images"]), "page"]
    return [name for name in names if name not in report.get("omitted", ())]


def images_of(report: Mapping[str, Any]) -> list[str]:
    """The names of the images that a result has."""
    return [name for name in _outputs_of(report) if name != "page"]


def require_images(folder: Path, report: Mapping[str, Any], names: Iterable[str]) -> None:
    """Refuse a result that was saved without any of these images."""
    if lacking := [name for name in names if name in report.get("omitted", ())]:
        raise InputError(
            f"The result in {str(folder)!r} was saved without {', '.join(lacking)}; "
            "run cictm cohort again, with more in --keep."
        )


def has_page(report: Mapping[str, Any]) -> bool:
    """Whether a result has a report.html."""
    return "page" in _outputs_of(report)


def file_names(report: Mapping[str, Any], suffix: str) -> list[str]:
    """The names of all of a result's files, if those of its images end in `suffix`."""
    return [REPORT, AFFINE, *(PAGE if name == "page" else name + suffix for name in _outputs_of(report))]


def is_complete(folder: Path, report: Mapping[str, Any]) -> bool:
    """Whether every file of the result is still there, and none is empty."""
    paths = [folder / name for name in file_names(report, suffix_in(folder))]
    return all(path.is_file() and path.stat().st_size for path in paths)


def destination(folder: Path, inputs: Iterable[Path] = (), companions: Sequence[str] = ()) -> output_dir.Destination:
    """Where a registration is saved. Files named as its `companions` are replaced or removed along with it."""

    def files_of(report: dict) -> list[str]:
        own = file_names(report, suffix_in(folder)) if _is_registration(report) else []
        return [*own, *companions]

    return output_dir.Destination(folder, REPORT, "a CICTM result", files_of, list(inputs))


def check_destination(folder: Path, inputs: Iterable[Path], report: Mapping[str, Any] | None = None) -> None:
    """Refuse a folder that cannot be written, or where a result would replace an input or somebody else's file.

    Without the result's `report`, only the files that every new result has are considered.
    """
    destination(folder, inputs).check(file_names(report or {"extra_images": []}, ".nii.gz"))
