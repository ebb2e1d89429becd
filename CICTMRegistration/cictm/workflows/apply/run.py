"""`cictm.apply`: telling what the input is, carrying it across, and writing it."""

import os
import warnings
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import cached_property
from numbers import Real
from pathlib import Path
from typing import BinaryIO, TypeAlias

import numpy as np
import SimpleITK as sitk

from cictm.errors import InputError
from cictm.geometry.grid import Grid
from cictm.io import itk, markups, point_frames, points, result_folder, segmentations
from cictm.io.atomic import atomic_write, check_output
from cictm.io.image_writing import IMAGE_SUFFIXES, write_image
from cictm.io.images import Source, path_of, read_voxels
from cictm.io.in_memory import is_image
from cictm.io.paths import as_path
from cictm.runtime import threads as thread_owner
from cictm.workflows.apply import direction
from cictm.workflows.apply.directed_result import DirectedResult, within
from cictm.workflows.apply.resampling import resample_image
from cictm.workflows.result import Registration

Carriable: TypeAlias = Source | np.ndarray | Sequence[float] | Sequence[Sequence[float]]

# What an input's name ends in, which its output's must end in too. Any other input is an image.
_POINT_SUFFIXES = (points.TABLE_SUFFIXES, (".json",), (".fcsv",))


@dataclass(frozen=True)
class Applied:
    """An `image` or `points`, now on the `onto` scan: fixed or moving.

    `points` are [n, 3] in mm: LPS, whatever a file's frame, or the `frame` of an array that was given.
    `verdict` and `reasons` are the registration's. `notices` say what the user should know about this input.
    """

    onto: str
    verdict: str
    reasons: list[str]
    notices: list[str]
    points: np.ndarray | None = None
    _voxels: tuple[np.ndarray, Grid] | None = field(default=None, repr=False)

    @cached_property
    def image(self) -> sitk.Image | None:
        """On that scan's grid: float32, or labels in their own type, with a component for each layer of segments."""
        return None if self._voxels is None else itk.to_image(*self._voxels)


def apply(
    registration: Registration | str | os.PathLike[str],
    input: Carriable,
    output: str | os.PathLike[str] | None = None,
    *,
    labels: bool | None = None,
    inverse: bool = False,
    frame: str | None = None,
    fill: float | None = None,
    threads: int | None = None,
) -> Applied:
    """Carry a scan, a label map or points from the moving scan of a result to the fixed one.

    Args:
        registration: A result, or its folder.
        input: An image (a path, or one in memory) on any grid in the moving scan's world, a file of points, or
            [n, 3] points in mm.
        output: A file to write as well, of the same kind as the input.
        labels: Whether an image is a label map, whose values are never blended. By default its voxels decide.
        inverse: Carry from the fixed scan to the moving one instead.
        frame: "lps" or "ras", for points. A table that does not name its frame needs it; an array is LPS without it.
        fill: The value of an image's voxels that have no data, being NaN in the input or beyond it. By default NaN,
            or 0 for a label map or an image on a background of about 0, if it has no NaN.
        threads: CPU threads; by default as many as torch uses.

    Raises:
        InputError: With one line that says what is refused, and why. A verdict of `fail` only gives a warning, as
            does an input that seems to belong to the other scan.
    """
    with thread_owner.limited_to(threads):
        way = DirectedResult(registration, inverse=inverse)
        path = path_of(input)
        point_suffixes = _point_suffixes(input, path)
        _check_options(frame, fill, are_points=bool(point_suffixes))
        target = None if output is None else as_path(output)
        if target:
            _check_target(target, point_suffixes or IMAGE_SUFFIXES, [*way.result.files, *filter(None, [path])])
        report = way.result.report
        about = way.target, report["verdict"], list(map(str, report["reasons"]))
        if point_suffixes:
            frame = frame and frame.upper()
            moved, notices = _carry_points(_read_points(input, path, target, frame), way, target)
            if frame and path is None:
                moved *= point_frames.SIGNS[frame]
            applied = Applied(*about, notices, points=moved)
        else:
            voxels, notices = _carry_image(input, path, way, target, labels, fill)
            applied = Applied(*about, notices, _voxels=(voxels, way.target_grid))
    if report.get("same_person") and report.get("reshaped"):
        applied.notices.append(
            "The scans appear to be of one person, and this was reshaped: do not measure change on it."
        )
    if direction.doubt(way) in applied.notices:
        warnings.warn(direction.doubt(way), stacklevel=2)
    if applied.verdict == "fail":
        warnings.warn(" ".join(["This registration failed its checks.", *applied.reasons]), stacklevel=2)
    return applied


def _point_suffixes(input: Carriable, path: Path | None) -> tuple[str, ...]:
    """What the output's name may end in, if the input is points; nothing if it is an image."""
    if path is None:
        return () if is_image(input) else (".csv",)
    return next((suffixes for suffixes in _POINT_SUFFIXES if path.suffix.lower() in suffixes), ())


def _check_options(frame: object, fill: object, *, are_points: bool) -> None:
    if frame is not None and str(frame).upper() not in point_frames.SIGNS:
        raise InputError(f"The frame must be lps or ras, not {frame!r}.")
    if frame is not None and not are_points:
        raise InputError("The option --frame is for points; an image's header says where it lies.")
    if fill is not None and not isinstance(fill, Real):
        raise InputError(f"The fill value must be a number or NaN, not {fill!r}.")
    if fill is not None and are_points:
        raise InputError("The option --fill is for images, and the input is points.")


def _check_target(target: Path, suffixes: tuple[str, ...], inputs: list[Path]) -> None:
    if not target.name.lower().endswith(suffixes):
        raise InputError(f"For this input, the name of the output {str(target)!r} must end in {' or '.join(suffixes)}.")
    report = result_folder.read_report(target.parent)
    images = [name + end for name in result_folder.images_of(report or {}) for end in (".nii", ".nii.gz")]
    if report and target.name.lower() in (result_folder.REPORT, *images):
        raise InputError(f"The name {str(target)!r} belongs to the result in that folder; choose another.")
    check_output(target, inputs)


def _read_points(input: Carriable, path: Path | None, target: Path | None, frame: str | None) -> points.Points:
    if path is None:
        return points.from_array(np.asarray(input, object), frame or "LPS")
    if path.suffix.lower() in points.TABLE_SUFFIXES:
        given, wanted = path.suffix.lower(), (target or path).suffix.lower()
        return points.read_table(path, None if wanted == given else {".csv": ",", ".tsv": "\t"}.get(wanted), frame)
    return markups.read_fcsv(path, frame) if path.suffix.lower() == ".fcsv" else markups.read_json(path, frame)


def _carry_points(given: points.Points, way: DirectedResult, target: Path | None) -> tuple[np.ndarray, list[str]]:
    named = point_frames.in_file_name(target).frames if target else set()
    if not all(frame in given.frame for frame in named):
        raise InputError(f"The points are {given.frame}, but the name {str(target)!r} says otherwise; choose another.")
    moved, total = way.onwards(given.lps), len(given.lps)
    counts = {
        f"outside the {way.source} scan; check their frame and the direction": ~within(way.source_grid, given.lps),
        "outside the registered brain, where positions are only approximate": ~way.source_brain.holds(given.lps),
        f"beyond the {way.target} scan once they are moved": ~within(way.target_grid, moved),
    }
    notices = [f"The coordinates were taken as {given.frame}, and are written so."]
    if given.in_mni and direction.leads_into_mni(way):
        notices.insert(0, direction.doubt(way))
    notices += [f"{where.sum()} of {total} points lie {words}." for words, where in counts.items() if where.any()]
    if given.unplaced:
        notices.append(f"Entries without a position were left as they are: {given.unplaced}.")
    if target:
        with _new_file(target) as file:
            file.write(given.text(moved).encode())
    return moved, notices


def _carry_image(
    input: Source, path: Path | None, way: DirectedResult, target: Path | None, labels: bool | None, fill: float | None
) -> tuple[np.ndarray, list[str]]:
    """[z, y, x] voxels on the target grid, or [z, y, x, layer] if segments overlap."""
    as_nrrd, segments = target is None or target.suffix.lower() == ".nrrd", dict[str, str]()
    if path and path.name.lower().endswith(segmentations.SUFFIX):
        (layers, grid, segments), labels = segmentations.read_segmentation(path), True
        if layers.shape[3] > 1 and not as_nrrd:
            raise InputError(f"The segments in {str(path)!r} overlap, so the output must be a .seg.nrrd too.")
    else:
        voxels, grid = read_voxels(input, "input")
        layers = voxels[..., None]
    carried, notices = resample_image(layers, grid, way, labels, fill)
    carried = carried.astype(carried.dtype.newbyteorder("="), copy=False)
    voxels = carried if carried.shape[3] > 1 else carried[..., 0]
    if segments and not as_nrrd:
        notices.append("The segments' names and colours were left out; only a .seg.nrrd holds them.")
    if target:
        with _new_file(target) as file:
            fields = segmentations.header_fields(segments, way.target_grid)
            write_image(voxels, way.target_grid, file, target.name, fields)
    return voxels, notices


def _new_file(target: Path) -> AbstractContextManager[BinaryIO]:
    target.parent.mkdir(parents=True, exist_ok=True)
    return atomic_write(target)
