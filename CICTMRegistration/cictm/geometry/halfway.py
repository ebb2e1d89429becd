"""The halfway space, the midpoint of a symmetric registration, where neither scan is preferred.

A halfway point y lies at to_fixed·(y − h(y)) in the fixed scan and at to_moving·(y + h(y)) in the
moving one. Swapping the scans swaps the two matrices and negates the *halfway field* h.
"""

from typing import NamedTuple

import numpy as np

from cictm.geometry.affines import apply_affine, nearest_rigid
from cictm.geometry.grid import Grid
from cictm.geometry.volume import Volume
from cictm.kernels import primitives

HALFWAY_SIGNS = (-1, 1)  # of h, on the fixed and on the moving side


class HalfwayAffines(NamedTuple):
    """4×4 matrices from the halfway space to each scan's world, all in LPS mm."""

    to_fixed: np.ndarray
    to_moving: np.ndarray

    @property
    def affine(self) -> np.ndarray:
        """4×4 from fixed points to moving points."""
        return self.to_moving @ np.linalg.inv(self.to_fixed)

    def nearest_rigid(self, point: np.ndarray) -> "HalfwayAffines":
        """The two rotations and shifts that agree with these matrices at a halfway point."""
        return HalfwayAffines(nearest_rigid(self.to_fixed, point), nearest_rigid(self.to_moving, point))

    def midpoint(self, in_fixed: np.ndarray, in_moving: np.ndarray) -> np.ndarray:
        """The halfway point in the middle between a point of the fixed world and one of the moving world."""
        from_fixed = apply_affine(np.linalg.inv(self.to_fixed), in_fixed)
        return (from_fixed + apply_affine(np.linalg.inv(self.to_moving), in_moving)) / 2


def halfway_to_displacement(field: Volume, sign: int, to_scan: np.ndarray, grid: Grid) -> Volume:
    """Turn a halfway field into the residual of one direction, solved at the voxels of `grid`.

    With `sign` +1, `to_scan` is to_fixed, `grid` lies in the fixed world and the result r (LPS mm) gives
    the forward map affine·(x + r(x)). With −1 and to_moving it gives the inverse in the same way.
    The field's grid has cubic voxels along the world's axes.
    """
    matrix = field.grid.inverse @ np.linalg.inv(to_scan) @ grid.matrix
    push = sign / field.grid.spacing[0]
    gain = 2 * sign * to_scan[:3, :3]
    return Volume(primitives.invert_field(field.blank(grid=grid), field.data, matrix, push, gain), grid)


def halfway_from_displacements(forward: Volume, backward: Volume) -> Volume:
    """The halfway field that agrees best with a fixed-to-moving and a moving-to-fixed displacement.

    All three are in mm of the halfway space, on one grid. If the two invert each other, it is exact.
    """
    field = (forward.data - backward.data) / 4
    for _ in range(4):
        from_fixed = forward.resample(forward.grid, field=field, scale=-1, extend=True)
        from_moving = backward.resample(forward.grid, field=field, extend=True)
        field = (from_fixed.data - from_moving.data) / 4
    return Volume(field, forward.grid)
