"""Which of two registered scans an image lies on, by its grid and by the voxels that it marks. It needs only NumPy.

All grids and points are in mm in one world, which may be LPS or RAS.
"""

from typing import NamedTuple

import numpy as np

from cictm.geometry.grid import Grid

NEAR_BRAIN_MM = 4  # brain masks differ by this much
MOST_OUTSIDE = 0.02  # fraction of the labelled volume
UNRELATED, ON_LATTICE, SAME = range(3)
_CLEARLY_MORE = 3  # times as much outside one brain as outside the other


class ScanMask(NamedTuple):
    """A brain mask: [z, y, x] `voxels` on a scan's full grid, and their 4×4 `matrix` from (x, y, z) indices to mm."""

    voxels: np.ndarray
    matrix: np.ndarray

    @property
    def grid(self) -> Grid:
        """The scan's grid."""
        return Grid(self.voxels.shape, self.matrix)

    def holds(self, points: np.ndarray) -> np.ndarray:
        """Which of [n, 3] points in mm lie in the brain."""
        return self.grid.nearest_values(self.voxels, points) > 0

    def is_near(self, points: np.ndarray) -> np.ndarray:
        """Which of [n, 3] points in mm lie in the brain, or as near it as two programs' brain masks differ."""
        steps = NEAR_BRAIN_MM * np.vstack([np.zeros(3), np.eye(3), -np.eye(3)])
        return np.asarray(np.any([self.holds(points + step) for step in steps], axis=0))


def fits_target_better(image: Grid | None, points: np.ndarray, source: ScanMask, target: ScanMask) -> bool:
    """Whether an image, which marks a sample of [n, 3] `points` (mm), seems to belong to the target scan.

    An image that was made on a scan has that scan's voxels, and labels of a brain lie on that brain. `image` is None
    if its voxels lie on no regular grid in the world.
    """
    closer = 0 if image is None else grid_relation(image, target.grid) - grid_relation(image, source.grid)
    if closer < 0 or not len(points):
        return closer > 0
    off_source = np.mean(~source.is_near(points))
    off_target = np.mean(~target.is_near(points))
    if closer > 0:
        return bool(off_target <= MOST_OUTSIDE + _CLEARLY_MORE * off_source)
    return bool(off_source > MOST_OUTSIDE + _CLEARLY_MORE * off_target)


def grid_relation(image: Grid, scan: Grid) -> int:
    """`SAME` for the scan's own grid, `ON_LATTICE` for one that is cropped or flipped from it, or else `UNRELATED`."""
    to_index = scan.inverse @ image.matrix
    if not np.allclose(to_index, np.rint(to_index), rtol=0, atol=1e-3):
        return UNRELATED
    return SAME if image.shape == scan.shape and np.array_equal(np.rint(to_index), np.eye(4)) else ON_LATTICE
