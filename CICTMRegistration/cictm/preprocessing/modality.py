"""What kind of image a scan seems to be. The verdict vouches only for the kinds that were tested."""

from typing import Literal, NamedTuple

import numpy as np

from cictm.geometry.affines import apply_affine
from cictm.geometry.pyramid import Pyramid
from cictm.geometry.volume import Volume
from cictm.io.labels import looks_like_labels
from cictm.preprocessing.envelope import interior
from cictm.preprocessing.mni_registration import TemplateAffine
from cictm.preprocessing.mni_template import mni_template

Kind = Literal["t1", "other", "ct", "labels"]

_LIKE_T1 = 0.3  # measured: T1 0.4 or more, also with contrast agent; FLAIR and T2 0.2 or less
_LEAST_COVERED = 0.25  # a smaller piece can match by chance
_STRAY_MM = 14
_AIR_HU = -1000
_BRAIN_WINDOW_HU = (0, 100)
_LEAST_IN_WINDOW = 0.3  # of what is not air; an MRI with an offset spreads far wider
_LEAST_MRI_CONTRAST = 0.06  # within the brain, as a fraction of its height above the air


class Modality(NamedTuple):
    """The kind of image that a scan seems to be.

    `like_t1` is its correlation with the T1 template in the brain. Once the anatomy network has run, `like_own_t1`,
    the correlation with its own synthetic T1, tells T1 from other MRI in place of that. `sharpness` is the
    detail that a 2 mm blur removes, as a share of what a 6 mm blur does.
    """

    kind: Kind
    like_t1: float
    sharpness: float
    like_own_t1: float | None = None


def is_in_hounsfield_units(head: Volume) -> bool:
    """Whether a scan is a CT with its air: around −1000, with much of the rest in the brain's narrow window."""
    values = head.array[::2, ::4, ::4]
    body = values[values > _AIR_HU / 2]
    in_window = np.count_nonzero((body > _BRAIN_WINDOW_HU[0]) & (body < _BRAIN_WINDOW_HU[1]))
    return bool(np.mean(values < 0.9 * _AIR_HU) > 0.05 and in_window > _LEAST_IN_WINDOW * len(body))


def in_brain_window(ct: Volume) -> Volume:
    """A CT as radiologists view the brain: air and fat are black, and bone is only a few times brighter than brain."""
    return Volume(ct.data.clamp(*_BRAIN_WINDOW_HU), ct.grid)


def fit_to_template(brain: Pyramid, points: np.ndarray, mni_affine: TemplateAffine) -> tuple[float, float]:
    """A brain's match with the part of the template that it covers, and the % of its mask that lies far outside.

    `points` ([n, 3], LPS mm) fill the mask.
    """
    mni = mni_template()
    covered = np.isfinite(brain.levels[4].resample(mni.region, mni_affine.matrix, extend=True).array).mean()
    away = mni.distance.nearest_values(apply_affine(np.linalg.inv(mni_affine.matrix), points))
    return float(mni_affine.score / max(covered, _LEAST_COVERED)), float(100 * np.mean(away > _STRAY_MM))


def classify_modality(
    scan: Volume, values: np.ndarray, background: float, brain: Pyramid, mni_affine: np.ndarray
) -> Modality:
    """Tell T1 from other MRI, CT and label maps.

    `scan` is as it was read, and `values` are intensities from its brain. `mni_affine` (4×4, LPS mm) takes MNI152 to
    its preprocessed `brain`.
    """
    mni = mni_template()
    grid = mni.region
    model = mni.brain.levels[4].resample(grid).array
    own = brain.levels[4].resample(grid, mni_affine, extend=True).array
    inside = interior(Volume.from_array(mni.distance.resample(grid).array == 0, grid)) & (own > 0)
    usable = np.count_nonzero(inside) > 100 and own[inside].std() > 0
    like_t1 = float(np.corrcoef(own[inside], model[inside])[0, 1]) if usable else 0.0

    # A stripped CT has no air to tell it by, but in Hounsfield units its brain lies at about 20 to 45.
    low, middle, high = np.percentile(values, (10, 50, 90))
    hounsfield = like_t1 < _LIKE_T1 and 15 < middle < 60 and high - low < 40
    kind: Kind = "t1" if like_t1 >= _LIKE_T1 else "other"
    if looks_like_labels(scan.array):
        kind = "labels"
    elif hounsfield or high - low < _LEAST_MRI_CONTRAST * (middle - background):
        kind = "ct"
    return Modality(kind, like_t1, _sharpness(brain.levels[2]))


def _sharpness(brain: Volume) -> float:
    """The ratio of the fine detail's magnitude to the coarse detail's, well inside a preprocessed brain."""
    present = Volume(brain.data.nan_to_num(), brain.grid)
    inside = Volume.from_array(brain.array > 0, brain.grid).blurred(5).array > 0.9
    fine, coarse = ((present.array - present.blurred(sigma).array)[inside] for sigma in (2, 6))
    return float(np.linalg.norm(fine) / np.linalg.norm(coarse)) if coarse.any() else 1.0
