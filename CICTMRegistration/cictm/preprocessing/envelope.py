"""The outline around a brain mask, whether that is loose or so tight that it leaves out sulci and ventricles."""

import numpy as np
from scipy import ndimage

from cictm.geometry.volume import Volume

_CLOSING_SIGMA_MM = 3
_CLOSING_LEVEL = 0.1  # of the blurred mask: about 4 mm outside it


def envelope_of(mask: Volume) -> Volume:
    """The morphological closing of a 0-or-1 mask, with its holes filled: 0 or 1, every 2 mm in its world (LPS mm)."""
    coarse = mask.coarsened(2).resample(mask.grid.with_spacing(2), extend=True)
    dilated = Volume.from_array(fill_holes(coarse.blurred(_CLOSING_SIGMA_MM).array >= _CLOSING_LEVEL), coarse.grid)
    closed = dilated.blurred(_CLOSING_SIGMA_MM).array > 1 - _CLOSING_LEVEL
    return Volume.from_array(closed | (coarse.array > 0.5), coarse.grid)


def interior(mask: Volume) -> np.ndarray:
    """Boolean [z, y, x]: about 5 mm or more inside a 0-or-1 image."""
    return mask.blurred(3).array > 0.95


def fill_holes(mask: np.ndarray) -> np.ndarray:
    """A boolean [z, y, x] array with all that it encloses. Labelling is much quicker than SciPy's own filling."""
    outside, _ = ndimage.label(np.pad(~mask, 1, constant_values=True))
    return np.asarray(outside[1:-1, 1:-1, 1:-1] != outside[0, 0, 0])
