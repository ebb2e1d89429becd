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
from cictm.errors import InputError
from cictm.geometry.affines import affine, apply_affine, log_volume
from cictm.geometry.grid import Grid, fold_test_lattice
from cictm.geometry.transform import Transform
from cictm.geometry.volume import Volume
from cictm.io import itk, output_dir
from cictm.io.atomic import REPORT
from cictm.io.fields import MappingSource, field_of, read_mapping
from cictm.io.image_writing import write_image
from cictm.io.images import Source, path_of
from cictm.io.paths import as_path
from cictm.io.points import FARTHEST_MM
from cictm.preprocessing.scan import Scan
from cictm.qc import metrics
from cictm.qc.deformation import DeformationQC
from cictm.qc.schema import Reason, verdict_of
from cictm.qc.verdict import NOTICE, judge_folds
from cictm.runtime import threads as thread_owner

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
        deformation_qc, report = inspect_scans(vectors, fixed_scan, moving_scan)
        if mapping is vectors and (reason := _uncovered(deformation_qc, vectors.grid)):
            report["reasons"].append(reason.text)
            report["reason_codes"].append(reason.code)
        folds = (
            deformation_qc.folds.array.astype(np.uint8)
            if deformation_qc.folds
            else np.zeros(vectors.grid.shape, np.uint8)
        )
        maps = {
            "log_jacobian": (deformation_qc.log_jacobian(grid).array, grid),
            "displacement": (deformation_qc.displacement(grid).array, grid),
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
        output_dir.stage(staging, {REPORT: output_dir.as_json(report)})


def _destination(folder: Path, inputs: Sequence[Path]) -> output_dir.Destination:
    return output_dir.Destination(folder, REPORT, "an inspection", output_dir.of_kind(KIND, _FILES), inputs)


def _sampled(transform: sitk.Transform, scan: Grid) -> Volume:
    """The field of T(x) − x in LPS mm, over a scan's grid that has no shear."""
    grid = Grid(*fold_test_lattice(scan.shape, scan.matrix))
    geometry = (part.ravel().tolist() for part in (grid.size, grid.matrix[:3, 3], grid.spacing, grid.direction))
    return field_of(sitk.TransformToDisplacementField(transform, sitk.sitkVectorFloat32, *geometry))


def _uncovered(deformation_qc: DeformationQC, tested: Grid) -> Reason | None:
    """A field that misses the brain would otherwise show no folds in it."""
    covered = (Volume.coverage(tested).resample(deformation_qc.grid).array[deformation_qc.in_fixed] > 0.5).mean()
    if covered < _LEAST_COVERED:
        raise InputError(
            f"The field covers only {int(100 * covered)} % of the fixed brain; "
            "give the scan that it was made for, or a mask of the part to test."
        )
    if covered < 0.99:
        text = f"The field covers only {int(100 * covered)} % of the brain; the rest was not tested."
        return Reason("partly_tested", text)
    return None


@dataclass(frozen=True)
class Inspection:
    """`warped` is the moving scan on the fixed grid, if one was given."""

    deformation_qc: DeformationQC
    warped: Volume | None
    report: dict[str, Any]


def inspect_field(
    field: Volume,
    fixed: Source,
    moving: Source | None = None,
    *,
    fixed_mask: Source | None = None,
    moving_mask: Source | None = None,
    fixed_exclude: Source | None = None,
    moving_exclude: Source | None = None,
) -> Inspection:
    """Test the mapping x ↦ x + field(x), from fixed to moving points in LPS mm, at the voxels of the field.

    As for a registration, the maps show what is left after an affine: here the one that fits best in the fixed brain.
    """
    fixed_scan = Scan.read(fixed, "fixed", fixed_mask, fixed_exclude)
    moving_scan = None if moving is None else Scan.read(moving, "moving", moving_mask, moving_exclude)
    deformation_qc, report = inspect_scans(field, fixed_scan, moving_scan)
    warped = moving_scan and deformation_qc.forward.warp(moving_scan.image, deformation_qc.fixed_grid.without_shear())
    return Inspection(deformation_qc, warped, report)


def inspect_scans(field: Volume, fixed_scan: Scan, moving_scan: Scan | None) -> tuple[DeformationQC, dict[str, Any]]:
    """The maps and the report of `inspect_field`, for scans that have been read."""
    vectors = field.data.numpy()
    if not -FARTHEST_MM < vectors.min() <= vectors.max() < FARTHEST_MM:  # false for NaN too
        raise InputError("The transform is undefined, or impossibly large, in parts of the fixed scan.")
    brain = fixed_scan.preprocess()
    forward = Transform.from_displacement(_best_affine(field, brain.mask), field)
    jacobians, grid = forward.residual.jacobians(), fixed_scan.image.grid
    deformation_qc = DeformationQC(
        forward, jacobians, grid, brain, moving_scan and moving_scan.preprocess(), np.empty((0, 3))
    )
    in_brain = (
        0
        if deformation_qc.folds is None
        else int(deformation_qc.folds.array[brain.mask.resample(field.grid).array > 0.5].sum())
    )
    figures = metrics.mapping_metrics(deformation_qc, [jacobians]) | {"folded_voxels_in_brain": in_brain}
    reasons = judge_folds(figures, mirrors=np.linalg.det(forward.affine) < 0)
    report = {
        **verdict_of(list(reasons)),
        "notice": NOTICE,
        "affine_log_volume": log_volume(forward.affine),
        "quality": figures,
        "places": deformation_qc.hotspots(),
    }
    return deformation_qc, report


def _best_affine(field: Volume, mask: Volume) -> np.ndarray:
    """4×4 in LPS mm: the least-squares fit to x + field(x) inside a mask."""
    grid = mask.grid.with_spacing(4)
    inside = mask.resample(grid).array > 0.5
    points = apply_affine(grid.matrix, np.argwhere(inside)[:, ::-1])
    targets = points + field.resample(grid, extend=True).data.numpy()[:, inside].T
    linear = np.linalg.lstsq(points - points.mean(axis=0), targets - targets.mean(axis=0), rcond=None)[0].T
    if np.linalg.svd(linear, compute_uv=False).min() < 0.01:
        raise InputError("The transform flattens the brain, so its volume change cannot be measured.")
    return affine(linear, points.mean(axis=0), targets.mean(axis=0))
