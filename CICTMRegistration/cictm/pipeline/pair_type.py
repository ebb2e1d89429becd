"""The type of a pair: intra- or inter-subject, monomodal or multimodal. Also intensity mapping between contrasts."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import torch

from cictm.geometry.affines import nearest_orthogonal
from cictm.geometry.halfway import HalfwayAffines
from cictm.geometry.pyramid import Pyramid, blurred_like
from cictm.geometry.volume import Volume
from cictm.preprocessing.envelope import interior
from cictm.preprocessing.mni_template import mni_template
from cictm.preprocessing.scan import PreprocessedScan
from cictm.registration.linear import fit_linear

STIFFER_FOR_ONE_PERSON = 3.0
STIFFER_FOR_AN_AVERAGE = 2.5
MOST_DRIFT_MM = 1.2  # the departure from a rigid motion that scanners and masks cause between two scans of one head

_DETAIL_MM = 3
_WINDOW_MM = 4
_FEWEST_COMPARED = 2000  # voxels
_VARIANCE_FLOOR = 1e-5

# The least `pattern` of one person; docs/architecture.md has the measurements.
_IN_ONE_CONTRAST = 0.17
_IN_TWO_CONTRASTS = 0.27  # more, because the warp is then given up
_IN_TEMPLATE_SPACE = 0.93
_TEMPLATE_LIKE = 0.88  # the `like_t1` above which a scan is an average, or was warped to one
_LEAST_OWN_FRACTION = 0.5  # of one person's `pattern`, that is left once the template's is taken out

# The least `polarity` in one contrast.
_POLARITY_OF_ONE = 0.92
_POLARITY_OF_ONE_IN_T1 = 0.85
_POLARITY_OF_TWO = 0.8

_CLEAR_PATTERN = 0.5  # no mirror image can then fit much better
_MIRROR_FITS_BETTER = 1.03  # the ratio of the linear fits' scores above which the mirror image's pattern is measured
_MIRROR_AGREES_BETTER = 1.5  # the ratio of the patterns

_BINS = 24  # quantiles, for the mapping of intensities
_FEWEST_MAPPED = 1000  # voxels


class Agreement(NamedTuple):
    """How two linearly aligned brains agree, from the LNCC c of their fine detail, away from their edges.

    `pattern` is the median of c². Each person has their own gyri, which no affine can imitate. `own_pattern` is that
    median for the partial correlation given the template, whose gyri all normalised brains share. `polarity` runs
    from 1, if bright always goes with bright, to −1.
    """

    pattern: float
    own_pattern: float
    polarity: float


class PairType(NamedTuple):
    """What two brains are to each other, with the metrics of their `Agreement` from which that follows.

    They are `mirrored` if they are one person's only once left and right are swapped in one of them.
    `drift_mm` is how far, on average over the brain, the affine departs from a rigid motion. `has_average` says that
    one of the two is a study's template, or as like MNI152 as only averaged or normalised brains are.
    """

    same_person: bool
    contrasts_differ: bool
    mirrored: bool
    pattern: float
    own_pattern: float
    polarity: float
    drift_mm: float
    both_t1: bool
    has_average: bool

    @property
    def two_t1_people(self) -> bool:
        """Whether brightness and learned features can be compared. Within one person they would add false change."""
        return self.both_t1 and not (self.same_person or self.contrasts_differ)

    @property
    def smoothness_factor(self) -> float:
        """The factor on the regularisation. Where no subject-specific gyri differ, a close fit would follow noise."""
        return STIFFER_FOR_ONE_PERSON if self.same_person else STIFFER_FOR_AN_AVERAGE if self.has_average else 1.0


def classify_pair(fixed: PreprocessedScan, moving: PreprocessedScan, affine: np.ndarray) -> PairType:
    """Decide what two brains are to each other. `affine` (4×4, LPS mm) takes fixed points to moving points."""
    found = _agreement(fixed, moving, affine)
    # Unlike anatomy lowers the polarity too, so it counts for less if each scan by itself looks like a T1.
    both_t1 = fixed.modality.kind == moving.modality.kind == "t1"
    differ = found.polarity < (_POLARITY_OF_ONE_IN_T1 if both_t1 else _POLARITY_OF_ONE)
    least = _IN_TWO_CONTRASTS if differ else _IN_ONE_CONTRAST
    marked = fixed.is_average or moving.is_average
    has_average = marked or max(abs(brain.modality.like_t1) for brain in (fixed, moving)) > _TEMPLATE_LIKE
    if has_average:
        least = _IN_TEMPLATE_SPACE
    mirrored = not marked and _is_mirror_image(fixed, moving, affine, found)
    same = _is_one_person(found, least) and not (marked or mirrored)  # a template of a few has the pattern of each
    if not same:
        differ = found.polarity < _POLARITY_OF_TWO and not both_t1
    strain = affine[:3, :3] - nearest_orthogonal(affine[:3, :3])
    drift = np.linalg.norm((fixed.points - fixed.points.mean(axis=0)) @ strain.T, axis=1).mean()
    return PairType(
        same_person=same,
        contrasts_differ=differ,
        mirrored=mirrored,
        drift_mm=float(drift),
        both_t1=both_t1,
        has_average=has_average,
        **found._asdict(),
    )


def _is_one_person(found: Agreement, least_pattern: float) -> bool:
    """Whether the pattern is strong enough, and is not merely that of the template."""
    is_own = found.own_pattern > _LEAST_OWN_FRACTION * found.pattern
    return found.pattern > least_pattern and (is_own or found.pattern > _IN_TEMPLATE_SPACE)


def _is_mirror_image(
    fixed: PreprocessedScan, moving: PreprocessedScan, affine: np.ndarray, as_given: Agreement
) -> bool:
    """Whether the brains are one person's once the moving one is reflected in its own midline plane."""
    if as_given.pattern > _CLEAR_PATTERN and as_given.own_pattern > _LEAST_OWN_FRACTION * as_given.pattern:
        return False
    affines = HalfwayAffines(fixed.mni_affine.matrix, affine @ fixed.mni_affine.matrix)
    reflection = moving.mni_affine.matrix @ np.diag([-1.0, 1, 1, 1]) @ np.linalg.inv(moving.mni_affine.matrix)
    reflected = affines._replace(to_moving=reflection @ affines.to_moving)
    fit = partial(fit_linear, fixed.pyramid, moving.pyramid, region=mni_template().region, spacings=[4], rigid=False)
    mirror = fit(reflected, steps=8)
    # One step only scores the fit as given, which is quick. It may be rigid, so it then gets as many steps.
    if any(mirror.score < _MIRROR_FITS_BETTER * fit(affines, steps=steps).score for steps in (1, 8)):
        return False
    found = _agreement(fixed, moving, mirror.affines.affine)
    return _is_one_person(found, max(_IN_ONE_CONTRAST, _MIRROR_AGREES_BETTER * as_given.pattern))


def _agreement(fixed: PreprocessedScan, moving: PreprocessedScan, affine: np.ndarray) -> Agreement:
    """Measure the agreement within both envelopes: tight masks would leave only deep structures, which all share."""
    first, second = _on_one_grid(fixed, moving, affine)
    grid = first.grid
    inside = (fixed.envelope.resample(grid).array > 0.5) & (moving.envelope.resample(grid, affine).array > 0.5)
    inside = interior(Volume.from_array(inside & np.isfinite(first.array + second.array), grid))
    if np.count_nonzero(inside) < _FEWEST_COMPARED:
        return Agreement(pattern=0.0, own_pattern=0.0, polarity=1.0)
    to_template = (np.linalg.inv(fixed.mni_affine.matrix) + np.linalg.inv(moving.mni_affine.matrix) @ affine) / 2
    template = mni_template().at_2_mm.resample(grid, to_template)
    images = Volume(torch.cat([first.data, second.data, template.data]).nan_to_num(), grid)
    a, b, t = images.data - images.blurred(_DETAIL_MM).data
    products = Volume(torch.stack([a * a, b * b, t * t, a * b, a * t, b * t]), grid)
    aa, bb, tt, ab, at, bt = products.blurred(_WINDOW_MM).data.flatten(1).numpy()[:, np.flatnonzero(inside)[::3]]
    aa, bb, tt = (variance + _VARIANCE_FLOOR for variance in (aa, bb, tt))
    squares = ab**2 / (aa * bb)
    partial_squares = (ab - at * bt / tt) ** 2 / ((aa - at**2 / tt) * (bb - bt**2 / tt))
    return Agreement(
        pattern=float(np.median(squares)),
        own_pattern=float(np.median(partial_squares)),
        polarity=float((np.sign(ab) * squares).sum() / (squares.sum() + 1e-9)),
    )


def match_contrast(
    fixed: PreprocessedScan, moving: PreprocessedScan, affine: np.ndarray
) -> tuple[PreprocessedScan, PreprocessedScan]:
    """The two brains, with the intensities of the one that is less like a T1 mapped to the other's.

    Squared LNCC alone accepts an inverted contrast, but then it also accepts a sulcus on a gyrus.
    """
    if moving.modality.like_t1 <= fixed.modality.like_t1:
        return fixed, _remap_intensities(moving, fixed, np.linalg.inv(affine))
    return _remap_intensities(fixed, moving, affine), moving


def _remap_intensities(brain: PreprocessedScan, model: PreprocessedScan, to_model: np.ndarray) -> PreprocessedScan:
    """Map a brain's intensities to the conditional mean of `model`'s, in bins of equal counts."""
    own, theirs = _on_one_grid(brain, model, to_model)
    inside = (brain.mask.resample(own.grid).array > 0.5) & (model.mask.resample(own.grid, to_model).array > 0.5)
    inside = interior(Volume.from_array(inside & np.isfinite(own.array + theirs.array), own.grid))
    source = own.array[inside]
    target = theirs.array[inside]
    if len(source) < _FEWEST_MAPPED:
        return brain
    bins = np.array_split(np.argsort(source, kind="stable"), _BINS)
    steps, means = (np.array([values[each].mean() for each in bins]) for values in (source, target))
    means = means.mean() + (means - means.mean()) * 0.9 * target.std() / (means.std() + 1e-6)  # averaging flattens them

    grid = brain.mask.grid
    finest = brain.pyramid.levels[1].array[1:-1, 1:-1, 1:-1]
    image = np.clip(np.interp(np.nan_to_num(finest), steps, means), 0.05, 1) * brain.mask.array
    pyramid = Pyramid.from_image(Volume.from_array(image, grid), brain.mask.array > 0)
    return replace(brain, pyramid=pyramid.without(Volume.from_array(np.isnan(finest), grid)))


def _on_one_grid(first: PreprocessedScan, second: PreprocessedScan, to_second: np.ndarray) -> tuple[Volume, Volume]:
    """Both images every 2 mm around the first brain, equally sharp."""
    grid = first.mask.grid.with_spacing(2)
    a = blurred_like(first.pyramid.levels[2], second.pyramid.levels[2].grid, np.linalg.inv(to_second))
    b = blurred_like(second.pyramid.levels[2], first.pyramid.levels[2].grid, to_second)
    return a.resample(grid, extend=True), b.resample(grid, to_second, extend=True)
