"""The one transform type: an affine after a residual displacement."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch

from cictm.geometry.affines import move
from cictm.geometry.grid import Grid
from cictm.geometry.volume import Volume

_VOXELS_PER_SLAB = 2**21


@dataclass(frozen=True, eq=False)
class Transform:
    """x ↦ affine·(x + residual(x)) in LPS mm. The residual is zero outside its grid, so this holds everywhere.

    As in ITK, a transform takes points of the output space to points of the image being resampled.
    """

    affine: np.ndarray
    residual: Volume

    @staticmethod
    def linear(affine: np.ndarray) -> "Transform":
        """A transform whose residual is zero."""
        return Transform(affine, Volume(torch.zeros(3, 3, 3, 3), Grid((3, 3, 3), np.eye(4))))

    @staticmethod
    def from_displacement(affine: np.ndarray, displacement: Volume) -> "Transform":
        """Undo `displacement_on`, given the affine part."""
        undo = np.linalg.inv(affine)
        return Transform(affine, _followed_by(undo, displacement))

    def displacement_on(self, grid: Grid) -> Volume:
        """The whole mapping, affine included, as a field of T(x) − x in LPS mm."""
        return _followed_by(self.affine, self.residual.on(grid))

    def pull(self, image: Volume, grid: Grid, *, extend: bool = False) -> Volume:
        """Resample `image` onto `grid` with one trilinear interpolation. `extend` is as in `Volume.on`."""
        result, (width, height, depth) = image.blank(grid=grid), grid.size
        slices = max(16, _VOXELS_PER_SLAB // (width * height)) if len(result) == 1 else depth
        for span, slab in grid.slabs(slices):  # the residual on all of a fine grid would be three times the result
            image.on(slab, self.affine, self.residual.on(slab).data, extend=extend, out=result[:, span])
        return Volume(result, grid)


class TransformPair(NamedTuple):
    """`forward` takes fixed points to moving points; `inverse` takes them back."""

    forward: Transform
    inverse: Transform


def _followed_by(affine: np.ndarray, field: Volume) -> Volume:
    """The displacement field of x ↦ affine·(x + field(x)), on the field's grid, in LPS mm. CPU only."""
    grid, result = field.grid, field.blank()
    by_index = (affine[:3, :3] - np.eye(3)) @ grid.steps
    first = move(affine, grid.matrix[:3, 3]) - grid.matrix[:3, 3]
    torch.mm(torch.from_numpy(affine[:3, :3]).float(), field.data.reshape(3, -1), out=result.view(3, -1))
    z, y, x = np.ogrid[: grid.shape[0], : grid.shape[1], : grid.shape[2]]
    for component, (a, b, c), start in zip(result.numpy(), by_index, first, strict=True):
        component += (a * x + b * y).astype(np.float32)
        component += (c * z + start).astype(np.float32)
    return Volume(result, grid)
