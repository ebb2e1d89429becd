"""A user's regions: reading them, and making sure that they lie on the brain that they are meant for."""

import hashlib
from collections import Counter
from collections.abc import Iterator

import numpy as np
from scipy import ndimage

from cictm.errors import InputError
from cictm.geometry.affines import apply_affine
from cictm.geometry.grid import Grid
from cictm.geometry.volume import Volume
from cictm.io import segmentations
from cictm.io.images import Source, path_of, read_voxels
from cictm.io.input_space import MOST_OUTSIDE, NEAR_BRAIN_MM
from cictm.io.labels import looks_like_labels, restore_labels

POINTS_AT_ONCE = 2**20


class LabelMap:
    """From a label map or a .seg.nrrd. `layers` are [layer, z, y, x] on `grid` (LPS mm), with these `values` in each.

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
        """Of the labels, their places and their names."""
        about = ascii((self.layers.shape, (np.round(self.grid.matrix, 6) + 0.0).tolist(), self.names))
        return hashlib.sha256(about.encode() + self.layers.tobytes()).hexdigest()

    def check_on(self, mask: Volume, image: str) -> list[str]:
        """Refuse labels that are not on the brain `mask` of an `image`. Names those that reach beyond it."""
        brain = mask.resample(mask.grid.with_spacing(2))
        near = ndimage.distance_transform_edt(brain.array < 0.5, sampling=2) <= NEAR_BRAIN_MM
        volumes, astray = np.zeros((2, len(self.names)))
        for regions, indices in self.labelled():
            is_near = _nearest(near, apply_affine(brain.grid.inverse @ self.grid.matrix, indices))
            volumes += np.bincount(regions, minlength=len(volumes))
            astray += np.bincount(regions, ~is_near, minlength=len(volumes))
        if (share := astray.sum() / volumes.sum()) > MOST_OUTSIDE:
            raise InputError(
                f"{self.subject} does not lie on the brain in the {image}: {100 * share:.0f} % of it is outside. "
                f"Give labels that were made on the {image}, and remove any that are not of the brain."
            )
        return [name for name, much in zip(self.names, astray > MOST_OUTSIDE * volumes, strict=True) if much]

    def numbers_at(self, points: np.ndarray) -> np.ndarray:
        """[layer, n]: the number of the region that holds each of [n, 3] points in LPS mm, or -1."""
        indices, numbers, first = apply_affine(self.grid.inverse, points), [], 0
        for layer, values in zip(self.layers, self.values, strict=True):
            found = _nearest(layer, indices)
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


def _nearest(voxels: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """What a [z, y, x] array holds at [n, 3] indices (x, y, z), and 0 beyond it."""
    return np.asarray(ndimage.map_coordinates(voxels, indices.T[::-1], order=0, mode="grid-constant"))
