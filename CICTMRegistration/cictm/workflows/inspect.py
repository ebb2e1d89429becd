"""`cictm.inspect`: quality control of any program's transform, and the folder that it writes."""

import os
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import SimpleITK as sitk

import cictm
from cictm.errors import InputError
from cictm.geometry.affines import affine, apply_affine, log_volume
from cictm.geometry.grid import Grid
from cictm.geometry.transform import Transform
from cictm.geometry.volume import Volume
from cictm.io import itk, output_dir
from cictm.io.atomic import REPORT
from cictm.io.image_writing import write_image
from cictm.io.images import Source, path_of
from cictm.io.limits import FARTHEST_MM
from cictm.io.paths import as_path
from cictm.io.transforms import TransformOrField, read_transform, tabulated
from cictm.preprocessing.scan import Scan
from cictm.qc import metrics, schema
from cictm.qc.deformation import DeformationQC
from cictm.qc.verdict import judge_inspection
from cictm.runtime import threads as thread_owner

KIND = "inspection"
FORMAT = 1
_FILES = ("log_jacobian.nii.gz", "displacement.nii.gz", "folds.nii.gz", REPORT)
_LEAST_COVERED = 0.9  # of the fixed brain; a field that misses the brain would show no folds in it


@dataclass(frozen=True)
class Inspected:
    """What `cictm.inspect` finds: the content of report.json, and maps of the residual after the best affine."""

    report: schema.InspectionReport
    _maps: dict[str, tuple[np.ndarray, Grid]] = field(repr=False)

    @cached_property
    def log_jacobian(self) -> sitk.Image:
        """The log volume ratio on the fixed grid, positive where the moving anatomy is larger.

        Add the report's `affine_log_volume` for the absolute ratio.
        """
        return itk.to_image(*self._maps["log_jacobian"])

    @cached_property
    def displacement(self) -> sitk.Image:
        """The residual's length in mm, on the fixed grid."""
        return itk.to_image(*self._maps["displacement"])

    @cached_property
    def folds(self) -> sitk.Image:
        """An image that is 1 at each folded voxel, on the grid that was tested, in the fixed scan's world."""
        return itk.to_image(*self._maps["folds"])


def inspect(
    transform: TransformOrField,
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
    destination = None
    if output is not None:
        inputs = [path for path in map(path_of, (transform, fixed, moving, fixed_mask)) if path]
        files = output_dir.files_if_kind(KIND, _FILES)
        destination = output_dir.Destination(as_path(output), REPORT, "an inspection", files, inputs)
        destination.check(_FILES)
    with thread_owner.limited_to(threads):
        mapping = read_transform(transform)
        fixed_scan = Scan.read(fixed, "fixed", fixed_mask)
        moving_scan = None if moving is None else Scan.read(moving, "moving")
        grid = fixed_scan.image.grid.without_shear()
        vectors = mapping if isinstance(mapping, Volume) else tabulated(mapping, grid.fold_test_grid())
        qc = _deformation_qc(vectors, fixed_scan, moving_scan)
        report: schema.InspectionReport = {
            "format": FORMAT,
            "kind": KIND,
            **_findings(qc, _coverage(qc) if mapping is vectors else 1),
            "tested_grid": {"size": vectors.grid.size.tolist(), "spacing_mm": vectors.grid.spacing.round(4).tolist()},
            "versions": {"cictm": cictm.__version__},
        }
        folds = qc.folds.array.astype(np.uint8) if qc.folds else np.zeros(vectors.grid.shape, np.uint8)
        maps = {
            "log_jacobian": (qc.log_jacobian(grid).array, grid),
            "displacement": (qc.displacement(grid).array, grid),
            "folds": (folds, replace(vectors.grid, codes=grid.codes)),
        }
    if destination:
        with destination.replacing() as staging:
            for name, image in maps.items():
                with (staging / f"{name}.nii.gz").open("wb") as file:
                    write_image(*image, file, f"{name}.nii.gz")
            output_dir.stage(staging, {REPORT: output_dir.as_json(report)})
    return Inspected(report, maps)


def _coverage(qc: DeformationQC) -> float:
    """The fraction of the fixed brain that lies inside the tested field. Too small a one is refused."""
    covered = (Volume.coverage(qc.jacobians.grid).resample(qc.grid).array[qc.in_fixed] > 0.5).mean()
    if covered < _LEAST_COVERED:
        raise InputError(
            f"The field covers only {int(100 * covered)} % of the fixed brain; "
            "give the scan that it was made for, or a mask of the part to test."
        )
    return covered


@dataclass(frozen=True)
class Inspection:
    """What `inspect_field` finds. `warped` is the moving scan on the fixed grid, if one was given."""

    deformation_qc: DeformationQC
    warped: Volume | None
    report: schema.InspectionFindings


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
    """The panel's QC of the transform x ↦ x + field(x), from fixed to moving points in LPS mm, at its voxels."""
    fixed_scan = Scan.read(fixed, "fixed", fixed_mask, fixed_exclude)
    moving_scan = None if moving is None else Scan.read(moving, "moving", moving_mask, moving_exclude)
    qc = _deformation_qc(field, fixed_scan, moving_scan)
    warped = qc.forward.warp(moving_scan.image, qc.fixed_grid.without_shear()) if moving_scan else None
    return Inspection(qc, warped, _findings(qc, coverage=1))


def _deformation_qc(field: Volume, fixed: Scan, moving: Scan | None) -> DeformationQC:
    """The maps of what is left of a displacement field after the affine that fits it best in the fixed brain."""
    vectors = field.data.numpy()
    if not -FARTHEST_MM < vectors.min() <= vectors.max() < FARTHEST_MM:  # false for NaN too
        raise InputError("The transform is undefined, or impossibly large, in parts of the fixed scan.")
    brain = fixed.preprocess()
    forward = Transform.from_displacement(_best_affine(field, brain.mask), field)
    jacobians = forward.residual.jacobians()
    return DeformationQC(forward, jacobians, fixed.image.grid, brain, moving.preprocess() if moving else None)


def _findings(qc: DeformationQC, coverage: float) -> schema.InspectionFindings:
    quality = metrics.inspection_metrics(qc)
    mirrors = np.linalg.det(qc.forward.affine) < 0
    return {
        **schema.verdict_of(judge_inspection(quality, mirrors=mirrors, coverage=coverage)),
        "notice": schema.NOTICE,
        "affine_log_volume": log_volume(qc.forward.affine),
        "quality": quality,
        "places": qc.hotspots(),
    }


def _best_affine(field: Volume, mask: Volume) -> np.ndarray:
    """The least-squares affine (4×4, LPS mm) for x + field(x) inside a mask."""
    grid = mask.grid.with_spacing(4)
    inside = mask.resample(grid).array > 0.5
    points = apply_affine(grid.matrix, np.argwhere(inside)[:, ::-1])
    targets = points + field.resample(grid, extend=True).data.numpy()[:, inside].T
    linear = np.linalg.lstsq(points - points.mean(axis=0), targets - targets.mean(axis=0), rcond=None)[0].T
    if np.linalg.svd(linear, compute_uv=False).min() < 0.01:
        raise InputError("The transform flattens the brain, so its volume change cannot be measured.")
    return affine(linear, points.mean(axis=0), targets.mean(axis=0))
