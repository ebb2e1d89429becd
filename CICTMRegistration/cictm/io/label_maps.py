"""Label maps: reading them, checking that they lie on their brain, and nearest-neighbour resampling."""

import hashlib
from collections import Counter
from collections.abc import Iterator
from itertools import product

import numpy as np
import torch
from scipy import ndimage

from cictm.errors import InputError
from cictm.geometry.affines import affine, apply_affine
from cictm.geometry.grid import Grid
from cictm.geometry.transform import Transform
from cictm.geometry.volume import Volume
from cictm.io import segmentations
from cictm.io.images import Source, path_of, read_image, read_voxels
from cictm.io.input_space import MOST_OUTSIDE, NEAR_BRAIN_MM
from cictm.io.labels import looks_like_labels, restore_labels

POINTS_AT_ONCE = 2**20
_MOST_REGIONS_IN_ONE_IMAGE = 2000
_LEAST_IN_BRAIN = 0.25  # of the labelled voxels, for labels that may cover the whole head


class LabelMap:
    """A user's regions of interest, read from a label map or a .seg.nrrd.

    `layers` are [layer, z, y, x] on `grid` (LPS mm), and `values` are the labels in each.
    Regions are numbered from 0, layer by layer. `names` has one for each: its segment's, or its value after `unnamed`.
    """

    def __init__(self, source: Source, unnamed: str) -> None:
        self.subject = f"The label map {str(source)!r}" if path_of(source) else "The label map"
        self.layers, self.grid, segments = _read(source, self.subject)
        self.values = [np.setdiff1d(layer, [0]) for layer in self.layers]
        self.names = _names(self.values, segments, unnamed)
        if not self.names:
            raise InputError(f"{self.subject} is empty: every voxel is 0.")

    def fingerprint(self) -> str:
        """A digest of the labels, their grid and their names."""
        about = ascii((self.layers.shape, (np.round(self.grid.matrix, 6) + 0.0).tolist(), self.names))
        return hashlib.sha256(about.encode() + self.layers.tobytes()).hexdigest()

    def check_on(self, mask: Volume, image: str) -> list[str]:
        """Refuse labels that are not on the brain `mask` of an `image`. Names those that reach beyond it."""
        brain = mask.resample(mask.grid.with_spacing(2))
        near = ndimage.distance_transform_edt(brain.array < 0.5, sampling=2) <= NEAR_BRAIN_MM
        volumes, astray = np.zeros((2, len(self.names)))
        for regions, indices in self.labelled():
            is_near = brain.grid.nearest_values(near, apply_affine(self.grid.matrix, indices))
            volumes += np.bincount(regions, minlength=len(volumes))
            astray += np.bincount(regions, ~is_near, minlength=len(volumes))
        if (share := astray.sum() / volumes.sum()) > MOST_OUTSIDE:
            raise InputError(
                f"{self.subject} does not lie on the brain in the {image}: {100 * share:.0f} % of it is outside. "
                f"Give labels that were made on the {image}, and remove any that are not of the brain."
            )
        return [name for name, much in zip(self.names, astray > MOST_OUTSIDE * volumes, strict=True) if much]

    def check_fits_one_image(self) -> None:
        """Refuse regions that cannot be held by one int32 image, as `resample` needs."""
        values = self.values[0]
        if len(self.layers) > 1:
            raise InputError(f"{self.subject} has segments in several layers; save it so that none overlap.")
        if len(values) > _MOST_REGIONS_IN_ONE_IMAGE or np.any(values % 1) or np.abs(values).max() >= 2**31:
            raise InputError(
                f"{self.subject} must hold up to {_MOST_REGIONS_IN_ONE_IMAGE} whole numbers, each below 2³¹."
            )

    def resample(self, transform: Transform, target: Grid) -> np.ndarray:
        """[z, y, x] int32: the first layer on `target`, whose points `transform` takes to the labels' world."""
        return resample_nearest(self.layers[0, ..., None].astype(np.int32), self.grid, transform, target)[..., 0]

    def numbers_at(self, points: np.ndarray) -> np.ndarray:
        """[layer, n]: the number of the region that holds each of [n, 3] points in LPS mm, or -1."""
        numbers = []
        first = 0
        for layer, values in zip(self.layers, self.values, strict=True):
            found = self.grid.nearest_values(layer, points)
            numbers.append(np.where(found, first + np.searchsorted(values, found), -1))
            first += len(values)
        return np.array(numbers)

    def labelled(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """In parts, for each labelled voxel: its region's number, and its [n, 3] index (x, y, z)."""
        first = 0
        for layer, values in zip(self.layers, self.values, strict=True):
            marked = np.flatnonzero(layer)
            for part in np.array_split(marked, 1 + len(marked) // POINTS_AT_ONCE):
                where = np.unravel_index(part, layer.shape)
                yield first + np.searchsorted(values, layer[where]), np.column_stack(where[::-1])
            first += len(values)


def read_label_volume(source: Source) -> Volume:
    """A label map for training or scoring, as float32, which holds whole numbers exactly up to 2²⁴."""
    stored = read_image(source, "label map", is_mask=True)
    values = restore_labels(stored.array)
    if values.min() < 0 or values.max() >= 2**24 or np.any(values % 1):
        raise InputError("The label map holds values other than whole numbers from 0 to 16,777,215.")
    return Volume.from_array(values, stored.grid)


def check_overlaps_brain(labels: Volume, mask: Volume) -> None:
    """Refuse labels that lie mostly outside a brain `mask`. Unlike `LabelMap.check_on`, it allows a head's labels."""
    in_brain = mask.resample(labels.grid).array[labels.array > 0]
    if np.count_nonzero(in_brain) <= _LEAST_IN_BRAIN * len(in_brain):
        raise InputError("The label map is empty, or lies mostly outside this scan's brain.")


def resample_nearest(layers: np.ndarray, grid: Grid, transform: Transform, target: Grid, fill: float = 0) -> np.ndarray:
    """Nearest-neighbour resampling of [z, y, x, layer] voxels of any type from `grid` onto `target`.

    `transform` takes the points of `target` to those of `grid`, beyond which the result is `fill`.
    """
    # Eight voxels, just beyond the corners of `grid`, that hold their own index: interpolating them gives any index.
    ends = np.array(list(product(*((-1, count) for count in grid.shape))), np.float32)
    lattice = Grid((2, 2, 2), grid.matrix @ affine(grid.size + 1, target=-1))
    ramps = Volume(torch.from_numpy(ends.T.reshape(3, 2, 2, 2).copy()), lattice)
    result = np.full((*target.shape, layers.shape[3]), fill, layers.dtype)
    for span, slab in target.slabs(max(1, POINTS_AT_ONCE // target.size[:2].prod())):
        indices = np.floor(transform.warp(ramps, slab, extend=True).data.numpy() + 0.5).astype(np.int32)
        inside = ((indices >= 0) & (indices < np.reshape(grid.shape, (3, 1, 1, 1)))).all(axis=0)
        result[span][inside] = layers[tuple(axis[inside] for axis in indices)]
    return result


def _read(source: Source, subject: str) -> tuple[np.ndarray, Grid, dict[str, str]]:
    """[layer, z, y, x] labels, their grid, and the fields on any segments."""
    path = path_of(source)
    if path and path.name.lower().endswith(segmentations.SUFFIX):
        layers, grid, segments = segmentations.read_segmentation(path)
        return np.moveaxis(layers, -1, 0), grid, segments
    voxels, grid = read_voxels(source, "label map")
    voxels = np.nan_to_num(restore_labels(voxels), copy=False, posinf=0, neginf=0)
    if not looks_like_labels(voxels):
        raise InputError(f"{subject} looks like a scan or a map of probabilities; give whole numbers, one a region.")
    return voxels[None], grid, {}


def _names(values: list[np.ndarray], segments: dict[str, str], unnamed: str) -> list[str]:
    """Segments of one name are numbered."""
    given = {
        (segments.get(f"{segment}_Layer", "0"), segments.get(f"{segment}_LabelValue")): name
        for key, name in segments.items()
        if (segment := key.removesuffix("_Name")) != key
    }
    names = [
        given.get((str(layer), f"{value:.0f}")) or f"{unnamed}{value:.0f}"
        for layer, in_layer in enumerate(values)
        for value in in_layer
    ]
    counts = Counter(names)
    return [f"{name} ({number})" if counts[name] > 1 else name for number, name in enumerate(names, start=1)]
