"""A lattice of voxels placed in the world."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from cictm.geometry.affines import affine, apply_affine, nearest_orthogonal

FIELD_MARGIN_MM = 4
_MOST_FIELD_VECTORS = 48e6  # unless the scan itself has more voxels
_FARTHEST_MM = 160
_COARSEST_TESTED_MM = 1.3
_MOST_TESTED_POINTS = 2**25


class XformCodes(NamedTuple):
    """NIfTI's sform_code and qform_code, which name a world space.

    1 is a scanner's, 2 that of an image aligned to another, 3 Talairach, 4 MNI152 and 5 any other template's.
    """

    sform: int
    qform: int


SCANNER = XformCodes(1, 1)
ALIGNED = XformCodes(2, 2)
MNI152 = XformCodes(4, 4)
AVERAGE = "CICTM average"  # NIfTI's intent name in a study's template


@dataclass(frozen=True, eq=False)
class Grid:
    """A lattice of [z, y, x] voxels. `matrix` (4×4) takes a voxel's index (x, y, z) to its centre in LPS mm.

    `codes` name the world space. Grids that are derived from this one keep them, and NIfTI outputs state them.
    """

    shape: tuple[int, ...]
    matrix: np.ndarray
    codes: XformCodes = SCANNER

    @staticmethod
    def centred(centre: ArrayLike, size: ArrayLike, steps: ArrayLike) -> Grid:
        """`size` (x, y, z) voxels around a world point; `steps` is a spacing in mm, or 3×3 with a column per axis."""
        counts = np.asarray(size).astype(int)
        return Grid(tuple(counts[::-1].tolist()), affine(steps, (counts - 1) / 2, centre))

    @staticmethod
    def around(points: np.ndarray, margin: float, spacing: float) -> Grid:
        """A grid along the world's axes whose voxels cover [n, 3] world points and `margin` mm more.

        Points far beyond any head are not covered, since a fit to what is no brain may scatter them without end.
        """
        middle = points.mean(axis=0)
        points = points.clip(middle - _FARTHEST_MM, middle + _FARTHEST_MM)
        low, high = points.min(axis=0) - margin, points.max(axis=0) + margin
        return Grid.centred((low + high) / 2, np.ceil((high - low) / spacing), spacing)

    @property
    def size(self) -> np.ndarray:
        """Voxels along x, y and z."""
        return np.array(self.shape[::-1])

    @property
    def axis_vectors(self) -> np.ndarray:
        """3×3: column i is the step of one voxel along axis i, in LPS mm."""
        return self.matrix[:3, :3]

    @property
    def spacing(self) -> np.ndarray:
        """Voxel size along x, y and z in mm."""
        return np.linalg.norm(self.axis_vectors, axis=0)

    @property
    def direction(self) -> np.ndarray:
        """3×3: column i is the unit vector of axis i in LPS."""
        return self.axis_vectors / self.spacing

    @property
    def voxel_volume(self) -> float:
        """The volume of one voxel in mm³."""
        return float(abs(np.linalg.det(self.axis_vectors)))

    @property
    def inverse(self) -> np.ndarray:
        """4×4 from LPS mm to index (x, y, z)."""
        return np.linalg.inv(self.matrix)

    @property
    def centre(self) -> np.ndarray:
        """The middle of the grid in LPS mm."""
        return apply_affine(self.matrix, (self.size - 1) / 2)

    @property
    def corners(self) -> np.ndarray:
        """[8, 3]: the outer corners of the outermost voxels, in LPS mm."""
        return apply_affine(self.matrix, np.array(list(product((0, 1), repeat=3))) * self.size - 0.5)

    def voxel_centres(self) -> np.ndarray:
        """[z, y, x, 3]: every voxel's centre, in LPS mm."""
        return apply_affine(self.matrix, np.moveaxis(np.indices(self.shape)[::-1], 0, -1))

    def contains(self, points: np.ndarray) -> np.ndarray:
        """[n]: whether each of [n, 3] points in LPS mm lies in a voxel."""
        indices = np.floor(apply_affine(self.inverse, points) + 0.5)
        return np.asarray(((indices >= 0) & (indices < self.size)).all(axis=-1))

    def nearest_values(self, voxels: np.ndarray, points: np.ndarray, *, extend: bool = False) -> np.ndarray:
        """Nearest-neighbour interpolation of a [z, y, x] array of any type on this grid, at [..., 3] points in LPS mm.

        Beyond the grid the result is 0, or with `extend` the nearest voxel's value.
        """
        indices = np.floor(apply_affine(self.inverse, points) + 0.5)
        clipped = np.clip(indices, 0, self.size - 1)
        x, y, z = np.moveaxis(clipped.astype(int), -1, 0)
        return voxels[z, y, x] if extend else voxels[z, y, x] * (indices == clipped).all(axis=-1)

    def same_as(self, other: Grid) -> bool:
        """Whether both have the same voxels at the same positions."""
        return self.shape == other.shape and np.array_equal(self.matrix, other.matrix)

    def with_spacing(self, spacing: ArrayLike) -> Grid:
        """A grid with these axes, this centre and (to a voxel) this extent, at a new spacing in mm."""
        size = np.maximum(np.round(self.size * self.spacing / spacing), 1)
        return replace(Grid.centred(self.centre, size, self.direction * spacing), codes=self.codes)

    def window(self, start: ArrayLike, stop: ArrayLike) -> Grid:
        """The voxels from index `start` up to `stop`, both (x, y, z). It may reach outside this grid."""
        size = np.subtract(stop, start).astype(int)
        return Grid(tuple(size[::-1].tolist()), self.matrix @ affine(target=start), self.codes)

    def slabs(self, slices: int) -> Iterator[tuple[slice, Grid]]:
        """Runs of `slices` along z: where each lies in a [z, y, x] array, and its window."""
        width, height, depth = self.size
        for first in range(0, depth, slices):
            yield slice(first, first + slices), self.window([0, 0, first], [width, height, min(first + slices, depth)])

    def covering(self, points: np.ndarray, margin: int) -> Grid:
        """The window of this lattice that holds [n, 3] world points, and `margin` voxels more."""
        indices = np.round(apply_affine(self.inverse, points), 3)
        return self.window(np.floor(indices.min(axis=0)) - margin, np.ceil(indices.max(axis=0)) + margin + 1)

    def without_shear(self) -> Grid:
        """The nearest grid with perpendicular axes, which is all that ITK can hold."""
        if np.allclose(self.direction.T @ self.direction, np.eye(3), rtol=0, atol=1e-6):
            return self
        steps = nearest_orthogonal(self.direction) * self.spacing
        return replace(Grid.centred(self.centre, self.size, steps), codes=self.codes)

    def field_grid(self) -> Grid:
        """Where a saved displacement field lives: 1 mm along this grid's axes, with a margin.

        Over a coarse field of view that is far larger than a head, the spacing grows so that memory stays bounded.
        """
        plain = self.without_shear()
        count = float(self.size.prod())
        spacing = max(1.0, float(np.cbrt(count * self.voxel_volume / max(count, _MOST_FIELD_VECTORS))))
        lattice = Grid((1, 1, 1), affine(plain.direction * spacing, target=plain.matrix[:3, 3]), self.codes)
        return lattice.covering(self.corners, FIELD_MARGIN_MM)

    def fold_test_grid(self) -> Grid:
        """Where another program's transform is tested for folds: at this scan's voxels, where that has its vectors.

        Thick voxels are divided, and too many thin ones are thinned out. The world may be LPS or RAS.
        """
        stride = 1 / np.ceil(self.spacing / _COARSEST_TESTED_MM)
        while (counts := ((self.size - 1) / stride + 1e-6).astype(int) + 1).prod() > _MOST_TESTED_POINTS:
            stride[np.argmin(self.spacing * stride)] *= 2
        return Grid(tuple(counts[::-1].tolist()), self.matrix @ np.diag([*stride, 1]))
