"""`cictm.apply`: applying a registration's transform to an image, a label map or points, and writing the output."""

import os
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from numbers import Real
from pathlib import Path
from typing import TypeAlias

import numpy as np
import SimpleITK as sitk

from cictm.errors import InputError
from cictm.geometry.grid import Grid
from cictm.io import itk, markups, point_frames, points, result_folder
from cictm.io.atomic import atomic_write, check_output
from cictm.io.image_writing import IMAGE_SUFFIXES, write_image
from cictm.io.images import Source, path_of
from cictm.io.in_memory import is_image
from cictm.io.label_maps import read_layers, segment_fields
from cictm.io.paths import as_path
from cictm.qc.schema import Verdict
from cictm.runtime import threads as thread_owner
from cictm.workflows.apply.directed_result import DirectedResult
from cictm.workflows.apply.resampling import resample_image
from cictm.workflows.result import Registration, load_lazily

ApplyInput: TypeAlias = Source | np.ndarray | Sequence[float] | Sequence[Sequence[float]]

# What an input's name ends in, which its output's must end in too. Any other input is an image.
_POINT_SUFFIXES = (points.TABLE_SUFFIXES, (".json",), (".fcsv",))


@dataclass(frozen=True)
class Applied:
    """What `cictm.apply` returns: an `image` or `points`, now on the `onto` scan, which is fixed or moving.

    `points` are [n, 3] in mm: LPS, whatever a file's frame, or the `frame` of an array that was given.
    `verdict` and `reasons` are the registration's. `notices` say what the user should know about this input.
    """

    onto: str
    verdict: Verdict
    reasons: list[str]
    notices: list[str]
    points: np.ndarray | None = None
    _voxels: tuple[np.ndarray, Grid] | None = field(default=None, repr=False)

    @cached_property
    def image(self) -> sitk.Image | None:
        """The resampled image: float32, or labels in their own type, with a component for each layer of segments."""
        return None if self._voxels is None else itk.to_image(*self._voxels)


def apply(
    registration: Registration | str | os.PathLike[str],
    input: ApplyInput,
    output: str | os.PathLike[str] | None = None,
    *,
    labels: bool | None = None,
    inverse: bool = False,
    frame: str | None = None,
    fill: float | None = None,
    threads: int | None = None,
) -> Applied:
    """Resample a scan or a label map, or transform points, from the moving scan of a result to the fixed one.

    Args:
        registration: A result, or its folder.
        input: An image (a path, or one in memory) on any grid in the moving scan's world, a file of points, or
            [n, 3] points in mm.
        output: A file to write as well, of the same kind as the input.
        labels: Whether an image is a label map, whose values are never blended. By default its voxels decide.
        inverse: Go from the fixed scan to the moving one instead.
        frame: "lps" or "ras", for points. A table that does not name its frame needs it; an array is LPS without it.
        fill: The value of an image's voxels that have no data, being NaN in the input or beyond it. By default NaN,
            or 0 for a label map or an image on a background of about 0, if it has no NaN.
        threads: CPU threads; by default as many as torch uses.

    Raises:
        InputError: With one line that says what is refused, and why. A verdict of `fail` only gives a warning, as
            does an input that seems to belong to the other scan.
    """
    with thread_owner.limited_to(threads):
        if not isinstance(registration, Registration):
            registration = load_lazily(as_path(registration))
        report = registration.report
        result = DirectedResult(registration, inverse=inverse)
        path = path_of(input)
        point_suffixes = _point_suffixes(input, path)
        _check_options(frame, fill, are_points=bool(point_suffixes))
        output = None if output is None else as_path(output)
        if output:
            _check_output(output, point_suffixes or IMAGE_SUFFIXES, [*registration.inputs, *filter(None, [path])])
        moved = resampled = None
        if point_suffixes:
            frame = frame and frame.upper()
            moved, notices = _apply_to_points(_read_points(input, path, output, frame), result, output)
            if frame and path is None:
                moved *= point_frames.SIGNS[frame]
        else:
            voxels, notices = _apply_to_image(input, result, output, labels, fill)
            resampled = voxels, result.target_grid
    if report.get("same_person") and report.get("reshaped"):
        notices.append("The scans appear to be of one person, and this was reshaped: do not measure change on it.")
    if result.wrong_direction_notice in notices:
        warnings.warn(result.wrong_direction_notice, stacklevel=2)
    reasons = list(map(str, report["reasons"]))
    if report["verdict"] == "fail":
        warnings.warn(" ".join(["This registration failed its checks.", *reasons]), stacklevel=2)
    return Applied(result.target, report["verdict"], reasons, notices, points=moved, _voxels=resampled)


def _point_suffixes(input: ApplyInput, path: Path | None) -> tuple[str, ...]:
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


def _check_output(output: Path, suffixes: tuple[str, ...], inputs: list[Path]) -> None:
    if not output.name.lower().endswith(suffixes):
        raise InputError(f"For this input, the name of the output {str(output)!r} must end in {' or '.join(suffixes)}.")
    report = result_folder.read_report(output.parent)
    images = [name + end for name in result_folder.images_of(report or {}) for end in (".nii", ".nii.gz")]
    if report and output.name.lower() in (result_folder.REPORT, *images):
        raise InputError(f"The name {str(output)!r} belongs to the result in that folder; choose another.")
    check_output(output, inputs)


def _read_points(input: ApplyInput, path: Path | None, output: Path | None, frame: str | None) -> points.Points:
    if path is None:
        return points.from_array(np.asarray(input, object), frame or "LPS")
    if path.suffix.lower() in points.TABLE_SUFFIXES:
        suffix = (output or path).suffix.lower()
        separator = None if suffix == path.suffix.lower() else {".csv": ",", ".tsv": "\t"}.get(suffix)
        return points.read_table(path, separator, frame)
    return markups.read_fcsv(path, frame) if path.suffix.lower() == ".fcsv" else markups.read_json(path, frame)


def _apply_to_points(given: points.Points, result: DirectedResult, output: Path | None) -> tuple[np.ndarray, list[str]]:
    in_name = point_frames.in_file_name(output or Path())
    named = in_name.axes or ({"RAS"} if in_name.names_a_space else set())
    if not all(frame in given.frame for frame in named):
        raise InputError(f"The points are {given.frame}, but the name {str(output)!r} says otherwise; choose another.")
    moved = result.transform_points(given.lps)
    is_astray = ~result.source_grid.contains(given.lps)
    counts = {
        f"outside the {result.source} scan; check their frame and the direction": is_astray,
        "outside the registered brain, where positions are only approximate": ~result.source_brain.holds(given.lps),
        f"beyond the {result.target} scan once they are moved": ~result.target_grid.contains(moved),
    }
    notices = [f"The coordinates were taken as {given.frame}, and are written so."]
    if given.in_mni and result.leads_into_mni:
        notices.insert(0, result.wrong_direction_notice)
    notices += [f"{where.sum()} of {len(moved)} points lie {words}." for words, where in counts.items() if where.any()]
    if given.without_position:
        notices.append(f"Entries without a position were left as they are: {given.without_position}.")
    if output:
        with atomic_write(output) as file:
            file.write(given.text(moved).encode())
    return moved, notices


def _apply_to_image(
    input: Source, result: DirectedResult, output: Path | None, labels: bool | None, fill: float | None
) -> tuple[np.ndarray, list[str]]:
    """[z, y, x] voxels on the target grid, or [z, y, x, layer] if segments overlap, and the notices."""
    as_nrrd = output is None or output.suffix.lower() == ".nrrd"
    layers, grid, segments = read_layers(input, "input")
    if layers.shape[3] > 1 and not as_nrrd:
        raise InputError(f"The segments in {str(path_of(input))!r} overlap, so the output must be a .seg.nrrd too.")
    resampled, notices = resample_image(layers, grid, result, labels if segments is None else True, fill)
    resampled = resampled.astype(resampled.dtype.newbyteorder("="), copy=False)
    voxels = resampled if resampled.shape[3] > 1 else resampled[..., 0]
    if segments and not as_nrrd:
        notices.append("The segments' names and colours were left out; only a .seg.nrrd holds them.")
    if output:
        with atomic_write(output) as file:
            write_image(
                voxels, result.target_grid, file, output.name, segment_fields(segments or {}, result.target_grid)
            )
    return voxels, notices
