"""Lesions that the anatomy network finds: which count, where they lie, and leaving them out (cost-function masking)."""

from dataclasses import replace

import numpy as np
from scipy import ndimage

from cictm.geometry.affines import apply_affine
from cictm.geometry.volume import Volume
from cictm.networks.anatomy import GRID, Anatomy
from cictm.preprocessing.envelope import fill_holes
from cictm.preprocessing.scan import Lesion, PreprocessedScan

_SMALLEST_ML = 3  # of a piece's likely part; the network was shown no smaller lesion
_LIKELY = 0.5
_POSSIBLE = 0.2  # hysteresis: a lesion reaches this far, since a part that is missed gets squeezed
_MARGIN_SIGMA_MM = 2
_MARGIN_LEVEL = 0.2  # of the blurred mask: about 2 mm outside it
_MIDLINE_MM = 5  # a lesion whose centre is as near has no side
_PLACES = {
    "Frontal lobes": "frontal lobe",
    "Parietal lobes": "parietal lobe",
    "Temporal lobes": "temporal lobe",
    "Occipital lobes": "occipital lobe",
    "Deep grey matter": "deep grey matter",
    "Cerebellum": "cerebellum",
    "Brain stem": "brain stem",
}


def without_lesions(brain: PreprocessedScan) -> PreprocessedScan:
    """The brain with the lesions of its `anatomy` and a margin excluded, unless the user gave an exclusion mask."""
    anatomy = brain.anatomy
    if anatomy is None or brain.excluded is not None:
        return brain
    grid = anatomy.lesion.grid
    likely = anatomy.lesion.array > _LIKELY
    if np.count_nonzero(likely) * grid.voxel_volume < 1000 * _SMALLEST_ML:
        return brain
    pieces, _ = ndimage.label(fill_holes(anatomy.lesion.array > _POSSIBLE))
    volumes = np.bincount(pieces[likely]) * grid.voxel_volume / 1000
    kept = [number for number in np.argsort(-volumes) if volumes[number] >= _SMALLEST_ML]
    if not kept:
        return brain
    widened = Volume.from_array(np.isin(pieces, kept), grid).blurred(_MARGIN_SIGMA_MM).resample(brain.mask.grid)
    excluded = Volume((widened.data > _MARGIN_LEVEL) * brain.mask.data, brain.mask.grid)
    lesions = tuple(_described(pieces == number, anatomy) for number in kept)
    return replace(brain, pyramid=brain.pyramid.without(excluded), excluded=excluded, lesions=lesions)


def _described(piece: np.ndarray, anatomy: Anatomy) -> Lesion:
    """A lesion that is boolean, [z, y, x] on the grid of the `anatomy`."""
    grid = anatomy.lesion.grid
    middle = np.argwhere(piece).mean(axis=0)[::-1]
    leftwards = apply_affine(GRID.matrix, middle)[0]
    side = "left" if leftwards > 0 else "right"
    region = _PLACES[max(_PLACES, key=lambda group: anatomy.groups[group].array[piece].sum())]
    return Lesion(
        ml=round(float(piece.sum() * grid.voxel_volume / 1000), 1),
        place=f"{side} {region}" if abs(leftwards) > _MIDLINE_MM else f"{region}, at the midline",
        centre=apply_affine(grid.matrix, middle),
    )
