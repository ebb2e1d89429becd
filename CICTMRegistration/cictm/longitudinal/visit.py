"""One visit as it is compared with another: with no edge that a mask has drawn.

Two masks never quite agree, and a tenth of a millimetre all around the brain is half a percent of its volume.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch.nn.functional as F
from scipy import ndimage

from cictm.geometry import Frames, Volume
from cictm.geometry.affines import move
from cictm.preprocessing import Brain
from cictm.preprocessing.brain import crop
from cictm.preprocessing.mask import background_level
from cictm.similarity import Pyramid

_SKULL_MM = (6, 22)  # from the brain: the skull's outer part, the scalp, and a little air
_BRIGHT, _SCALP, _FAINT = 0.8, 0.2, 0.05  # intensities
_LEAST_SCALP = 0.1  # of that shell
_LEAST_BLUR = 0.6  # voxels: trilinear sampling smooths noise more between voxels than at them, which would pull
# Levels of a mask that is blurred by 2 mm: about 2 mm outside it, to see the cortex end, and 4 mm inside it.
_IN_A_HEAD, _IF_STRIPPED = 0.2, 0.97


@dataclass(frozen=True, eq=False)
class Visit:
    """`image` is the scan around its brain, unmasked, with air at 0 and bright tissue near 0.8, in its own world.

    `inner` (0 or 1, on its grid) is where brains are matched. `skull` is the same for the head around, if it is there.
    """

    image: Volume
    inner: Volume
    skull: Volume | None

    @staticmethod
    def of(scan: Volume, brain: Brain) -> "Visit":
        """From a scan as it was read, and what preprocessing made of it."""
        scan = scan.coarsened(1)
        inside = brain.mask.on(scan.grid).array > 0.5
        grid, window = crop(scan.grid, inside, _SKULL_MM[1] + 2)
        values, inside = scan.array[window] - np.float32(background_level(scan)), inside[window]
        bright = max(np.percentile(np.abs(values[inside][::7]), 95), 1e-30)
        image = Volume.from_array(np.clip(values * (_BRIGHT / bright), -0.2, 2), grid)
        skull = _skull(image, brain)
        if skull is None and brain.mask_source != "stripped":  # the mask may reach beyond where the scan was cut out
            inside = inside & ndimage.binary_fill_holes(np.abs(image.blurred(1).array) > _FAINT)
        inner = Volume.from_array(inside, grid).blurred(2).array > (_IF_STRIPPED if skull is None else _IN_A_HEAD)
        if brain.excluded is not None:
            inner &= brain.excluded.blurred(1).on(grid).array < 0.05
        return Visit(image.blurred(_LEAST_BLUR * grid.spacing), Volume.from_array(inner, grid), skull)


def within_both(visits: Sequence[Visit], regions: Sequence[Volume], frames: Frames) -> list[Pyramid]:
    """Each image at 1 and 2 mm, missing outside what the two `regions`, each on its visit's grid, have in common."""
    pyramids = []
    for visit, own, other, to_other in zip(
        visits, regions, regions[::-1], (frames.affine, np.linalg.inv(frames.affine)), strict=True
    ):
        share = Volume(own.data * (other.on(own.grid, to_other).data > 0.5), own.grid)
        image, levels = Volume(visit.image.data * share.data, own.grid), {}
        for spacing in (1, 2):
            image, share = image.coarsened(spacing), share.coarsened(spacing)
            values = F.pad((image.data / share.data).masked_fill(share.data < 0.5, np.nan), [1] * 6, value=np.nan)
            levels[spacing] = Volume(values, image.grid.window([-1] * 3, image.grid.size + 1))
        pyramids.append(Pyramid(levels))
    return pyramids


def _skull(image: Volume, brain: Brain) -> Volume | None:
    """A shell around the brain, above a line from brow to nape, since jaw, eyes and neck move. None if it is empty."""
    small = image.coarsened(3)
    away = ndimage.distance_transform_edt(brain.mask.on(small.grid).array < 0.5, small.grid.spacing[::-1])
    _, back, up = np.moveaxis(move(np.linalg.inv(brain.pose.matrix), small.grid.places()), -1, 0)
    away -= small.grid.spacing.min() / 2
    depth = np.minimum.reduce([away - _SKULL_MM[0], _SKULL_MM[1] - away, up + 15 + 0.35 * back])
    if np.count_nonzero(small.array[depth > 0] > _SCALP) <= _LEAST_SCALP * np.count_nonzero(depth > 0):
        return None
    return Volume.from_array(Volume.from_array(depth, small.grid).on(image.grid, extend=True).array > 0, image.grid)
