"""Helpers for 4×4 affine matrices, which act on column vectors (x, y, z, 1)."""

import numpy as np
from numpy.typing import ArrayLike

RAS_TO_LPS = np.diag([-1.0, -1.0, 1.0, 1.0])  # its own inverse


def affine(linear: ArrayLike = 1.0, source: ArrayLike = 0.0, target: ArrayLike = 0.0) -> np.ndarray:
    """The matrix with this linear part (3×3, or scale factors) that takes the point `source` to `target`."""
    matrix = np.eye(4)
    matrix[:3, :3] = linear if np.ndim(linear) == 2 else np.eye(3) * np.asarray(linear)
    matrix[:3, 3] = target - matrix[:3, :3] @ np.broadcast_to(source, 3)
    return matrix


def apply_affine(matrix: np.ndarray, points: ArrayLike) -> np.ndarray:
    """Apply a matrix to points of shape [..., 3]."""
    return np.einsum("ij,...j->...i", matrix[:3, :3], np.asarray(points)) + matrix[:3, 3]


def nearest_orthogonal(linear: np.ndarray) -> np.ndarray:
    """The rotation (or reflection) closest to a 3×3 matrix."""
    left, _, right = np.linalg.svd(linear)
    return left @ right


def nearest_rigid(matrix: np.ndarray, point: np.ndarray) -> np.ndarray:
    """The 4×4 rotation and shift that agrees with `matrix` at a point."""
    return affine(nearest_orthogonal(matrix[:3, :3]), point, apply_affine(matrix, point))


def log_volume(matrix: np.ndarray) -> float:
    """The natural logarithm of the factor by which a matrix enlarges volumes."""
    return float(np.linalg.slogdet(matrix[:3, :3])[1])
