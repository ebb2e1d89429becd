"""The figures by which a registration is judged."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from cictm.geometry.grid import Grid
from cictm.geometry.halfway import HalfwayAffines
from cictm.geometry.transform import Transform, TransformPair
from cictm.geometry.volume import Volume
from cictm.networks.inference import Prediction
from cictm.preprocessing.scan import PreprocessedScan
from cictm.qc import maps
from cictm.qc.deformation import DeformationQC
from cictm.registration.inversion import SolvedPair

_CLEAR_MISMATCH_PCT = 16


def mapping_metrics(deformation_qc: DeformationQC, jacobians: Sequence[Volume]) -> dict[str, float]:
    """Folds are counted throughout all `jacobians`. The rest is sampled every 2 mm, in the fixed brain."""
    inside = deformation_qc.in_fixed
    logs, moves = (
        image(deformation_qc.grid).array[inside] for image in (deformation_qc.log_jacobian, deformation_qc.displacement)
    )
    stretches = np.linalg.svd(deformation_qc.forward.affine[:3, :3], compute_uv=False)
    figures = {
        "folded_voxels": sum(np.count_nonzero(each.data[1].numpy() <= 0) for each in jacobians),
        "folded_mm3": sum(each.data[2].numpy().sum() * each.grid.voxel_volume for each in jacobians),
        "sd_log_jacobian": logs.std(),
        "extreme_volume_pct": 100 * np.mean(np.abs(logs) > np.log(4)),
        "displacement_mean_mm": moves.mean(),
        "displacement_max_mm": moves.max(),
        "affine_scale_min": stretches.min(),
        "affine_scale_max": stretches.max(),
    }
    if deformation_qc.moving is not None:
        figures["correlation"] = maps.correlation(*(image.array[inside] for image in deformation_qc.compared))
        figures["largest_mismatch_ml"] = largest_patch_ml(
            deformation_qc.mismatch(deformation_qc.grid), inside & deformation_qc.present
        )
    return _rounded(figures)


def largest_patch_ml(mismatch: Volume, inside: np.ndarray) -> float:
    """Of a `maps.mismatch`, within a boolean [z, y, x] array: the largest connected part that clearly differs."""
    patches, _ = ndimage.label((mismatch.array > _CLEAR_MISMATCH_PCT) & inside)
    return float(np.bincount(patches[patches > 0], minlength=1).max() * mismatch.grid.voxel_volume / 1000)


def registration_metrics(
    solved: SolvedPair, deformation_qc: DeformationQC, moving: PreprocessedScan
) -> dict[str, float]:
    """`mapping_metrics` with the folds of both directions, and the figures of agreement."""
    forward, grid, inside, shared = (
        deformation_qc.forward,
        deformation_qc.grid,
        deformation_qc.in_fixed,
        deformation_qc.present,
    )
    errors = _round_trip(solved.transforms, grid)[inside]
    on_fixed, after = (image.array[inside] for image in deformation_qc.compared)
    before = moving.pyramid.levels[2].resample(grid, forward.affine, extend=True).array[inside]
    seen, in_moving = inside & shared, (forward.warp(moving.mask, grid).array > 0.5) & shared
    covered = np.isfinite(after)
    if moving.excluded is not None:  # with the margin that it darkens
        covered |= forward.warp(moving.excluded.blurred(3), grid).array[inside] > 0.002
    figures = {
        "repair_rounds": solved.repairs,
        "repair_retries": solved.retries,
        "inverse_error_mm": errors.mean(),
        "inverse_error_p99_mm": np.percentile(errors, 99),
        "coverage": covered.mean(),
        "mask_overlap": 2 * (seen & in_moving).sum() / max(seen.sum() + in_moving.sum(), 1),
        "correlation_linear": maps.correlation(on_fixed, before),
    }
    return mapping_metrics(deformation_qc, solved.jacobians) | _rounded(figures)


def raw_field_metrics(prediction: Prediction, fixed_mask: Volume, affines: HalfwayAffines) -> dict[str, float]:
    """Folded volume (%) and inverse error (mm) of two fields as they are, in a 0-or-1 mask in the fixed world."""
    forward, backward = (field.to("cpu") for field in prediction)
    inside = fixed_mask.resample(forward.grid, affines.to_fixed).array
    errors = _round_trip(TransformPair(Transform(np.eye(4), forward), Transform(np.eye(4), backward)), forward.grid)
    total = max(inside.sum(), 1)
    folded = forward.jacobians().data[2].numpy()
    return _rounded(
        {"folded_pct": 100 * (folded * inside).sum() / total, "inverse_error_mm": (errors * inside).sum() / total}
    )


def _rounded(figures: dict) -> dict[str, float]:
    return {name: round(np.asarray(value).item(), 5) for name, value in figures.items()}


def _round_trip(transforms: TransformPair, grid: Grid) -> np.ndarray:
    """[z, y, x]: how far, in mm, each voxel of a fixed grid lands from itself after forward and then inverse."""
    forward, inverse = transforms
    there = forward.residual.resample(grid).data.numpy()
    back = np.einsum("ij,j...", inverse.affine[:3, :3], forward.warp(inverse.residual, grid).data.numpy())
    return np.linalg.norm(np.moveaxis(there, 0, -1) + back, axis=-1)
