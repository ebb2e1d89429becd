"""The worst places of a mapping. Each has a `kind`, a `point_lps` (mm, in the fixed world) and a `value`."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import ndimage

from cictm.geometry.affines import apply_affine
from cictm.geometry.grid import Grid
from cictm.geometry.volume import Volume

Hotspot = dict[str, Any]

_MOST_FOLDS, _MOST_PEAKS = 10, 3
_APART_MM = 20
_BLUR_MM = 2  # a place is a patch of anatomy, not one voxel
_LEAST_MISMATCH_PCT, _LEAST_RATIO = 10, 1.5


def fold_hotspots(folded: Volume, brain: Volume) -> list[Hotspot]:
    """Connected folds, from a 0-or-1 image: those that touch the `brain` mask first, and larger before smaller.

    The value counts the voxels. The point is the folded voxel nearest to the middle, which a ring does not contain.
    """
    labels, count = ndimage.label(folded.array, np.ones((3, 3, 3)))
    sizes, in_brain = (
        np.bincount(labels[where], minlength=count + 1)[1:]
        for where in (labels > 0, brain.resample(folded.grid).array > 0.5)
    )
    boxes, places = ndimage.find_objects(labels), []
    for index in np.lexsort((-sizes, in_brain == 0))[:_MOST_FOLDS]:
        voxels = np.argwhere(labels[boxes[index]] == index + 1) + [span.start for span in boxes[index]]
        middle = voxels[np.square((voxels - voxels.mean(axis=0)) * folded.grid.spacing[::-1]).sum(axis=1).argmin()]
        places.append(_place("fold", folded.grid, middle, int(sizes[index])))
    return places


def mismatch_hotspots(mismatch: Volume, inside: np.ndarray) -> list[Hotspot]:
    """The peaks of `maps.mismatch` within a boolean [z, y, x] array, with its value there."""
    peaks = _peaks(mismatch.array, mismatch.grid, inside, _LEAST_MISMATCH_PCT)
    return [_place("mismatch", mismatch.grid, voxel, round(value, 1)) for voxel, value in peaks]


def volume_change_hotspots(log_jacobian: Volume, inside: np.ndarray) -> list[Hotspot]:
    """Where the moving anatomy is most `larger` or `smaller`, the most extreme first. The value is the volume ratio."""
    logs, grid = log_jacobian.blurred(_BLUR_MM).array, log_jacobian.grid
    places = [
        _place(kind, grid, voxel, round(float(np.exp(sign * value)), 3))
        for kind, sign in (("larger", 1), ("smaller", -1))
        for voxel, value in _peaks(sign * logs, grid, inside, np.log(_LEAST_RATIO))
    ]
    return sorted(places, key=lambda place: -max(place["value"], 1 / place["value"]))


def _peaks(values: np.ndarray, grid: Grid, inside: np.ndarray, least: float) -> Iterator[tuple[np.ndarray, float]]:
    """The [z, y, x] index and the height of the highest values, well apart."""
    high = inside & (values > least)
    voxels, heights = np.argwhere(high), values[high]
    for _ in range(_MOST_PEAKS):
        if len(heights):
            top = voxels[heights.argmax()]
            yield top, float(heights.max())
            far = np.linalg.norm((voxels - top) * grid.spacing[::-1], axis=1) > _APART_MM
            voxels, heights = voxels[far], heights[far]


def _place(kind: str, grid: Grid, voxel: np.ndarray, value: float) -> Hotspot:
    return {"kind": kind, "point_lps": apply_affine(grid.matrix, voxel[::-1]).round(2).tolist(), "value": value}
