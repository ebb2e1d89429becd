"""The one transform type: an affine after a residual displacement."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from scipy import ndimage

from cictm.geometry.affines import apply_affine
from cictm.geometry.grid import Grid
from cictm.geometry.volume import Volume

_VOXELS_PER_SLAB = 2**21
_SLICES_AT_A_TIME = 16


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
        """The transform with this affine part that moves points by `displacement`, a field of T(x) − x in LPS mm."""
        return Transform(affine, _followed_by(np.linalg.inv(affine), displacement, displacement.grid))

    def displacement_on(self, grid: Grid) -> Volume:
        """The complete mapping, affine included, as a field of T(x) − x in LPS mm."""
        return _followed_by(self.affine, self.residual, grid)

    def transform_points(self, points: np.ndarray) -> np.ndarray:
        """Where [n, 3] points in LPS mm are taken, with the residual interpolated trilinearly. CPU only."""
        grid = self.residual.grid
        indices = apply_affine(grid.inverse, points).T[::-1]
        parts = [ndimage.map_coordinates(part, indices, order=1, mode="nearest") for part in self.residual.data.numpy()]
        return apply_affine(self.affine, points + np.column_stack(parts) * grid.contains(points)[:, None])

    def warp(self, image: Volume, grid: Grid, *, extend: bool = False) -> Volume:
        """Resample `image` onto `grid` with one trilinear interpolation. With `extend`, its edge goes on."""
        result = image.blank(grid=grid)
        width, height, depth = grid.size
        slices = max(_SLICES_AT_A_TIME, _VOXELS_PER_SLAB // (width * height)) if len(result) == 1 else depth
        for span, slab in grid.slabs(slices):  # the residual on all of a fine grid would be three times the result
            image.resample(slab, self.affine, self.residual.resample(slab).data, extend=extend, out=result[:, span])
        return Volume(result, grid)


class TransformPair(NamedTuple):
    """Both directions of a mapping: `forward` takes fixed points to moving points, and `inverse` takes them back."""

    forward: Transform
    inverse: Transform


def _followed_by(affine: np.ndarray, field: Volume, grid: Grid) -> Volume:
    """The displacement field of x ↦ affine·(x + field(x)) on a grid, in LPS mm. CPU only."""
    result = field.blank(grid=grid)
    linear = torch.from_numpy(affine[:3, :3]).float()
    by_index = (affine[:3, :3] - np.eye(3)) @ grid.axis_vectors
    for span, slab in grid.slabs(_SLICES_AT_A_TIME):
        vectors = field.data[:, span] if grid.same_as(field.grid) else field.resample(slab).data
        result[:, span] = torch.tensordot(linear, vectors, dims=1)
        first = apply_affine(affine, slab.matrix[:3, 3]) - slab.matrix[:3, 3]
        z, y, x = np.ogrid[: slab.shape[0], : slab.shape[1], : slab.shape[2]]
        for component, (a, b, c), start in zip(result[:, span].numpy(), by_index, first, strict=True):
            component += (a * x + b * y).astype(np.float32)
            component += (c * z + start).astype(np.float32)
    return Volume(result, grid)
