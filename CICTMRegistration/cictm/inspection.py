"""The tests for folds and volume change, on a mapping that another program made."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from cictm.errors import InputError
from cictm.files.points import FARTHEST_MM
from cictm.files.reading import Source
from cictm.geometry import Transform, Volume
from cictm.geometry.affines import affine, log_volume, move
from cictm.preprocessing import Scan
from cictm.results import quality
from cictm.results.reasons import verdict_of
from cictm.results.review import Review
from cictm.results.verdict import NOTICE, judge_folds


@dataclass(frozen=True)
class Inspection:
    """`warped` is the moving scan on the fixed grid, if one was given."""

    review: Review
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
    review, report = inspect_scans(field, fixed_scan, moving_scan)
    warped = moving_scan and review.forward.pull(moving_scan.image, review.fixed_grid.without_shear())
    return Inspection(review, warped, report)


def inspect_scans(field: Volume, fixed_scan: Scan, moving_scan: Scan | None) -> tuple[Review, dict[str, Any]]:
    """The maps and the report of `inspect_field`, for scans that have been read."""
    vectors = field.data.numpy()
    if not -FARTHEST_MM < vectors.min() <= vectors.max() < FARTHEST_MM:  # false for NaN too
        raise InputError("The transform is undefined, or impossibly large, in parts of the fixed scan.")
    brain = fixed_scan.preprocessed()
    forward = Transform.from_displacement(_best_affine(field, brain.mask), field)
    jacobians, grid = forward.residual.jacobians(), fixed_scan.image.grid
    review = Review(forward, jacobians, grid, brain, moving_scan and moving_scan.preprocessed(), np.empty((0, 3)))
    in_brain = 0 if review.folds is None else int(review.folds.array[brain.mask.on(field.grid).array > 0.5].sum())
    figures = quality.of_mapping(review, [jacobians]) | {"folded_voxels_in_brain": in_brain}
    reasons = judge_folds(figures, mirrors=np.linalg.det(forward.affine) < 0)
    report = {
        **verdict_of(list(reasons)),
        "notice": NOTICE,
        "affine_log_volume": log_volume(forward.affine),
        "quality": figures,
        "places": review.worst_places(),
    }
    return review, report


def _best_affine(field: Volume, mask: Volume) -> np.ndarray:
    """4×4 in LPS mm: the least-squares fit to x + field(x) inside a mask."""
    grid = mask.grid.with_spacing(4)
    inside = mask.on(grid).array > 0.5
    points = move(grid.matrix, np.argwhere(inside)[:, ::-1])
    targets = points + field.on(grid, extend=True).data.numpy()[:, inside].T
    linear = np.linalg.lstsq(points - points.mean(axis=0), targets - targets.mean(axis=0), rcond=None)[0].T
    if np.linalg.svd(linear, compute_uv=False).min() < 0.01:
        raise InputError("The transform flattens the brain, so its volume change cannot be measured.")
    return affine(linear, points.mean(axis=0), targets.mean(axis=0))
