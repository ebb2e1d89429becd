"""The result folder: which files belong to a result, and replacing them all or not at all.

New files are written to a hidden sub-folder. Once they are complete, the earlier result is moved
aside, report first, and the new one moved in, report last. So a folder that has a report holds one
whole result. Other files in the folder are never touched.
"""

import json
import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from cictm.errors import InputError
from cictm.files.whole import check_output, check_writable

FORMAT = 1
REPORT = "report.json"
AFFINE = "affine.tfm"
IMAGES = ("forward", "inverse", "warped", "log_jacobian", "displacement", "fixed_mask", "moving_mask")
EXTRA_IMAGES = ("rigid", "difference")  # of one person's two scans
PAGE = "report.html"
_PARTIAL_PREFIX = ".cictm-partial-"
_EARLIER = ".cictm-earlier"
_INCOMING = "incoming.txt"  # in that folder: which new files to take out again, should the swap not finish


def read_report(folder: Path) -> dict | None:
    """The report of the registration in a folder, or None if there is none. Other commands' reports have a `kind`."""
    try:
        report = json.loads((folder / REPORT).read_text(encoding="utf-8"))
    except (OSError, ValueError):
        return None
    ours = isinstance(report, dict) and report.keys() >= {"format", "verdict", "affine_log_volume"}
    return report if ours and "kind" not in report else None


def readable_report(folder: Path) -> dict:
    """The same, or an `InputError` if there is none that this version can read."""
    report = read_report(folder)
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
    return [REPORT, AFFINE, *[PAGE] * has_page(report), *(f"{image}{suffix}" for image in images_of(report))]


def is_whole(folder: Path, report: dict) -> bool:
    """Whether every file of the result is still there, and none is empty."""
    paths = [folder / name for name in _names(suffix_in(folder), report)]
    return all(path.is_file() and path.stat().st_size for path in paths)


def _result_in(folder: Path) -> list[str]:
    """The files of the result that a folder holds, report first."""
    report = read_report(folder)
    return [name for name in _names(suffix_in(folder), report) if (folder / name).exists()] if report else []


def check_destination(
    folder: Path, inputs: Iterable[Path], suffix: str = ".nii.gz", report: dict | None = None
) -> None:
    """Refuse a folder that cannot be written, or where a result would replace an input or somebody else's file.

    Without the result's `report`, only the files that every new result has are considered.
    """
    check_writable(folder, f"The output folder {str(folder)!r}")
    _restore_earlier(folder)
    earlier = _result_in(folder)
    possible = _names(suffix, report or {"extra_images": []})
    others = [folder / name for name in possible if name not in earlier and (folder / name).exists()]
    for source in filter(Path.exists, inputs):
        if any(source.samefile(path) for path in (*others, *(folder / name for name in earlier))):
            raise InputError(f"The result would overwrite the input {str(source)!r}; choose another output folder.")
    if others:
        raise InputError(
            f"The result would overwrite {str(others[0])!r}, which is not part of a CICTM result; "
            "choose another output folder."
        )


def check_destination_of(kind: str, words: str, folder: Path, names: Sequence[str], inputs: Sequence[Path]) -> None:
    """The same for the files of another command, whose report has this `kind`. `words` name it, as "an inspection"."""
    for name in names:
        check_output(folder / name, inputs)
    taken = [name for name in names if os.path.lexists(folder / name)]
    if taken and _kind_in(folder) != kind:
        owner = "part of a registration's result" if read_report(folder) else f"not part of {words}"
        raise InputError(f"This would overwrite {str(folder / taken[-1])!r}, which is {owner}; choose another folder.")


def _kind_in(folder: Path) -> str | None:
    try:
        return json.loads((folder / REPORT).read_bytes())["kind"]
    except (OSError, ValueError, KeyError, TypeError):
        return None


@contextmanager
def replacing(folder: Path) -> Iterator[Path]:
    """A folder to write a whole result into. It replaces the one in `folder` only if the block ends well."""
    folder.mkdir(parents=True, exist_ok=True)
    tidy(folder)
    # Not mkdtemp: on Windows, files keep its folder's owner-only access when they are moved out.
    partial, earlier = folder / f"{_PARTIAL_PREFIX}{os.urandom(4).hex()}", folder / _EARLIER
    try:
        partial.mkdir()
        yield partial
        earlier.mkdir()
        for name in _result_in(folder):
            (folder / name).replace(earlier / name)
        (earlier / _INCOMING).write_text(" ".join(_result_in(partial)), encoding="ascii")
        _move_all(partial, folder)
    finally:
        _restore_earlier(folder)
        shutil.rmtree(partial, ignore_errors=True)


def tidy(folder: Path) -> None:
    """Undo what a writer that was killed left in a folder."""
    _restore_earlier(folder)
    for abandoned in folder.glob(f"{_PARTIAL_PREFIX}*"):
        shutil.rmtree(abandoned, ignore_errors=True)


def _restore_earlier(folder: Path) -> None:
    """If a replacement stopped midway, put the earlier result back; if it finished, drop that."""
    earlier = folder / _EARLIER
    if not earlier.is_dir():
        return
    if not (folder / REPORT).exists():
        if (earlier / _INCOMING).exists():
            for name in (earlier / _INCOMING).read_text(encoding="ascii").split():
                (folder / name).unlink(missing_ok=True)
            (earlier / _INCOMING).unlink()
        _move_all(earlier, folder)
    shutil.rmtree(earlier)


def _move_all(source: Path, target: Path) -> None:
    """Report last."""
    for path in sorted(source.iterdir(), key=lambda path: path.name == REPORT):
        path.replace(target / path.name)
