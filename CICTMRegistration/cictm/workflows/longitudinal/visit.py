"""One visit as it is compared with another: with no edge that a mask has drawn.

Two masks never quite agree, and a tenth of a millimetre all around the brain is half a percent of its volume.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch.nn.functional as F
from scipy import ndimage

from cictm.geometry.affines import affine, apply_affine
from cictm.geometry.grid import Grid
from cictm.geometry.halfway import HalfwayAffines
from cictm.geometry.pyramid import Pyramid
from cictm.geometry.volume import Volume
from cictm.preprocessing.brain_extraction import background_level
from cictm.preprocessing.scan import PreprocessedScan, crop

_SKULL_MM = (6, 22)  # from the brain: the skull's outer part, the scalp, and a little air
_BRIGHT, _SCALP, _FLOOR, _FAINT = 0.8, 0.2, 0.12, 0.05  # intensities
_LEAST_SCALP = 0.1  # of that shell
# In voxels. Sampling smooths noise more between voxels than at them, which would pull. Coarse voxels also alias.
_BLUR, _COARSE_BLUR = 0.6, 0.85
# Levels of the blurred mask: about 2 mm outside it, to see the cortex end, and 4 to 8 mm inside, by the voxels' size.
_IN_A_HEAD, _IF_STRIPPED = 0.2, 0.97


class MaskedImage(NamedTuple):
    """An unmasked image in the scan's own world (LPS mm), and on its grid the `region` (0 or 1) to be matched."""

    image: Volume
    region: Volume


class Visit(NamedTuple):
    """The `skull` is the head around the brain, if the scan has it. Air is near 0, and bright tissue near 0.8.

    `noise` is the level that was taken off the air. The brain is `equalise_rician_floor` already. The skull gets there
    only once
    both visits are equally sharp, since its strong edges would otherwise move.
    """

    brain: MaskedImage
    skull: MaskedImage | None
    noise: float

    @staticmethod
    def of(scan: Volume, brain: PreprocessedScan) -> "Visit":
        """From a scan as it was read, and what preprocessing made of it."""
        scan, background = scan.coarsened(1), background_level(scan)
        inside = brain.mask.resample(scan.grid).array > 0.5
        grid, window = crop(scan.grid, inside, _SKULL_MM[1] + 2)
        values = scan.array[window] - np.float32(background)
        scale = _BRIGHT / max(np.percentile(np.abs(values[inside[window]][::7]), 95), 1e-30)
        values = np.clip(values * np.float32(scale), -2, 2)
        noise = float(background * scale) if scan.array.min() >= 0 else 0
        head = _smooth(values, grid)
        image = equalise_rician_floor(head, noise)
        shell, mask = _shell(head, brain), brain.mask.resample(image.grid)
        if shell is None and brain.mask_source != "stripped":  # the mask may reach beyond where the scan was cut out
            mask = Volume.from_array(mask.array * ndimage.binary_fill_holes(head.blurred(1).array > _FAINT), mask.grid)
        reach, level = (2.0, _IN_A_HEAD) if shell else (2 * np.clip(grid.spacing, 1, 2), _IF_STRIPPED)
        inner = mask.blurred(reach).array > level
        if brain.excluded is not None:
            inner &= brain.excluded.blurred(1).resample(image.grid).array < 0.05
        return Visit(
            MaskedImage(image, Volume.from_array(inner, image.grid)), MaskedImage(head, shell) if shell else None, noise
        )


def within_both(parts: Sequence[MaskedImage], affines: HalfwayAffines) -> list[Pyramid]:
    """Before's and after's image at 1 and 2 mm, missing outside what their regions have in common."""
    pyramids, ways = [], (affines.affine, np.linalg.inv(affines.affine))
    for (image, own), (_, other), to_other in zip(parts, parts[::-1], ways, strict=True):
        share = Volume(own.data * (other.resample(own.grid, to_other).data > 0.5), own.grid)
        image, levels = Volume(image.data * share.data, own.grid), {}
        for spacing in (1, 2):
            image, share = image.coarsened(spacing), share.coarsened(spacing)
            values = F.pad((image.data / share.data).masked_fill(share.data < 0.5, np.nan), [1] * 6, value=np.nan)
            levels[spacing] = Volume(values, image.grid.window([-1] * 3, image.grid.size + 1))
        pyramids.append(Pyramid(levels))
    return pyramids


def equalise_rician_floor(image: Volume, noise: float) -> Volume:
    """Smoothed intensities above a background of `noise`, as if every scan had the same strong noise.

    Noise adds to a magnitude image in quadrature. That flattens the dark foot of each edge, so that the brain in a
    noisier scan would seem smaller.
    """
    noise = noise if 0 < noise < 0.7 * _FLOOR else 0  # any other background is an offset
    return Volume(((image.data + noise).square() + _FLOOR**2 - noise**2).sqrt() - _FLOOR, image.grid)


def _smooth(values: np.ndarray, grid: Grid) -> Volume:
    """A little blurred, with voxels from 1.5 mm divided by a sinc filter. Trilinear sampling would leave their mark."""
    parts = np.maximum(np.round(grid.spacing + 0.01), 1).astype(int)
    values = Volume.from_array(values, grid).blurred(np.where(parts > 1, _COARSE_BLUR, _BLUR) * grid.spacing).array
    for axis, count in enumerate(parts[::-1]):
        if count > 1:
            from scipy.signal import resample_poly  # slow to import, and most scans never need it

            values = resample_poly(values, count, 1, axis, padtype="edge")
    return Volume.from_array(values, Grid(values.shape, grid.matrix @ affine(1 / parts)))


def _shell(image: Volume, brain: PreprocessedScan) -> Volume | None:
    """A shell around the brain, above a line from brow to nape, since jaw, eyes and neck move. None if it is empty."""
    small = image.coarsened(3)
    away = ndimage.distance_transform_edt(brain.mask.resample(small.grid).array < 0.5, small.grid.spacing[::-1])
    _, back, up = np.moveaxis(apply_affine(np.linalg.inv(brain.mni_affine.matrix), small.grid.voxel_centres()), -1, 0)
    away -= small.grid.spacing.min() / 2
    depth = np.minimum.reduce([away - _SKULL_MM[0], _SKULL_MM[1] - away, up + 15 + 0.35 * back])
    if np.count_nonzero(small.array[depth > 0] > _SCALP) <= _LEAST_SCALP * np.count_nonzero(depth > 0):
        return None
    return Volume.from_array(
        Volume.from_array(depth, small.grid).resample(image.grid, extend=True).array > 0, image.grid
    )
