"""Labels on the fixed image, and the volume that each has in a scan."""

from collections import Counter
from collections.abc import Iterator
from itertools import product

import numpy as np
from scipy import ndimage, sparse

from cictm.errors import InputError
from cictm.files import segmentations
from cictm.files.reading import Source, path_of, read_voxels
from cictm.geometry import Grid, Volume
from cictm.geometry.affines import move
from cictm.labels import looks_like_labels

_NEAR_MM = 4  # brain masks differ by this much
_MOST_OUTSIDE = 0.02  # share of the labelled volume
_POINTS_AT_ONCE = 2**20


class Regions:
    """From a label map or a .seg.nrrd on any grid in the world of the brain `mask`, which is on the maps' grid.

    `names` has one for each region. `outside` names those that reach beyond the brain. `sample` ([n, 3], LPS mm) has
    some of the labelled points, from below upwards.
    """

    def __init__(self, source: Source, mask: Volume) -> None:
        path = path_of(source)
        subject = f"The label map {str(source)!r}" if path else "The label map"
        self._layers, self._grid, segments = _read(source, subject)
        self._values = [np.setdiff1d(layer, [0]) for layer in self._layers]
        self.names = _names(self._values, segments)
        if not self.names:
            raise InputError(f"{subject} is empty: every voxel is 0.")
        near, volumes, astray = _surroundings(mask), np.zeros(len(self.names)), np.zeros(len(self.names))
        sampled = []
        for regions, indices in self._labelled():
            sampled.append(move(self._grid.matrix, indices[:: 1 + len(indices) // 1000]))
            is_near = _nearest(near.array, move(near.grid.inverse @ self._grid.matrix, indices))
            volumes += np.bincount(regions, minlength=len(volumes))
            astray += np.bincount(regions, 1 - is_near, minlength=len(volumes))
        if (share := astray.sum() / volumes.sum()) > _MOST_OUTSIDE:
            raise InputError(
                f"{subject} does not lie on the cohort's fixed brain: {100 * share:.0f} % of it is outside. "
                "Give labels that were made on the fixed image, and remove any that are not of the brain."
            )
        self.outside = [name for name, much in zip(self.names, astray > _MOST_OUTSIDE * volumes, strict=True) if much]
        self.sample = np.array(sorted(np.concatenate(sampled), key=lambda point: point[2]))
        self._voxels, self._weights = self._overlaps(mask.grid)

    def volumes(self, log_jacobian: np.ndarray, affine_log_volume: float) -> np.ndarray:
        """[region] in the scan's own mm³, from its unsmoothed [z, y, x] map: the integral of det J over each."""
        return np.asarray(self._weights @ np.exp(log_jacobian.ravel()[self._voxels]) * np.exp(affine_log_volume))

    def numbers_at(self, points: np.ndarray) -> np.ndarray:
        """[layer, n]: the number of the region that holds each of [n, 3] points in LPS mm, or -1."""
        indices, numbers, first = move(self._grid.inverse, points), [], 0
        for layer, values in zip(self._layers, self._values, strict=True):
            found = _nearest(layer, indices)
            numbers.append(np.where(found, first + np.searchsorted(values, found), -1))
            first += len(values)
        return np.array(numbers)

    def _labelled(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """In parts, for each labelled voxel: its region's number, and its [n, 3] index (x, y, z)."""
        first = 0
        for layer, values in zip(self._layers, self._values, strict=True):
            marked = np.flatnonzero(layer)
            for part in np.array_split(marked, 1 + len(marked) // _POINTS_AT_ONCE):
                where = np.unravel_index(part, layer.shape)
                yield first + np.searchsorted(values, layer[where]), np.column_stack(where[::-1])
            first += len(values)

    def _overlaps(self, grid: Grid) -> tuple[np.ndarray, sparse.csr_array]:
        """The flat indices of the voxels of `grid` that the labels touch, and [region, such voxel] in fixed mm³.

        A label's voxel is cut into pieces no larger than the map's voxels, and each piece is shared between the eight
        around it. Resampling the labels instead would change their volumes.
        """
        to_index = grid.inverse @ self._grid.matrix
        cuts = np.ceil(np.linalg.norm(to_index[:3, :3], axis=0) - 1e-3).clip(1).astype(int)
        offsets = (np.array(list(np.ndindex(*cuts))) + 0.5) / cuts - 0.5
        shape = len(self.names), int(np.prod(grid.shape))
        total = sparse.csr_array(shape)
        for regions, indices in self._labelled():
            for some in np.array_split(offsets, min(len(offsets), 1 + len(offsets) * len(indices) // _POINTS_AT_ONCE)):
                points = np.round(move(to_index, indices[:, None] + some), 3).reshape(-1, 3).clip(0, grid.size - 1)
                rows = np.repeat(regions, len(some))
                for shares, voxels in _corners(points, grid):
                    kept = shares > 0
                    total += sparse.csr_array((shares[kept], (rows[kept], voxels[kept])), shape)
        voxels, renumbered = np.unique(total.indices, return_inverse=True)
        return voxels, sparse.csr_array((total.data * self._grid.voxel_volume / len(offsets), renumbered, total.indptr))


def _read(source: Source, subject: str) -> tuple[np.ndarray, Grid, dict[str, str]]:
    """[layer, z, y, x] labels, their grid, and the fields on any segments."""
    path = path_of(source)
    if path and path.name.lower().endswith(segmentations.SUFFIX):
        layers, grid, segments = segmentations.read_segmentation(path)
        return np.moveaxis(layers, -1, 0), grid, segments
    voxels, grid = read_voxels(source, "label map")
    voxels = np.nan_to_num(voxels, copy=False, posinf=0, neginf=0)
    if not looks_like_labels(voxels):
        raise InputError(f"{subject} looks like a scan or a map of probabilities; give whole numbers, one a region.")
    return voxels[None], grid, {}


def _names(values: list[np.ndarray], segments: dict[str, str]) -> list[str]:
    """A segment's name, or label_17 for the value 17. Segments of one name are numbered."""
    given = {
        (segments.get(f"{segment}_Layer", "0"), segments.get(f"{segment}_LabelValue")): name
        for key, name in segments.items()
        if (segment := key.removesuffix("_Name")) != key
    }
    names = [
        given.get((str(layer), f"{value:.0f}")) or f"label_{value:.0f}"
        for layer, in_layer in enumerate(values)
        for value in in_layer
    ]
    counts = Counter(names)
    return [f"{name} ({number})" if counts[name] > 1 else name for number, name in enumerate(names, start=1)]


def _surroundings(mask: Volume) -> Volume:
    """1 in the brain and near it, every 2 mm."""
    brain = mask.on(mask.grid.with_spacing(2))
    return Volume.from_array(ndimage.distance_transform_edt(brain.array < 0.5, sampling=2) <= _NEAR_MM, brain.grid)


def _nearest(voxels: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """What a [z, y, x] array holds at [n, 3] indices (x, y, z), and 0 beyond it."""
    return np.asarray(ndimage.map_coordinates(voxels, indices.T[::-1], order=0, mode="grid-constant"))


def _corners(points: np.ndarray, grid: Grid) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For each of the eight voxels around [n, 3] indices (x, y, z): its trilinear weight and its flat index."""
    low, strides = np.floor(points), np.cumprod([1, *grid.size[:2]])
    beyond, first = (points - low).T, low.astype(np.int64) @ strides
    weights = np.stack([1 - beyond, beyond])
    for x, y, z in product((0, 1), repeat=3):
        yield weights[x, 0] * weights[y, 1] * weights[z, 2], first + strides @ (x, y, z)
