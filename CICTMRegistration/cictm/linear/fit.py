"""A rigid or affine fit in which both images move, by equal and opposite amounts."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cictm import kernels
from cictm.geometry import Frames, Grid
from cictm.geometry.affines import affine
from cictm.similarity import LocalCorrelation, Pyramid

_LEVER_MM = 45.0  # a unit of the matrix parameters moves a point this far from the centre by 1 mm
_LONGEST_STEP = 0.5  # of a voxel, on each side
_SETTLED = 0.004  # of a voxel


class LinearFit(NamedTuple):
    """`score` is the mean squared local correlation in the region, at the last spacing."""

    frames: Frames
    score: float


def fit_linear(
    fixed: Pyramid,
    moving: Pyramid,
    frames: Frames,
    region: Grid,
    spacings: Sequence[int],
    *,
    rigid: bool,
    steps: int = 30,
    settled: float = _SETTLED,
) -> LinearFit:
    """Improve `frames` inside `region`, a halfway grid along the world's axes, at each of `spacings` (mm) in turn.

    The optimiser is BFGS with a bounded step and no line search. It follows the gradient alone,
    because the score itself would reward stretching a cut-off scan over more of the other one.
    It ends at a step shorter than `settled` voxels.
    """
    score = 0.0
    for spacing in spacings:
        cells = region.with_spacing(2 * spacing)
        correlation = LocalCorrelation(fixed.levels[spacing], moving.levels[spacing], cells)
        levers = affine(1 / _LEVER_MM, source=cells.centre)
        move, slope_before, curvature = np.zeros(12), np.zeros(12), None
        for _ in range(steps):
            score = kernels.first_moments(correlation.measure(frames))[0, 3] / np.prod(cells.shape)
            slope = _slope(kernels.first_moments(correlation.force()) @ (levers @ cells.matrix).T, rigid)
            curvature = _bfgs_update(curvature, move, slope_before - slope)
            move, slope_before = _bounded_move(curvature, slope, spacing), slope
            frames = _moved(frames, np.vstack([move.reshape(3, 4) @ levers, np.zeros(4)]))
            if np.linalg.norm(move) < settled * spacing:
                break
    return LinearFit(frames, float(score))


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


def _moved(frames: Frames, generator: np.ndarray) -> Frames:
    """Move the two sides apart by the Cayley transform of a 4×4 generator, which keeps rotations exact."""
    half = np.linalg.solve(np.eye(4) - generator / 2, np.eye(4) + generator / 2)
    return Frames(frames.to_fixed @ np.linalg.inv(half), frames.to_moving @ half)
