"""Symmetric rigid and affine registration: both images move, by equal and opposite amounts."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cictm.geometry.affines import affine, apply_affine, log_volume, nearest_rigid
from cictm.geometry.grid import Grid
from cictm.geometry.halfway import HalfwayAffines
from cictm.geometry.pyramid import Pyramid
from cictm.geometry.volume import Volume
from cictm.kernels import primitives
from cictm.registration.similarity import SquaredLNCC

_LEVER_MM = 45.0  # a unit of the matrix parameters moves a point this far from the centre by 1 mm
_STEPS = 30
_LONGEST_STEP = 0.5  # of a voxel, on each side
_SETTLED = 0.004  # of a voxel
_CLEARLY_BETTER = 1.05
_OVERLAPPING_MM = 80  # between the centres of two brains
_MNI_AFFINES_AGREE_MM = 6  # on average over the brain


class LinearFit(NamedTuple):
    """The outcome of a linear fit. `score` is the mean squared LNCC in the region, at the last spacing."""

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
    steps: int = _STEPS,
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
        lncc = SquaredLNCC(fixed.levels[spacing], moving.levels[spacing], cells)
        levers = affine(1 / _LEVER_MM, source=cells.centre)
        move = slope_before = np.zeros(12)
        inverse_hessian = None
        for _ in range(steps):
            score = primitives.first_moments(lncc.value(affines))[0, 3] / np.prod(cells.shape)
            slope = _slope(primitives.first_moments(lncc.gradient()) @ (levers @ cells.matrix).T, rigid)
            inverse_hessian = _bfgs_update(inverse_hessian, move, slope_before - slope)
            move = _bounded_move(inverse_hessian, slope, spacing)
            slope_before = slope
            affines = _moved(affines, np.vstack([move.reshape(3, 4) @ levers, np.zeros(4)]))
            if np.linalg.norm(move) < settled * spacing:
                break
    return LinearFit(affines, float(score))


def _slope(moments: np.ndarray, rigid: bool) -> np.ndarray:
    """The gradient by the 12 parameters, from 3×4 moments of the LNCC's; only its rotation and shift if `rigid`."""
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


class NormalisedImage(NamedTuple):
    """A preprocessed brain in its own world (LPS mm), as the optimisers need it."""

    pyramid: Pyramid
    points: np.ndarray  # [n, 3], throughout the brain
    mni_affine: np.ndarray  # 4×4 from MNI152 to that world
    excluded: Volume | None = None  # 0 or 1
    features: Volume | None = None  # of the anatomy network


def halfway_bounding_grid(fixed: NormalisedImage, moving: NormalisedImage, affines: HalfwayAffines) -> Grid:
    """An 8 mm halfway grid along the world's axes that holds all of both brains, with a margin."""
    return Grid.around(_halfway_points(fixed, moving, affines), margin=4, spacing=8)


def mni_affines_agree(fixed: NormalisedImage, moving: NormalisedImage, affines: HalfwayAffines) -> bool:
    """Whether the fit of the pair confirms the affines to MNI152 that were found for each brain alone."""
    points = _halfway_points(fixed, moving, affines)
    by_fixed = apply_affine(np.linalg.inv(fixed.mni_affine) @ affines.to_fixed, points)
    by_moving = apply_affine(np.linalg.inv(moving.mni_affine) @ affines.to_moving, points)
    return bool(np.linalg.norm(by_fixed - by_moving, axis=1).mean() < _MNI_AFFINES_AGREE_MM)


def _halfway_points(fixed: NormalisedImage, moving: NormalisedImage, affines: HalfwayAffines) -> np.ndarray:
    sides = zip(affines, (fixed, moving), strict=True)
    return np.concatenate([apply_affine(np.linalg.inv(to_scan), brain.points) for to_scan, brain in sides])


def fit_pair(
    fixed: NormalisedImage, moving: NormalisedImage, *, rigid: bool, initial: np.ndarray | None = None
) -> HalfwayAffines:
    """The affines that align two brains. Their halfway space is close to MNI152, unless a `mni_affine` proved wrong.

    It starts from `initial` (4×4, fixed to moving points), or else from MNI152, unless another start ends better.
    """

    def fit(start: HalfwayAffines, spacings: Sequence[int], steps: int = _STEPS) -> LinearFit:
        region = halfway_bounding_grid(fixed, moving, start)
        return fit_linear(fixed.pyramid, moving.pyramid, start, region, spacings, rigid=rigid, steps=steps)

    def total_score(affines: HalfwayAffines) -> float:
        """The LNCC summed, not averaged, so that regions of different sizes compare."""
        cells = np.prod(halfway_bounding_grid(fixed, moving, affines).shape)
        return fit(affines, [4], steps=1).score * cells * np.exp(sum(map(log_volume, affines)) / 2)

    preferred, *others = [fit(start, [8, 4]).affines for start in _starts(fixed, moving, rigid, initial)]
    best = max(others, key=total_score)
    if total_score(best) < _CLEARLY_BETTER * total_score(preferred):
        best = preferred
    return refit_pair(fixed, moving, best, rigid=rigid)


def refit_pair(
    fixed: NormalisedImage, moving: NormalisedImage, affines: HalfwayAffines, *, rigid: bool
) -> HalfwayAffines:
    """The last level of `fit_pair`, from `affines` that are nearly right."""
    region = halfway_bounding_grid(fixed, moving, affines)
    return fit_linear(fixed.pyramid, moving.pyramid, affines, region, [2], rigid=rigid).affines


def fit_rigid_intrasubject(fixed: NormalisedImage, moving: NormalisedImage, affines: HalfwayAffines) -> HalfwayAffines:
    """The rigid alignment of one person's two scans, from `affines` that are nearly right."""
    middle = apply_affine(np.linalg.inv(affines.to_fixed), fixed.points.mean(axis=0))
    return refit_pair(fixed, moving, affines.nearest_rigid(middle), rigid=True)


def _starts(
    fixed: NormalisedImage, moving: NormalisedImage, rigid: bool, initial: np.ndarray | None
) -> list[HalfwayAffines]:
    """Where fits start, the preferred first: the user's; both in MNI152; centre on centre; and by the headers alone."""
    fixed_centre, moving_centre = fixed.points.mean(axis=0), moving.points.mean(axis=0)
    in_mni = HalfwayAffines(fixed.mni_affine, moving.mni_affine)
    middle = in_mni.midpoint(fixed_centre, moving_centre)
    if rigid:
        in_mni = in_mni.nearest_rigid(middle)
    starts = [in_mni, HalfwayAffines(affine(1.0, middle, fixed_centre), affine(1.0, middle, moving_centre))]
    if initial is not None:
        if rigid:
            initial = nearest_rigid(initial, fixed_centre)
        # The larger brain is the more likely to be complete, and so to be aligned well to MNI152.
        fixed_is_larger = len(fixed.points) >= len(moving.points)
        to_fixed = in_mni.to_fixed if fixed_is_larger else np.linalg.inv(initial) @ in_mni.to_moving
        starts.insert(0, HalfwayAffines(to_fixed, initial @ to_fixed))
    if np.linalg.norm(fixed_centre - moving_centre) < _OVERLAPPING_MM:
        unmoved = affine(1.0, middle, (fixed_centre + moving_centre) / 2)
        starts.append(HalfwayAffines(unmoved, unmoved))
    return starts
