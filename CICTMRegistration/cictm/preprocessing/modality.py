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
_LEAST_MRI_CONTRAST = 0.06  # within the brain, as a fraction of its height above the air


class Modality(NamedTuple):
    """The kind of image that a scan seems to be, and `like_t1`: its correlation with the T1 template in the brain."""

    kind: Kind
    like_t1: float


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

    # In Hounsfield units the brain lies at about 20 to 45, and air a thousand lower.
    low, middle, high = np.percentile(values, (10, 50, 90))
    hounsfield = like_t1 < _LIKE_T1 and 15 < middle < 60 and high - low < 40
    hounsfield |= background < -900 and -100 < middle < 100
    if looks_like_labels(scan.array):
        return Modality("labels", like_t1)
    if hounsfield or high - low < _LEAST_MRI_CONTRAST * (middle - background):
        return Modality("ct", like_t1)
    return Modality("t1" if like_t1 >= _LIKE_T1 else "other", like_t1)
