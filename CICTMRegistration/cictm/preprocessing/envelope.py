"""The outline around a brain mask, whether that is loose or so tight that it leaves out sulci and ventricles."""

import numpy as np
from scipy import ndimage

from cictm.geometry.volume import Volume

_CLOSING_SIGMA_MM = 3
_CLOSING_LEVEL = 0.1  # of the blurred mask: about 4 mm outside it


def envelope_of(mask: Volume) -> Volume:
    """The morphological closing of a 0-or-1 mask, with its holes filled: 0 or 1, every 2 mm in its world (LPS mm)."""
    coarse = mask.coarsened(2).resample(mask.grid.with_spacing(2), extend=True)
    outside, _ = ndimage.label(
        np.pad(coarse.blurred(_CLOSING_SIGMA_MM).array < _CLOSING_LEVEL, 1, constant_values=True)
    )
    dilated = Volume.from_array(outside[1:-1, 1:-1, 1:-1] != outside[0, 0, 0], coarse.grid)
    closed = dilated.blurred(_CLOSING_SIGMA_MM).array > 1 - _CLOSING_LEVEL
    return Volume.from_array(closed | (coarse.array > 0.5), coarse.grid)


def interior(mask: Volume) -> np.ndarray:
    """Boolean [z, y, x]: about 5 mm or more inside a 0-or-1 image."""
    return mask.blurred(3).array > 0.95
