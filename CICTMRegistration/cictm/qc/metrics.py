"""The QC metrics of a registration: folds, Jacobians, similarity, overlap and inverse consistency."""

from collections.abc import Mapping, Sequence
from typing import TypeVar, cast

import numpy as np
from scipy import ndimage

from cictm.geometry.affines import log_volume
from cictm.geometry.grid import Grid
from cictm.geometry.halfway import HalfwayAffines
from cictm.geometry.transform import Transform, TransformPair
from cictm.geometry.volume import Volume
from cictm.networks.anatomy import Anatomy
from cictm.networks.inference import Prediction
from cictm.pipeline.pair_type import PairType
from cictm.qc import maps, schema
from cictm.qc.deformation import DeformationQC
from cictm.registration.fold_test import is_folded
from cictm.registration.inversion import SolvedPair

Metrics = TypeVar("Metrics", bound=Mapping[str, object])

_CLEAR_MISMATCH_PCT = 16


def registration_metrics(solved: SolvedPair, qc: DeformationQC, pair_type: PairType) -> schema.RegistrationMetrics:
    """The `quality` of a registration. Folds are counted in both directions."""
    assert qc.moving is not None
    errors = _inverse_errors(solved.transforms, qc.grid)[qc.in_fixed]
    fixed, warped = (image.array[qc.in_fixed] for image in qc.compared)
    after_affine = qc.moving.pyramid.levels[2].resample(qc.grid, qc.forward.affine, extend=True).array[qc.in_fixed]
    in_fixed = qc.in_fixed & qc.present
    in_moving = (qc.forward.warp(qc.moving.mask, qc.grid).array > 0.5) & qc.present
    covered = np.isfinite(warped)
    if qc.moving.excluded is not None:  # with the margin that it darkens
        covered |= qc.forward.warp(qc.moving.excluded.blurred(3), qc.grid).array[qc.in_fixed] > 0.002
    metrics: schema.RegistrationMetrics = {
        **_deformation_metrics(qc, solved.jacobians),
        **_similarity_metrics(qc),
        "repair_rounds": solved.repairs,
        "repair_retries": solved.retries,
        "inverse_error_mm": errors.mean(),
        "inverse_error_p99_mm": np.percentile(errors, 99),
        "coverage": covered.mean(),
        "mask_overlap": 2 * (in_fixed & in_moving).sum() / max(in_fixed.sum() + in_moving.sum(), 1),
        "correlation_linear": maps.correlation(fixed, after_affine),
        "pattern": round(pair_type.pattern, 3),
        "own_pattern": round(pair_type.own_pattern, 3),
        "polarity": round(pair_type.polarity, 3),
        "drift_mm": round(pair_type.drift_mm, 3),
    }
    if qc.fixed.anatomy and qc.moving.anatomy:
        metrics["ventricle_error"] = _ventricle_error(qc, qc.fixed.anatomy, qc.moving.anatomy)
    return rounded(metrics)


def inspection_metrics(qc: DeformationQC) -> schema.InspectionMetrics:
    """The `quality` of a transform that has no inverse."""
    metrics: schema.InspectionMetrics = {**_deformation_metrics(qc, [qc.jacobians])}
    if qc.moving is not None:
        metrics = {**metrics, **_similarity_metrics(qc)}
    in_brain = qc.folds and qc.folds.array[qc.fixed.mask.resample(qc.folds.grid).array > 0.5].sum()
    metrics["folded_voxels_in_brain"] = int(in_brain or 0)
    return rounded(metrics)


def raw_field_metrics(prediction: Prediction, fixed_mask: Volume, affines: HalfwayAffines) -> schema.RawFieldMetrics:
    """Folded volume (%) and inverse error (mm) of a network's two fields, in a 0-or-1 mask in the fixed world."""
    forward, backward = (field.to("cpu") for field in prediction)
    inside = fixed_mask.resample(forward.grid, affines.to_fixed).array
    transforms = TransformPair(Transform(np.eye(4), forward), Transform(np.eye(4), backward))
    total = max(inside.sum(), 1)
    folded_pct = 100 * (forward.jacobians().data[2].numpy() * inside).sum() / total
    error_mm = (_inverse_errors(transforms, forward.grid) * inside).sum() / total
    return rounded(schema.RawFieldMetrics(folded_pct=folded_pct, inverse_error_mm=error_mm))


def largest_patch_ml(mismatch: Volume, inside: np.ndarray) -> float:
    """The largest connected part of a `maps.mismatch` that clearly differs, within a boolean [z, y, x] array."""
    patches, _ = ndimage.label((mismatch.array > _CLEAR_MISMATCH_PCT) & inside)
    return float(np.bincount(patches[patches > 0], minlength=1).max() * mismatch.grid.voxel_volume / 1000)


def rounded(metrics: Metrics, decimals: int = 5) -> Metrics:
    """Metrics as Python's own numbers, which JSON can hold."""
    return cast(Metrics, {name: round(np.asarray(value).item(), decimals) for name, value in metrics.items()})


def _deformation_metrics(qc: DeformationQC, jacobians: Sequence[Volume]) -> schema.DeformationMetrics:
    """Folds are counted throughout all `jacobians`. The rest is sampled every 2 mm, in the fixed brain."""
    logs = qc.log_jacobian(qc.grid).array[qc.in_fixed]
    lengths = qc.displacement(qc.grid).array[qc.in_fixed]
    stretches = np.linalg.svd(qc.forward.affine[:3, :3], compute_uv=False)
    return {
        "folded_voxels": sum(int(np.count_nonzero(is_folded(each))) for each in jacobians),
        "folded_mm3": sum(each.data[2].numpy().sum() * each.grid.voxel_volume for each in jacobians),
        "sd_log_jacobian": logs.std(),
        "extreme_volume_pct": 100 * np.mean(np.abs(logs) > np.log(4)),
        "displacement_mean_mm": lengths.mean(),
        "displacement_max_mm": lengths.max(),
        "affine_scale_min": stretches.min(),
        "affine_scale_max": stretches.max(),
    }


def _similarity_metrics(qc: DeformationQC) -> schema.SimilarityMetrics:
    return {
        "correlation": maps.correlation(*(image.array[qc.in_fixed] for image in qc.compared)),
        "largest_mismatch_ml": largest_patch_ml(qc.mismatch(qc.grid), qc.in_fixed & qc.present),
    }


def _ventricle_error(qc: DeformationQC, fixed: Anatomy, moving: Anatomy) -> float:
    """By what fraction the fixed ventricles, once mapped into the moving scan, are larger than its own."""
    ventricles = fixed.groups["Ventricles"]
    growth = np.exp(qc.log_jacobian(ventricles.grid).array + log_volume(qc.forward.affine))
    mapped_ml = (ventricles.array * growth).sum() * ventricles.grid.voxel_volume / 1000
    return float(mapped_ml / max(moving.ventricles_ml, 1) - 1)


def _inverse_errors(transforms: TransformPair, grid: Grid) -> np.ndarray:
    """[z, y, x]: how far, in mm, each voxel of a fixed grid lands from itself after forward and then inverse."""
    forward, inverse = transforms
    there = forward.residual.resample(grid).data.numpy()
    back = np.einsum("ij,j...", inverse.affine[:3, :3], forward.warp(inverse.residual, grid).data.numpy())
    return np.linalg.norm(np.moveaxis(there, 0, -1) + back, axis=-1)
