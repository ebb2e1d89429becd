"""How the fine patterns of two brains agree after a linear fit: whether they are one person, and one contrast."""

from typing import NamedTuple

import numpy as np
import torch

from cictm.geometry import Volume

_DETAIL_MM, _WINDOW_MM = 3, 4
_FEWEST_VOXELS = 2000
_VARIANCE_FLOOR = 1e-5


class Agreement(NamedTuple):
    """From the local correlation c of the two images' fine detail, away from the brains' edges.

    `pattern` is the median of c². Each person's cortex folds in its own way, which no affine can imitate.
    `own_pattern` is the same for the partial correlation given the template, whose folds all normalised brains share.
    `polarity` runs from 1, if bright always goes with bright, to −1.
    """

    pattern: float
    own_pattern: float
    polarity: float


def interior(mask: Volume) -> np.ndarray:
    """Boolean [z, y, x]: about 5 mm or more inside a 0-or-1 image."""
    return mask.blurred(3).array > 0.95


def agreement(first: Volume, second: Volume, template: Volume, inside: np.ndarray) -> Agreement:
    """For three images in [0, 1] on one grid of about 2 mm, with NaN where missing, and where both scans are brain."""
    present = np.isfinite(first.array + second.array)
    inside = interior(Volume.from_array(inside & present, first.grid))
    if np.count_nonzero(inside) < _FEWEST_VOXELS:
        return Agreement(pattern=0.0, own_pattern=0.0, polarity=1.0)
    images = Volume(torch.cat([first.data, second.data, template.data]).nan_to_num(), first.grid)
    a, b, t = images.data - images.blurred(_DETAIL_MM).data
    products = Volume(torch.stack([a * a, b * b, t * t, a * b, a * t, b * t]), first.grid)
    aa, bb, tt, ab, at, bt = products.blurred(_WINDOW_MM).data.flatten(1).numpy()[:, np.flatnonzero(inside)[::3]]
    aa, bb, tt = (variance + _VARIANCE_FLOOR for variance in (aa, bb, tt))
    squares = ab**2 / (aa * bb)
    partial_squares = (ab - at * bt / tt) ** 2 / ((aa - at**2 / tt) * (bb - bt**2 / tt))
    return Agreement(
        pattern=float(np.median(squares)),
        own_pattern=float(np.median(partial_squares)),
        polarity=float((np.sign(ab) * squares).sum() / (squares.sum() + 1e-9)),
    )
