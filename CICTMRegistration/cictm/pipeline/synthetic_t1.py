"""Comparing any contrast as a T1, which the anatomy network synthesises (after SynthSR, Iglesias et al. 2021).

Squared LNCC alone accepts an inverted contrast, but then it also accepts a sulcus on a gyrus.
"""

from dataclasses import replace

import numpy as np

from cictm.geometry.pyramid import Pyramid
from cictm.geometry.volume import Volume
from cictm.networks.anatomy import Anatomy
from cictm.preprocessing.envelope import interior
from cictm.preprocessing.scan import PreprocessedScan

_LIKE_OWN_T1 = 0.8  # measured: T1 0.9 or more; with gadolinium 0.55 to 0.88; others 0.4 or less
_BINS = 32  # quantiles, for the mapping of intensities
_FEWEST_COMPARED = 1000  # voxels


def with_anatomy(brain: PreprocessedScan, anatomy: Anatomy) -> PreprocessedScan:
    """The brain with what the anatomy network sees in it, which also decides whether an MRI scan is a T1."""
    likeness = _t1_likeness(brain, anatomy)
    modality = brain.modality._replace(like_own_t1=likeness)
    if modality.kind in ("t1", "other"):
        modality = modality._replace(kind="t1" if likeness >= _LIKE_OWN_T1 else "other")
    return replace(brain, anatomy=anatomy, modality=modality)


def _t1_likeness(brain: PreprocessedScan, anatomy: Anatomy) -> float:
    """The correlation of a brain with its own synthetic T1."""
    own, synthetic = _healthy_intensities(brain, anatomy)
    return float(np.corrcoef(own, synthetic)[0, 1]) if len(own) >= _FEWEST_COMPARED and own.std() else 0.0


def as_t1(brain: PreprocessedScan) -> PreprocessedScan:
    """A T1 as it is, and any other brain with the intensities of a T1, on its own grid.

    The network's T1 tells apart tissues that look alike, but has only 2 mm. So it is averaged with the scan's own
    voxels, mapped to its conditional mean.
    """
    if brain.anatomy is None or brain.modality.kind == "t1":
        return brain
    own, synthetic = _healthy_intensities(brain, brain.anatomy)
    if len(own) < _FEWEST_COMPARED:
        return brain
    bins = np.array_split(np.argsort(own, kind="stable"), _BINS)
    steps, means = (np.array([values[each].mean() for each in bins]) for values in (own, synthetic))
    means = means.mean() + (means - means.mean()) * synthetic.std() / (means.std() + 1e-6)  # averaging flattens them

    grid = brain.mask.grid
    finest = brain.unmasked.levels[1].array[1:-1, 1:-1, 1:-1]
    mapped = np.interp(np.nan_to_num(finest), steps, means)
    image = ((mapped + brain.anatomy.t1.resample(grid).array) / 2).clip(0, 1) * brain.mask.array
    unmasked = Pyramid.from_image(Volume.from_array(image, grid), brain.mask.array > 0)
    if (missing := np.isnan(finest)).any():
        unmasked = unmasked.without(Volume.from_array(missing, grid))
    pyramid = unmasked.without(brain.excluded) if brain.excluded else unmasked
    return replace(brain, pyramid=pyramid, unmasked=unmasked, is_synthetic=True)


def _healthy_intensities(brain: PreprocessedScan, anatomy: Anatomy) -> tuple[np.ndarray, np.ndarray]:
    """[n] each: the brain's own and its synthetic T1's, away from its edge and from any lesion."""
    grid = anatomy.t1.grid
    own = brain.unmasked.levels[1].resample(grid, extend=True).array
    inside = interior(brain.envelope.resample(grid)) & (own > 0) & (anatomy.lesion.array < 0.1)
    return own[inside], anatomy.t1.array[inside]
