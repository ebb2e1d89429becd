"""Recognising a stripped brain whose background is noise, which preprocessing would take for part of it."""

from dataclasses import replace

import numpy as np
from scipy import ndimage

from cictm.geometry import Volume
from cictm.preprocessing import Brain, Scan
from cictm.preprocessing.mask import SCALP_MM, background_level
from cictm.preprocessing.pose import coarse_pose
from cictm.preprocessing.template import template

_SOLID = 0.15  # of bright tissue
_LARGEST_BRAIN_MM3 = 2.5e6


def preprocessed(scan: Scan) -> Brain:
    """As `Scan.preprocessed`, but for such a scan with the outline that stands out from the noise."""
    if scan.brain is None and scan.mask is None and (outline := _outline_in_noise(scan.image)) is not None:
        return replace(scan._replace(mask=outline).preprocessed(), mask_source="stripped")
    return scan.preprocessed()


def _outline_in_noise(scan: Volume) -> Volume | None:
    """A 0-or-1 image in the scan's world (LPS mm), or None for a head, or a brain on an even background."""
    background = background_level(scan)
    if np.mean(scan.array[::3, ::3, ::3] == background) > 0.3 and np.mean(scan.array[0] == background) > 0.9:
        return None
    small = scan.coarsened(2)
    small = Volume.from_array(small.array - np.float32(background), small.grid)
    bright = np.percentile(small.array[small.array >= small.array.mean()], 90)
    pieces, count = ndimage.label(small.array > _SOLID * bright)
    if not count:
        return None
    solid = ndimage.binary_fill_holes(pieces == 1 + np.bincount(pieces.ravel())[1:].argmax())
    if solid.sum() * small.grid.voxel_volume > _LARGEST_BRAIN_MM3 or (pose := coarse_pose(small)) is None:
        return None
    distance = template().distance
    shell = (distance.array >= SCALP_MM[0]) & (distance.array <= SCALP_MM[1])
    shell &= Volume.coverage(scan.grid).on(distance.grid, pose).array > 0
    if np.count_nonzero(small.on(distance.grid, pose).array[shell] > _SOLID * bright) > 0.1 * shell.sum():
        return None
    return Volume.from_array(solid, small.grid)
