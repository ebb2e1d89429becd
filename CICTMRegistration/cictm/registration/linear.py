"""A rigid or affine fit in which both images move, by equal and opposite amounts."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cictm import kernels
from cictm.geometry.affines import affine, apply_affine, log_volume, nearest_orthogonal
from cictm.geometry.grid import Grid
from cictm.geometry.halfway import HalfwayAffines
from cictm.geometry.pyramid import Pyramid
from cictm.registration.similarity import SquaredLNCC

_LEVER_MM = 45.0  # a unit of the matrix parameters moves a point this far from the centre by 1 mm
_LONGEST_STEP = 0.5  # of a voxel, on each side
_SETTLED = 0.004  # of a voxel


class LinearFit(NamedTuple):
    """`score` is the mean squared local correlation in the region, at the last spacing."""

    affines: HalfwayAffines
    score: float


def fit_linear(
    fixed: Pyramid,
    moving: Pyramid,
    affines: HalfwayAffines,
    region: Grid,
    spacings: Sequence[int],
    *,
    rigid: bool,
    steps: int = 30,
    settled: float = _SETTLED,
) -> LinearFit:
    """Improve `affines` inside `region`, a halfway grid along the world's axes, at each of `spacings` (mm) in turn.

    The optimiser is BFGS with a bounded step and no line search. It follows the gradient alone,
    because the score itself would reward stretching a cut-off scan over more of the other one.
    It ends at a step shorter than `settled` voxels.
    """
    score = 0.0
    for spacing in spacings:
        cells = region.with_spacing(2 * spacing)
        correlation = SquaredLNCC(fixed.levels[spacing], moving.levels[spacing], cells)
        levers = affine(1 / _LEVER_MM, source=cells.centre)
        move, slope_before, curvature = np.zeros(12), np.zeros(12), None
        for _ in range(steps):
            score = kernels.first_moments(correlation.measure(affines))[0, 3] / np.prod(cells.shape)
            slope = _slope(kernels.first_moments(correlation.force()) @ (levers @ cells.matrix).T, rigid)
            curvature = _bfgs_update(curvature, move, slope_before - slope)
            move, slope_before = _bounded_move(curvature, slope, spacing), slope
            affines = _moved(affines, np.vstack([move.reshape(3, 4) @ levers, np.zeros(4)]))
            if np.linalg.norm(move) < settled * spacing:
                break
    return LinearFit(affines, float(score))


def _slope(moments: np.ndarray, rigid: bool) -> np.ndarray:
    """The gradient by the 12 parameters, from 3×4 moments of the force; only its rotation and shift if `rigid`."""
    if rigid:
        moments[:, :3] = (moments[:, :3] - moments[:, :3].T) / 2
    return moments.ravel()


def _bfgs_update(inverse_hessian: np.ndarray | None, move: np.ndarray, change: np.ndarray) -> np.ndarray | None:
    """The next estimate of the inverse Hessian; None while the score is not yet concave along the moves."""
    agreement = move @ change
    if agreement <= 1e-12:
        return None
    if inverse_hessian is None:
        inverse_hessian = np.eye(12) * agreement / (change @ change)
    correction = np.eye(12) - np.outer(move, change) / agreement
    return correction @ inverse_hessian @ correction.T + np.outer(move, move) / agreement


def _bounded_move(inverse_hessian: np.ndarray | None, slope: np.ndarray, spacing: float) -> np.ndarray:
    if inverse_hessian is None:
        return slope * 0.2 * spacing / (np.linalg.norm(slope) + 1e-3)
    move = inverse_hessian @ slope
    return move / max(1.0, float(np.linalg.norm(move)) / (_LONGEST_STEP * spacing))


def _moved(affines: HalfwayAffines, generator: np.ndarray) -> HalfwayAffines:
    """Move the two sides apart by the Cayley transform of a 4×4 generator, which keeps rotations exact."""
    half = np.linalg.solve(np.eye(4) - generator / 2, np.eye(4) + generator / 2)
    return HalfwayAffines(affines.to_fixed @ np.linalg.inv(half), affines.to_moving @ half)


_CLEARLY_BETTER = 1.05


class NormalisedImage(NamedTuple):
    """A brain in its own world (LPS mm): its images, [n, 3] points throughout it, and a 4×4 from MNI152 to there."""

    pyramid: Pyramid
    points: np.ndarray
    mni_affine: np.ndarray


def halfway_bounding_grid(fixed: NormalisedImage, moving: NormalisedImage, affines: HalfwayAffines) -> Grid:
    """An 8 mm halfway grid along the world's axes that holds both brains whole, with a margin."""
    sides = zip(affines, (fixed, moving), strict=True)
    points = np.concatenate([apply_affine(np.linalg.inv(frame), brain.points) for frame, brain in sides])
    return Grid.around(points, margin=4, spacing=8)


def fit_pair(
    fixed: NormalisedImage, moving: NormalisedImage, *, rigid: bool, initial: np.ndarray | None = None
) -> HalfwayAffines:
    """The frames that align two brains. Their halfway space is close to MNI152, unless the poses proved wrong.

    It starts from `initial` (4×4, fixed to moving points), or else from the poses, unless another start ends better.
    """
    preferred, *others = [
        fit_linear(
            fixed.pyramid, moving.pyramid, start, halfway_bounding_grid(fixed, moving, start), [8, 4], rigid=rigid
        ).affines
        for start in _starts(fixed, moving, rigid, initial)
    ]

    def agreement(affines: HalfwayAffines) -> float:
        """Summed, not averaged, so that regions of different sizes compare."""
        region = halfway_bounding_grid(fixed, moving, affines)
        fit = fit_linear(fixed.pyramid, moving.pyramid, affines, region, [4], rigid=rigid, steps=1)
        return fit.score * np.prod(region.shape) * np.exp(sum(map(log_volume, affines)) / 2)

    best = max(others, key=agreement)
    if agreement(best) < _CLEARLY_BETTER * agreement(preferred):
        best = preferred
    return fit_linear(
        fixed.pyramid, moving.pyramid, best, halfway_bounding_grid(fixed, moving, best), [2], rigid=rigid
    ).affines


def fit_rigid_intrasubject(fixed: NormalisedImage, moving: NormalisedImage, affines: HalfwayAffines) -> HalfwayAffines:
    """The rigid frames of one person's two scans, from `affines` that are nearly right."""
    middle = apply_affine(np.linalg.inv(affines.to_fixed), fixed.points.mean(axis=0))
    start = HalfwayAffines(*(nearest_rigid(frame, middle) for frame in affines))
    return fit_linear(
        fixed.pyramid, moving.pyramid, start, halfway_bounding_grid(fixed, moving, start), [2], rigid=True
    ).affines


def nearest_rigid(matrix: np.ndarray, point: np.ndarray) -> np.ndarray:
    """The 4×4 rotation and shift that agrees with `matrix` at a point."""
    return affine(nearest_orthogonal(matrix[:3, :3]), point, apply_affine(matrix, point))


def _starts(
    fixed: NormalisedImage, moving: NormalisedImage, rigid: bool, initial: np.ndarray | None
) -> list[HalfwayAffines]:
    """The user's; both brains posed in MNI152; as the headers turn them, centre on centre; and as they place them."""
    centres = [brain.points.mean(axis=0) for brain in (fixed, moving)]
    mni_affines = [fixed.mni_affine, moving.mni_affine]
    middle = np.mean(
        [
            apply_affine(np.linalg.inv(mni_affine), centre)
            for mni_affine, centre in zip(mni_affines, centres, strict=True)
        ],
        axis=0,
    )
    if rigid:
        mni_affines = [nearest_rigid(mni_affine, middle) for mni_affine in mni_affines]
    in_place = affine(1.0, middle, np.mean(centres, axis=0))
    starts = [HalfwayAffines(*mni_affines), HalfwayAffines(*(affine(1.0, middle, centre) for centre in centres))]
    if initial is not None:
        if rigid:
            initial = nearest_rigid(initial, centres[0])
        # The larger brain is the more likely to be whole, and so to be posed well.
        to_fixed = (
            mni_affines[0] if len(fixed.points) >= len(moving.points) else np.linalg.inv(initial) @ mni_affines[1]
        )
        starts.insert(0, HalfwayAffines(to_fixed, initial @ to_fixed))
    overlapping = np.linalg.norm(centres[0] - centres[1]) < 80
    return [*starts, HalfwayAffines(in_place, in_place)] if overlapping else starts
