"""The user's masks: what their values mean, and whether they fit the scan that they were given for."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from cictm.geometry.volume import Volume
from cictm.preprocessing.mni_template import mni_template

_LAYERS_MM = 9  # on each side of an outline: cortex, fluid, skull and some scalp


class BinaryMask(NamedTuple):
    """A user's mask as 0 or 1 on its own grid. It was `thresholded` at half if it held probabilities."""

    volume: Volume
    thresholded: bool


def binarised(mask: Volume, *, is_brain: bool = False) -> BinaryMask:
    """What is not zero; or what is above half, in a map whose values grade from 0 to 1, 100 or 255.

    A stripped scan may serve as a brain mask, so that is taken for probabilities only if its core lies at the top.
    """
    values = mask.array[mask.array > 0]
    top = values.max(initial=0)
    values = values[:: 1 + len(values) // 200_000]
    if top <= 1.001:
        graded = len(np.unique(values)) > 2
    else:
        graded = round(top) in (100, 255) and len(np.unique(values.round())) > 0.8 * top
    if graded and is_brain:
        graded = np.median(values[values > top / 2]) > 0.9 * top
    return BinaryMask(Volume.from_array(mask.array > top / 2 if graded else mask.array != 0, mask.grid), bool(graded))


def outline_fit(scan: Volume, envelope: Volume, mni_affine: np.ndarray) -> float:
    """How well a mask's `envelope` follows the layers of the head, as a multiple of how well the template's does.

    The scan has a background of zero. `mni_affine` (4×4) takes MNI152 to the world of both (LPS mm). The posed
    template's
    outline is about 2 mm off, so a mask that was made on this scan does better, in any contrast. To be fair to tight
    and loose masks, the template's outline is first moved in or out until it holds the same volume.
    """
    grid = envelope.grid.window([-5] * 3, envelope.grid.size + 5)
    in_view = Volume.coverage(scan.grid).resample(grid).array > 0
    image = scan.coarsened(2).resample(grid).array[in_view]
    ranks = np.searchsorted(np.percentile(image[::7], np.arange(1, 100)), image)
    own = _signed_depth(envelope.resample(grid, extend=True))[in_view]
    expected = _signed_depth(mni_template().envelope.resample(grid, np.linalg.inv(mni_affine)))[in_view]
    expected -= np.quantile(expected, np.mean(own < 0))
    return _explained_by_depth(ranks, own) / max(_explained_by_depth(ranks, expected), 1e-3)


def _signed_depth(mask: Volume) -> np.ndarray:
    """[z, y, x]: the distance in mm from the outline of a 0-or-1 image, positive inside it."""
    inside = mask.array > 0.5
    spacing = mask.grid.spacing[::-1]
    depth = ndimage.distance_transform_edt(inside, spacing) - ndimage.distance_transform_edt(~inside, spacing)
    return Volume.from_array(depth - np.sign(depth) * spacing.min() / 2, mask.grid).blurred(1).array


def _explained_by_depth(values: np.ndarray, depths: np.ndarray) -> float:
    """The correlation ratio η² of voxels' values with their depths in mm under an outline, near that outline."""
    near = np.abs(depths) <= _LAYERS_MM
    values = values[near].astype(float)
    if not len(values) or not values.var():
        return 0.0
    layers = np.rint(depths[near] + _LAYERS_MM).astype(int)
    means = np.bincount(layers, values) / np.maximum(np.bincount(layers), 1)
    return float(means[layers].var() / values.var())
