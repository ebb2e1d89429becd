"""The result folder: which files belong to a registration, and where they may be written."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from cictm.errors import InputError
from cictm.io import output_dir
from cictm.io.atomic import REPORT, is_mid_swap

FORMAT = 1
AFFINE = "affine.tfm"
IMAGES = ("forward", "inverse", "warped", "log_jacobian", "displacement", "fixed_mask", "moving_mask")
EXTRA_IMAGES = ("rigid", "difference")  # of one person's two scans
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


def images_of(report: dict) -> list[str]:
    """The names of a result's images. A cohort's results lack those that were `omitted`."""
    names = [*IMAGES, *(name for name in EXTRA_IMAGES if name in report.get("extra_images", ()))]
    return [name for name in names if name not in report.get("omitted", ())]


def require_images(folder: Path, report: dict, names: Iterable[str]) -> None:
    """Refuse a result that was saved without any of these images."""
    if lacking := [name for name in names if name in report.get("omitted", ())]:
        raise InputError(
            f"The result in {str(folder)!r} was saved without {', '.join(lacking)}; "
            "run cictm cohort again, with more in --keep."
        )


def has_page(report: dict) -> bool:
    """Results from before `extra_images` have none, so a file of that name beside them is the user's."""
    return "extra_images" in report and "page" not in report.get("omitted", ())


def _names(suffix: str, report: dict) -> list[str]:
    pages = [PAGE] if has_page(report) else []
    return [REPORT, AFFINE, *pages, *(f"{image}{suffix}" for image in images_of(report))]


def is_complete(folder: Path, report: dict) -> bool:
    """Whether every file of the result is still there, and none is empty."""
    paths = [folder / name for name in _names(suffix_in(folder), report)]
    return all(path.is_file() and path.stat().st_size for path in paths)


def destination(folder: Path, inputs: Iterable[Path] = (), companions: Sequence[str] = ()) -> output_dir.Destination:
    """Where a registration is saved. Files named as its `companions` are replaced or removed along with it."""

    def files_of(report: dict) -> list[str]:
        own = _names(suffix_in(folder), report) if _is_registration(report) else []
        return [*own, *companions]

    return output_dir.Destination(folder, REPORT, "a CICTM result", files_of, list(inputs))


def check_destination(
    folder: Path, inputs: Iterable[Path], suffix: str = ".nii.gz", report: dict | None = None
) -> None:
    """Refuse a folder that cannot be written, or where a result would replace an input or somebody else's file.

    Without the result's `report`, only the files that every new result has are considered.
    """
    destination(folder, inputs).check(_names(suffix, report or {"extra_images": []}))
