"""An image or a vector field on a grid."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from cictm.geometry.affines import apply_affine
from cictm.geometry.grid import Grid
from cictm.kernels import primitives


@dataclass(frozen=True, eq=False)
class Volume:
    """Float32 `data`, [channel, z, y, x] on a grid: one channel in an image, three (x, y, z in LPS mm) in a field."""

    data: Tensor
    grid: Grid

    @staticmethod
    def from_array(array: np.ndarray, grid: Grid) -> Volume:
        """An image from a [z, y, x] array of any real type."""
        return Volume(torch.from_numpy(np.ascontiguousarray(array, np.float32))[None], grid)

    @staticmethod
    def coverage(grid: Grid) -> Volume:
        """The field of view of `grid` as an image: a single voxel of that size, whose value is 1."""
        return Volume(torch.ones(1, 1, 1, 1), Grid.centred(grid.centre, [1, 1, 1], grid.axis_vectors * grid.size))

    @property
    def array(self) -> np.ndarray:
        """The first channel as a [z, y, x] array, which shares memory with a volume on the CPU."""
        return self.data[0].cpu().numpy()

    def to(self, device: torch.device | str) -> Volume:
        """This volume on a device."""
        return Volume(self.data.to(device), self.grid)

    def blank(self, channels: int | None = None, grid: Grid | None = None) -> Tensor:
        """Uninitialised storage on the same device, by default of the same size."""
        shape = (channels or len(self.data), *(grid or self.grid).shape)
        if self.data.is_cpu:  # NumPy asks for huge pages, which makes first use several times cheaper
            return torch.from_numpy(np.empty(shape, np.float32))
        return self.data.new_empty(shape)

    def resample(
        self,
        grid: Grid,
        affine: np.ndarray | None = None,
        field: Tensor | None = None,
        *,
        scale: float = 1.0,
        extend: bool = False,
        out: Tensor | None = None,
        spans: Tensor | None = None,
    ) -> Volume:
        """Resample trilinearly: the result at world point x is this volume at affine·(x + scale·field(x)).

        `affine` (4×4, LPS mm) takes `grid`'s space to this volume's. `field` is in mm, with a vector per
        voxel or per 2×2×2 cell of `grid`. Outside, the volume is zero, or with `extend` its nearest
        value. The values of a vector volume are not rotated. `spans` are as in `primitives.sample`.
        """
        if affine is None and field is None and out is None and grid.same_as(self.grid):
            return self
        to_index = self.grid.inverse if affine is None else self.grid.inverse @ affine
        out = self.blank(grid=grid) if out is None else out
        push = scale * to_index[:3, :3]
        primitives.sample(out, self.data, to_index @ grid.matrix, field, push, extend=extend, spans=spans)
        return Volume(out, grid)

    def blurred(self, sigma: float | np.ndarray) -> Volume:
        """A copy after a Gaussian filter, with `sigma` in mm: one for all axes, or one each for x, y and z."""
        taps = [primitives.gaussian_taps(voxels) for voxels in sigma / self.grid.spacing]
        return Volume(primitives.blur(self.blank(), self.data, taps), self.grid)

    def coarsened(self, spacing: float) -> Volume:
        """A copy that is filtered and resampled to `spacing` mm along the axes that are clearly finer than that."""
        old = self.grid.spacing
        new = np.where(old < 0.8 * spacing, spacing, old)
        if np.array_equal(new, old):
            return self
        return self.blurred(0.42 * np.sqrt(new**2 - old**2)).resample(self.grid.with_spacing(new), extend=True)

    def points(self, above: float = 0.5) -> np.ndarray:
        """[n, 3]: the centres, in LPS mm, of the voxels whose first channel exceeds `above`."""
        return apply_affine(self.grid.matrix, np.argwhere(self.array > above)[:, ::-1])

    def nearest_values(self, points: np.ndarray) -> np.ndarray:
        """[n]: the first channel at the voxel that is nearest to each of [n, 3] points in LPS mm, however far."""
        return self.grid.nearest_values(self.array, points, extend=True)

    def jacobians(self) -> Volume:
        """For a displacement field d: the Jacobian determinant of x ↦ x + d(x), and the fold test's two channels."""
        return Volume(primitives.jacobians(self.blank(), self.data, self.grid.axis_vectors), self.grid)
