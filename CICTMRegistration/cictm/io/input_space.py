"""Which of two registered scans an image lies on, by its grid and by the voxels that it marks. It needs only NumPy.

Every 4×4 `matrix` takes (x, y, z) indices to mm in one world, which may be LPS or RAS.
"""

from typing import NamedTuple

import numpy as np

NEAR_BRAIN_MM = 4  # brain masks differ by this much
MOST_OUTSIDE = 0.02  # share of the labelled volume
UNRELATED, ON_LATTICE, SAME = range(3)
_CLEARLY_MORE = 3  # times as much outside one brain as outside the other


class Lattice(NamedTuple):
    """The [z, y, x] `shape` of an image, and its `matrix`."""

    shape: tuple[int, ...]
    matrix: np.ndarray


class ScanMask(NamedTuple):
    """[z, y, x] `voxels` on a scan's whole grid, which are not 0 in its brain, and their `matrix`."""

    voxels: np.ndarray
    matrix: np.ndarray

    @property
    def lattice(self) -> Lattice:
        """The scan's grid."""
        return Lattice(self.voxels.shape, self.matrix)

    def holds(self, points: np.ndarray) -> np.ndarray:
        """Which of [n, 3] points in mm lie in the brain."""
        to_index = np.linalg.inv(self.matrix)
        indices = np.floor(points @ to_index[:3, :3].T + to_index[:3, 3] + 0.5)[:, ::-1]
        inside = np.asarray(((indices >= 0) & (indices < self.voxels.shape)).all(axis=1))
        inside[inside] = self.voxels[tuple(indices[inside].astype(int).T)] > 0
        return inside

    def is_near(self, points: np.ndarray) -> np.ndarray:
        """Which of them lie in it, or no farther from it than two programs' brain masks differ."""
        steps = NEAR_BRAIN_MM * np.vstack([np.zeros(3), np.eye(3), -np.eye(3)])
        return np.asarray(np.any([self.holds(points + step) for step in steps], axis=0))


def fits_target_better(image: Lattice | None, points: np.ndarray, source: ScanMask, target: ScanMask) -> bool:
    """Whether an image, which marks a sample of [n, 3] `points` (mm), seems to belong to the target scan.

    An image that was made on a scan has that scan's voxels, and labels of a brain lie on that brain. `image` is None
    if its voxels lie on no regular grid in the world.
    """
    closer = 0 if image is None else kinship(image, target.lattice) - kinship(image, source.lattice)
    if closer < 0 or not len(points):
        return closer > 0
    off_source = np.mean(~source.is_near(points))
    off_target = np.mean(~target.is_near(points))
    if closer > 0:
        return bool(off_target <= MOST_OUTSIDE + _CLEARLY_MORE * off_source)
    return bool(off_source > MOST_OUTSIDE + _CLEARLY_MORE * off_target)


def kinship(image: Lattice, scan: Lattice) -> int:
    """Whether an image has the scan's grid, or has its voxel centres on the scan's, as after cropping or flipping."""
    to_index = np.linalg.inv(scan.matrix) @ image.matrix
    if not np.allclose(to_index, np.rint(to_index), rtol=0, atol=1e-3):
        return UNRELATED
    return SAME if image.shape == scan.shape and np.array_equal(np.rint(to_index), np.eye(4)) else ON_LATTICE
