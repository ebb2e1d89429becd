"""The hot spots of a deformation: where it folds, leaves a mismatch, or changes volume most."""

from collections.abc import Iterator

import numpy as np
from scipy import ndimage

from cictm.geometry.affines import apply_affine
from cictm.geometry.grid import Grid
from cictm.geometry.volume import Volume
from cictm.qc.schema import Hotspot

_MOST_FOLDS = 10
_MOST_PEAKS = 3
_APART_MM = 20
_BLUR_MM = 2  # a hot spot is a patch of anatomy, not one voxel
_LEAST_MISMATCH_PCT = 10
_LEAST_VOLUME_RATIO = 1.5


def fold_hotspots(folded: Volume, brain: Volume) -> list[Hotspot]:
    """Connected folds, from a 0-or-1 image: those that touch the `brain` mask first, and larger before smaller.

    The value counts the voxels. The point is the folded voxel nearest to the middle, which a ring does not contain.
    """
    labels, count = ndimage.label(folded.array, np.ones((3, 3, 3)))
    sizes = np.bincount(labels[labels > 0], minlength=count + 1)[1:]
    in_brain = np.bincount(labels[brain.resample(folded.grid).array > 0.5], minlength=count + 1)[1:]
    boxes = ndimage.find_objects(labels)
    found = []
    for index in np.lexsort((-sizes, in_brain == 0))[:_MOST_FOLDS]:
        voxels = np.argwhere(labels[boxes[index]] == index + 1) + [span.start for span in boxes[index]]
        middle = voxels[np.square((voxels - voxels.mean(axis=0)) * folded.grid.spacing[::-1]).sum(axis=1).argmin()]
        found.append(Hotspot(kind="fold", point_lps=_point(folded.grid, middle), value=int(sizes[index])))
    return found


def mismatch_hotspots(mismatch: Volume, inside: np.ndarray) -> list[Hotspot]:
    """The peaks of `maps.mismatch` within a boolean [z, y, x] array, with its value there."""
    peaks = _peaks(mismatch.array, mismatch.grid, inside, _LEAST_MISMATCH_PCT)
    return [Hotspot(kind="mismatch", point_lps=point, value=round(height, 1)) for point, height in peaks]


def volume_change_hotspots(log_jacobian: Volume, inside: np.ndarray) -> list[Hotspot]:
    """Where the moving anatomy is most `larger` or `smaller`, the most extreme first. The value is the volume ratio."""
    logs = log_jacobian.blurred(_BLUR_MM).array
    found = [
        Hotspot(kind="larger" if sign > 0 else "smaller", point_lps=point, value=round(float(np.exp(sign * height)), 3))
        for sign in (1, -1)
        for point, height in _peaks(sign * logs, log_jacobian.grid, inside, np.log(_LEAST_VOLUME_RATIO))
    ]
    return sorted(found, key=lambda hotspot: -max(hotspot["value"], 1 / hotspot["value"]))


def _peaks(values: np.ndarray, grid: Grid, inside: np.ndarray, least: float) -> Iterator[tuple[list[float], float]]:
    """The point (LPS mm) and the height of the highest of [z, y, x] values, well apart."""
    high = inside & (values > least)
    voxels, heights = np.argwhere(high), values[high]
    for _ in range(_MOST_PEAKS):
        if len(heights):
            top = voxels[heights.argmax()]
            yield _point(grid, top), float(heights.max())
            far = np.linalg.norm((voxels - top) * grid.spacing[::-1], axis=1) > _APART_MM
            voxels, heights = voxels[far], heights[far]


def _point(grid: Grid, voxel: np.ndarray) -> list[float]:
    return apply_affine(grid.matrix, voxel[::-1]).round(2).tolist()
