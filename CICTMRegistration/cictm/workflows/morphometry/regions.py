"""Labels on the fixed image, and the volume that each has in a scan."""

from collections.abc import Iterator
from itertools import product

import numpy as np
from scipy import sparse

from cictm.geometry.affines import apply_affine
from cictm.geometry.grid import Grid
from cictm.geometry.volume import Volume
from cictm.io.images import Source
from cictm.io.label_maps import POINTS_AT_ONCE, LabelMap


class Atlas(LabelMap):
    """An atlas on the fixed image, whose regions' volumes can be measured in each scan from its Jacobian.

    The labels may be on any grid in the world of the brain `mask`, which is on the maps' grid. `outside` names the
    regions that reach beyond the brain. `sample` ([n, 3], LPS mm) has some labelled points, from below upwards.
    """

    def __init__(self, source: Source, mask: Volume) -> None:
        super().__init__(source, "label_")
        self.outside = self.check_on(mask, "fixed image")
        sampled = [
            apply_affine(self.grid.matrix, indices[:: 1 + len(indices) // 1000]) for _, indices in self.labelled()
        ]
        self.sample = np.array(sorted(np.concatenate(sampled), key=lambda point: point[2]))
        self._voxels, self._weights = self._overlaps(mask.grid)

    def volumes(self, log_jacobian: np.ndarray, affine_log_volume: float) -> np.ndarray:
        """[region] in the scan's own mm³, from its unsmoothed [z, y, x] map: the integral of det J over each."""
        return np.asarray(self._weights @ np.exp(log_jacobian.ravel()[self._voxels]) * np.exp(affine_log_volume))

    def _overlaps(self, grid: Grid) -> tuple[np.ndarray, sparse.csr_array]:
        """The flat indices of the voxels of `grid` that the labels touch, and [region, such voxel] in fixed mm³.

        A label's voxel is cut into pieces no larger than the map's voxels, and each piece is shared between the eight
        around it. Resampling the labels instead would change their volumes.
        """
        to_index = grid.inverse @ self.grid.matrix
        cuts = np.ceil(np.linalg.norm(to_index[:3, :3], axis=0) - 1e-3).clip(1).astype(int)
        offsets = (np.array(list(np.ndindex(*cuts))) + 0.5) / cuts - 0.5
        shape = len(self.names), int(np.prod(grid.shape))
        total = sparse.csr_array(shape)
        for regions, indices in self.labelled():
            for some in np.array_split(offsets, min(len(offsets), 1 + len(offsets) * len(indices) // POINTS_AT_ONCE)):
                points = apply_affine(to_index, indices[:, None] + some).reshape(-1, 3)
                points = points.round(3).clip(0, grid.size - 1)
                rows = np.repeat(regions, len(some))
                for weights, voxels in _corners(points, grid):
                    kept = weights > 0
                    total += sparse.csr_array((weights[kept], (rows[kept], voxels[kept])), shape)
        voxels, renumbered = np.unique(total.indices, return_inverse=True)
        return voxels, sparse.csr_array((total.data * self.grid.voxel_volume / len(offsets), renumbered, total.indptr))


def _corners(points: np.ndarray, grid: Grid) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For each of the eight voxels around [n, 3] indices (x, y, z): its trilinear weight and its flat index."""
    strides = np.cumprod([1, *grid.size[:2]])
    low = np.floor(points)
    first = low.astype(np.int64) @ strides
    beyond = (points - low).T
    weights = np.stack([1 - beyond, beyond])
    for x, y, z in product((0, 1), repeat=3):
        yield weights[x, 0] * weights[y, 1] * weights[z, 2], first + strides @ (x, y, z)
