"""`cictm.inspect`: `inspection` for any ITK transform or its file, and the folder that it writes."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk

import cictm
from cictm import threads as thread_owner
from cictm.errors import InputError
from cictm.files import itk, outputs
from cictm.files.folder import REPORT
from cictm.files.mappings import MappingSource, field_of, read_mapping
from cictm.files.paths import as_path
from cictm.files.reading import Source, path_of
from cictm.files.writing import write_image
from cictm.geometry import Grid, Volume
from cictm.inspection import inspect_scans
from cictm.preprocessing import Scan
from cictm.results.reasons import Reason
from cictm.results.review import Review
from cictm.sampling import fold_test_lattice

FORMAT, KIND = 1, "inspection"

_MAPS = ("log_jacobian", "displacement", "folds")
_FILES = (*(f"{name}.nii.gz" for name in _MAPS), REPORT)
_LEAST_COVERED = 0.9  # of the fixed brain


@dataclass(frozen=True)
class Inspected:
    """`report` is the content of report.json. The maps show what is left after the affine that fits the brain best."""

    report: dict[str, Any]
    _maps: dict[str, tuple[np.ndarray, Grid]] = field(repr=False)

    @cached_property
    def log_jacobian(self) -> sitk.Image:
        """The log volume ratio on the fixed grid, positive where the moving anatomy is larger.

        Add the report's `affine_log_volume` for the absolute ratio.
        """
        return itk.to_image(*self._maps["log_jacobian"])

    @cached_property
    def displacement(self) -> sitk.Image:
        """The length in mm, on the fixed grid."""
        return itk.to_image(*self._maps["displacement"])

    @cached_property
    def folds(self) -> sitk.Image:
        """1 at each folded voxel, on the grid that was tested, in the fixed scan's world."""
        return itk.to_image(*self._maps["folds"])


def inspect(
    transform: MappingSource,
    fixed: Source,
    output: str | os.PathLike[str] | None = None,
    *,
    moving: Source | None = None,
    fixed_mask: Source | None = None,
    threads: int | None = None,
) -> Inspected:
    """Test a transform for folds, and map how it changes volumes.

    Args:
        transform: From fixed to moving points in LPS mm: a SimpleITK transform, an image of displacements, or a file.
        fixed: The scan that it was made for, as a path or a SimpleITK, nibabel or ANTs image.
        output: A folder to write the maps and the report to.
        moving: The other scan, to list where the two still differ.
        fixed_mask: The brain (non-zero) in the fixed scan's world, on any grid, instead of finding it.
        threads: CPU threads; by default as many as torch uses.

    Raises:
        InputError: With one line that says what is refused, and why. A verdict of `fail` raises nothing.
    """
    folder = None if output is None else as_path(output)
    inputs = [path for path in map(path_of, (transform, fixed, moving, fixed_mask)) if path]
    if folder:
        _destination(folder, inputs).check(_FILES)
    with thread_owner.limited_to(threads):
        mapping = read_mapping(transform)
        fixed_scan = Scan.read(fixed, "fixed", fixed_mask)
        moving_scan = None if moving is None else Scan.read(moving, "moving")
        grid = fixed_scan.image.grid.without_shear()
        vectors = mapping if isinstance(mapping, Volume) else _sampled(mapping, grid)
        review, report = inspect_scans(vectors, fixed_scan, moving_scan)
        if mapping is vectors and (reason := _uncovered(review, vectors.grid)):
            report["reasons"].append(reason.text)
            report["reason_codes"].append(reason.code)
        folds = review.folds.array.astype(np.uint8) if review.folds else np.zeros(vectors.grid.shape, np.uint8)
        maps = {
            "log_jacobian": (review.log_jacobian(grid).array, grid),
            "displacement": (review.displacement(grid).array, grid),
            "folds": (folds, replace(vectors.grid, codes=grid.codes)),
        }
    tested = {"size": vectors.grid.size.tolist(), "spacing_mm": vectors.grid.spacing.round(4).tolist()}
    report = {"format": FORMAT, "kind": KIND, **report, "tested_grid": tested, "versions": {"cictm": cictm.__version__}}
    if folder:
        _save(folder, inputs, maps, report)
    return Inspected(report, maps)


def _save(
    folder: Path, inputs: Sequence[Path], maps: dict[str, tuple[np.ndarray, Grid]], report: dict[str, Any]
) -> None:
    with _destination(folder, inputs).replacing() as staging:
        for name in _MAPS:
            path = staging / f"{name}.nii.gz"
            with path.open("wb") as file:
                write_image(*maps[name], file, path.name)
        outputs.stage(staging, {REPORT: outputs.as_json(report)})


def _destination(folder: Path, inputs: Sequence[Path]) -> outputs.Destination:
    return outputs.Destination(folder, REPORT, "an inspection", outputs.of_kind(KIND, _FILES), inputs)


def _sampled(transform: sitk.Transform, scan: Grid) -> Volume:
    """The field of T(x) − x in LPS mm, over a scan's grid that has no shear."""
    grid = Grid(*fold_test_lattice(scan.shape, scan.matrix))
    geometry = (part.ravel().tolist() for part in (grid.size, grid.matrix[:3, 3], grid.spacing, grid.direction))
    return field_of(sitk.TransformToDisplacementField(transform, sitk.sitkVectorFloat32, *geometry))


def _uncovered(review: Review, tested: Grid) -> Reason | None:
    """A field that misses the brain would otherwise show no folds in it."""
    covered = (Volume.coverage(tested).on(review.grid).array[review.in_fixed] > 0.5).mean()
    if covered < _LEAST_COVERED:
        raise InputError(
            f"The field covers only {int(100 * covered)} % of the fixed brain; "
            "give the scan that it was made for, or a mask of the part to test."
        )
    if covered < 0.99:
        text = f"The field covers only {int(100 * covered)} % of the brain; the rest was not tested."
        return Reason("partly_tested", text)
    return None
