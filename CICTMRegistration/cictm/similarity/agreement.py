"""How the fine patterns of two brains agree after a linear fit: whether they are one person, and one contrast."""

from typing import NamedTuple

import numpy as np
import torch

from cictm.geometry import Volume

_DETAIL_MM, _WINDOW_MM = 3, 4
_FEWEST_VOXELS = 2000


class Agreement(NamedTuple):
    """From the local correlation c of the two images' fine detail, away from the brains' edges.

    `pattern` is the median of c². Each person's cortex folds in its own way, which no affine can imitate.
    `polarity` runs from 1, if bright always goes with bright, to −1.
    """

    pattern: float
    polarity: float


def interior(mask: Volume) -> np.ndarray:
    """Boolean [z, y, x]: about 5 mm or more inside a 0-or-1 image."""
    return mask.blurred(3).array > 0.95


def agreement(first: Volume, second: Volume, inside: np.ndarray) -> Agreement:
    """For two images in [0, 1] on one grid of about 2 mm, with NaN where missing, and where both are brain."""
    present = np.isfinite(first.array + second.array)
    inside = interior(Volume.from_array(inside & present, first.grid))
    if np.count_nonzero(inside) < _FEWEST_VOXELS:
        return Agreement(0.0, 1.0)
    both = Volume(torch.cat([first.data, second.data]).nan_to_num(), first.grid)
    a, b = both.data - both.blurred(_DETAIL_MM).data
    aa, bb, ab = Volume(torch.stack([a * a, b * b, a * b]), first.grid).blurred(_WINDOW_MM).data.numpy()[:, inside]
    local = ab / np.sqrt((aa + 1e-5) * (bb + 1e-5))
    squares = np.square(local)
    return Agreement(float(np.median(squares)), float((np.sign(local) * squares).sum() / (squares.sum() + 1e-9)))
