"""The type of a pair: intra- or inter-subject, monomodal or multimodal."""

from typing import Literal, NamedTuple

import numpy as np
import torch

from cictm.geometry.affines import nearest_orthogonal
from cictm.geometry.halfway import HalfwayAffines
from cictm.geometry.pyramid import blurred_like
from cictm.geometry.volume import Volume
from cictm.options import Pair
from cictm.preprocessing.envelope import interior
from cictm.preprocessing.mni_template import mni_template
from cictm.preprocessing.modality import Modality
from cictm.preprocessing.scan import PreprocessedScan
from cictm.registration.linear import fit_linear

Kind = Literal["people", "sequences", "visits"]

STIFFER_FOR_ONE_PERSON = 3.0
STIFFER_FOR_AN_AVERAGE = 2.5
MOST_DRIFT_MM = 1.2  # the departure from a rigid motion that scanners and masks cause between two scans of one head

_MIRROR = np.diag([-1.0, 1, 1, 1])  # in the midline plane of MNI152
_DETAIL_MM = 3
_WINDOW_MM = 4
_FEWEST_COMPARED = 2000  # voxels
_VARIANCE_FLOOR = 1e-5

# What makes a `pattern` one person's; docs/architecture.md has the measurements.
_TIMES_THE_MIRRORED = 2.0
_TIMES_THE_MIRRORED_IF_EXPECTED = 1.5
_FAINTEST_PATTERN = 0.05
_CLEAR_PATTERN = 0.5  # the mirror image need not be tried
_LEAST_OWN_FRACTION = 0.4  # that is left once the template's pattern is taken out
_IN_TEMPLATE_SPACE = 0.93
_TEMPLATE_LIKE = 0.88  # the `like_t1` above which a scan is an average, or was warped to one

# The least `polarity` in one contrast, and how far `like_own_t1` may differ.
_POLARITY_OF_ONE = 0.92
_POLARITY_OF_ONE_IN_T1 = 0.85
_POLARITY_OF_TWO = 0.8
_LIKENESS_APART = 0.06


class Agreement(NamedTuple):
    """How two linearly aligned brains agree, from the LNCC c of their fine detail, away from their edges.

    `pattern` is the median of c². Each person has their own gyri, which no affine can imitate. `own_pattern` is that
    median for the partial correlation given the template, whose gyri all normalised brains share. `polarity` runs
    from 1, if bright always goes with bright, to −1.
    """

    pattern: float
    own_pattern: float
    polarity: float

    @property
    def is_own(self) -> bool:
        """Whether the pattern is more than that of the template."""
        return self.own_pattern > _LEAST_OWN_FRACTION * self.pattern

    def stands_out_from(self, other: "Agreement", factor: float) -> bool:
        """Whether this pattern is one person's, beside the `other`, in which left lay on right."""
        return self.is_own and self.pattern > max(_FAINTEST_PATTERN, factor * other.pattern)


class PairType(NamedTuple):
    """What two brains are to each other, with the metrics of their `Agreement` from which that follows.

    `kind` is what the user stated, or else what follows from `seems_one_person` and `contrasts_differ`.
    They are `comparable_as_t1` if each is a T1 or has a synthetic one.
    They are `mirrored` if they are one person's only once left and right are swapped in one of them.
    `drift_mm` is how far, on average over the brain, the affine departs from a rigid motion. `has_average` says that
    one of the two is a study's template, or as like MNI152 as only averaged or normalised brains are.
    """

    kind: Kind
    seems_one_person: bool
    contrasts_differ: bool
    mirrored: bool
    pattern: float
    own_pattern: float
    polarity: float
    drift_mm: float
    comparable_as_t1: bool
    has_average: bool

    @property
    def same_person(self) -> bool:
        """Whether the pair is treated as intra-subject."""
        return self.kind != "people"

    @property
    def smoothness_factor(self) -> float:
        """The factor on the regularisation. Where no subject-specific gyri differ, a close fit would follow noise."""
        return STIFFER_FOR_ONE_PERSON if self.same_person else STIFFER_FOR_AN_AVERAGE if self.has_average else 1.0


def classify_pair(
    fixed: PreprocessedScan,
    moving: PreprocessedScan,
    affine: np.ndarray,
    *,
    stated: Pair = "auto",
    has_common_id: bool = False,
) -> PairType:
    """Decide what two brains are to each other. `affine` (4×4, LPS mm) takes fixed points to moving points.

    A brain's mirror image has its contrast, sharpness and noise, but other gyri. So it shows what `pattern` a stranger
    would reach in these very scans. Less is asked beyond that if the affine is rigid, or the headers name one patient.
    """
    found = _agreement(fixed, moving, affine)
    strain = affine[:3, :3] - nearest_orthogonal(affine[:3, :3])
    drift = np.linalg.norm((fixed.points - fixed.points.mean(axis=0)) @ strain.T, axis=1).mean()
    marked = fixed.is_average or moving.is_average
    has_average = marked or max(abs(brain.modality.like_t1) for brain in (fixed, moving)) > _TEMPLATE_LIKE
    one_person = found.is_own and found.pattern > _CLEAR_PATTERN
    mirrored = False
    if not (one_person or marked):
        reflected = _mirrored_agreement(fixed, moving, affine)
        is_expected = has_common_id or drift <= MOST_DRIFT_MM
        factor = _TIMES_THE_MIRRORED_IF_EXPECTED if is_expected else _TIMES_THE_MIRRORED
        one_person = found.stands_out_from(reflected, factor)
        mirrored = reflected.stands_out_from(found, _TIMES_THE_MIRRORED)
    if has_average:  # a template of a few has the pattern of each
        one_person = found.pattern > _IN_TEMPLATE_SPACE and not marked
    same_person = one_person if stated == "auto" else stated != "people"
    differ = _contrasts_differ(fixed.modality, moving.modality, found.polarity, same_person=same_person)
    guess: Kind = "people" if not one_person else "sequences" if differ else "visits"
    return PairType(
        kind=guess if stated == "auto" else stated,
        seems_one_person=one_person,
        contrasts_differ=differ,
        mirrored=mirrored,
        drift_mm=float(drift),
        comparable_as_t1=all(brain.anatomy or brain.modality.kind == "t1" for brain in (fixed, moving)),
        has_average=has_average,
        **found._asdict(),
    )


def _contrasts_differ(fixed: Modality, moving: Modality, polarity: float, *, same_person: bool) -> bool:
    """Unlike anatomy lowers the polarity too, so it counts for less if each scan by itself looks like a T1."""
    both_t1 = fixed.kind == moving.kind == "t1"
    if not same_person:
        return fixed.kind != moving.kind or (polarity < _POLARITY_OF_TWO and not both_t1)
    # Gadolinium and diffusion weighting keep the polarity.
    apart = abs((fixed.like_own_t1 or 0) - (moving.like_own_t1 or 0))
    return apart > _LIKENESS_APART or polarity < (_POLARITY_OF_ONE_IN_T1 if both_t1 else _POLARITY_OF_ONE)


def _mirrored_agreement(fixed: PreprocessedScan, moving: PreprocessedScan, affine: np.ndarray) -> Agreement:
    """The agreement once the moving brain is reflected in its own midline plane, and fitted again."""
    to_fixed = fixed.mni_affine.matrix
    reflection = moving.mni_affine.matrix @ _MIRROR @ np.linalg.inv(moving.mni_affine.matrix)
    start = HalfwayAffines(to_fixed, reflection @ affine @ to_fixed)
    fit = fit_linear(fixed.pyramid, moving.pyramid, start, mni_template().region, [4], rigid=False, steps=8)
    return _agreement(fixed, moving, fit.affines.affine)


def _agreement(fixed: PreprocessedScan, moving: PreprocessedScan, affine: np.ndarray) -> Agreement:
    """Measure the agreement within both envelopes: tight masks would leave only deep structures, which all share."""
    first, second = _on_one_grid(fixed, moving, affine)
    grid = first.grid
    inside = (fixed.envelope.resample(grid).array > 0.5) & (moving.envelope.resample(grid, affine).array > 0.5)
    inside = interior(Volume.from_array(inside & np.isfinite(first.array + second.array), grid))
    if np.count_nonzero(inside) < _FEWEST_COMPARED:
        return Agreement(pattern=0.0, own_pattern=0.0, polarity=1.0)
    by_moving = np.linalg.inv(moving.mni_affine.matrix) @ affine
    if np.linalg.det(affine) < 0:  # the template is symmetric
        by_moving = _MIRROR @ by_moving
    to_template = (np.linalg.inv(fixed.mni_affine.matrix) + by_moving) / 2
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


def _on_one_grid(first: PreprocessedScan, second: PreprocessedScan, to_second: np.ndarray) -> tuple[Volume, Volume]:
    """Both images every 2 mm around the first brain, equally sharp."""
    grid = first.mask.grid.with_spacing(2)
    a = blurred_like(first.pyramid.levels[2], second.pyramid.levels[2].grid, np.linalg.inv(to_second))
    b = blurred_like(second.pyramid.levels[2], first.pyramid.levels[2].grid, to_second)
    return a.resample(grid, extend=True), b.resample(grid, to_second, extend=True)
