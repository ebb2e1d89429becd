"""Brain extraction (skull stripping): by the anatomy network in a whole head, and by threshold in a stripped scan."""

import numpy as np
from scipy import ndimage

from cictm.geometry.volume import Volume
from cictm.io.fill_value import edge_voxels
from cictm.networks.anatomy import brain_probability
from cictm.networks.weights import bundled_anatomy
from cictm.preprocessing.envelope import fill_holes
from cictm.preprocessing.mni_template import mni_template

_FAINT = 0.01  # of bright tissue: anything less is background, or the ringing of an earlier resampling
_SOLID = 0.15  # of bright tissue: anything less may be noise
_LARGEST_BRAIN_MM3 = 2.5e6
_SCALP_MM = (8, 20)  # how far from the brain to look for scalp
_MOST_FAINT_SCALP = 0.2  # the fraction of that shell that may be more than faint in a stripped scan
_MOST_SOLID_SCALP = 0.1
_LEAST_DICE = 0.75  # of the network's mask with the template's
_BRIGHTEST = 3  # times bright tissue, as in the network's training


def background_level(scan: Volume) -> float:
    """The intensity of air, or of the fill around a stripped brain: the median along the grid's twelve edges."""
    return float(np.median(edge_voxels(scan.array)))


def extract_brain(scan: Volume, mni_affine: np.ndarray | None) -> tuple[np.ndarray, str]:
    """A boolean [z, y, x] mask on the grid of `scan`, whose background is zero, and the name of its source.

    `mni_affine` takes MNI152 to the scan's world (LPS mm) and need only be rough. Without one there is no
    brain to extract, and whatever stands out from the background is taken.
    """
    if mni_affine is None:
        return _foreground(scan, np.percentile(np.abs(scan.array[scan.array != 0]), 90)), "foreground"
    distance = mni_template().distance
    values = np.abs(scan.resample(distance.grid, mni_affine).array)
    in_view = Volume.coverage(scan.grid).resample(distance.grid, mni_affine).array > 0
    bright = np.percentile(values[in_view & (distance.array == 0)], 90)
    scalp = values[in_view & (distance.array >= _SCALP_MM[0]) & (distance.array <= _SCALP_MM[1])]
    if np.count_nonzero(scalp > _SOLID * bright) <= _MOST_SOLID_SCALP * len(scalp) and _has_noisy_background(
        scan, bright
    ):
        solid = _outline_in_noise(scan, bright)
        if np.count_nonzero(solid) * scan.grid.voxel_volume < _LARGEST_BRAIN_MM3:
            return solid, "stripped"
    if np.count_nonzero(scalp > _FAINT * bright) <= _MOST_FAINT_SCALP * len(scalp):
        return _foreground(scan, bright), "stripped"
    expected = distance.resample(scan.grid, np.linalg.inv(mni_affine), extend=True).array < 2
    found = _by_network(scan, bright, mni_affine)
    dice = 2 * np.count_nonzero(found & expected) / (np.count_nonzero(found) + np.count_nonzero(expected))
    if dice > _LEAST_DICE:
        return found, "network"
    return expected, "template"


def _foreground(scan: Volume, bright: np.floating) -> np.ndarray:
    """What stands out from the background, with its holes filled, as a boolean [z, y, x] array."""
    return fill_holes(np.abs(scan.array) > _FAINT * bright)


def _has_noisy_background(scan: Volume, bright: np.floating) -> bool:
    """Whether a scan's background, whose level is zero, is uneven. The grid's edges are its background."""
    return bool(np.mean(np.abs(edge_voxels(scan.array)) <= 1e-4 * bright) < 0.7)


def _outline_in_noise(scan: Volume, bright: np.floating) -> np.ndarray:
    """The largest piece that stands out from a background of noise, with its holes filled: boolean [z, y, x]."""
    small = scan.coarsened(2)
    return Volume.from_array(_largest_piece(small.array > _SOLID * bright), small.grid).resample(scan.grid).array > 0.5


def _by_network(scan: Volume, bright: np.floating, mni_affine: np.ndarray) -> np.ndarray:
    """The largest piece that the anatomy network takes for brain, with its holes filled: boolean [z, y, x]."""
    head = scan.coarsened(2)
    head = Volume((head.data / float(bright)).clamp(0, _BRIGHTEST), head.grid)
    probability = brain_probability(bundled_anatomy().network, head, mni_affine)
    piece = _largest_piece(probability.array > 0.5)
    near = ndimage.binary_dilation(piece)
    enclosed = piece & (probability.array <= 0.5)
    cleaned = Volume.from_array(np.maximum(probability.array * near, enclosed), probability.grid)
    return cleaned.resample(scan.grid).array > 0.5


def _largest_piece(mask: np.ndarray) -> np.ndarray:
    """The largest connected part of a boolean [z, y, x] array, with its holes filled."""
    pieces, _ = ndimage.label(mask)
    return fill_holes(pieces == 1 + np.bincount(pieces.ravel(), minlength=2)[1:].argmax())
