"""Affine registration to the MNI152 template. Each affine is 4×4, from MNI152 to the scan's world, in LPS mm."""

from collections.abc import Iterator
from itertools import permutations, product
from typing import NamedTuple

import numpy as np

from cictm.geometry.affines import affine
from cictm.geometry.halfway import HalfwayAffines
from cictm.geometry.pyramid import Pyramid
from cictm.geometry.volume import Volume
from cictm.preprocessing.mni_template import mni_template
from cictm.registration.linear import fit_linear

# Against the template's interior, real scans score 0.06 or more if rightly aligned, and about 0.01 if not.
_CONVINCING = 0.07
_PLAUSIBLE = 0.035
_TYPICAL_SCALE = 0.92  # MNI152 is larger than most brains
_CROWN_MM = 130  # the brain lies in this much of the top of a head
_TISSUE = 0.2  # of the intensity of bright tissue
_UPRIGHT = [np.eye(3)]
_QUARTER_TURNS = [
    turn
    for order, signs in product(permutations(range(3)), product((1, -1), repeat=3))
    if np.linalg.det(turn := np.eye(3)[list(order)] * signs) > 0
]


class TemplateAffine(NamedTuple):
    """An affine from MNI152 to a scan (4×4, LPS mm), and the mean squared LNCC with the template that it reaches."""

    matrix: np.ndarray
    score: float


def _fit(
    target: Pyramid, scan: Pyramid, start: np.ndarray, spacing: int, *, rigid: bool, steps: int = 30
) -> TemplateAffine:
    affines = HalfwayAffines(np.eye(4), start)
    fit = fit_linear(target, scan, affines, mni_template().region, [spacing], rigid=rigid, steps=steps)
    return TemplateAffine(fit.affines.affine, fit.score)


def register_to_mni(brain: Pyramid, start: np.ndarray) -> TemplateAffine:
    """The affine from MNI152 to an extracted brain, from a `start` that is roughly right."""
    return _fit(mni_template().brain, brain, start, 4, rigid=False)


def coarse_mni_affine(scan: Volume) -> np.ndarray | None:
    """The affine from MNI152 to a whole head or a stripped brain, in any position, whose background is zero.

    The header's orientation is tried first. Only if that is unconvincing are all 24 quarter turns tried.
    None means that nothing like a brain was found.
    """
    mni = mni_template()
    small = scan.coarsened(4)
    values = np.abs(small.array)
    image = np.clip(values / np.percentile(values[values > 0.1 * values.mean()], 98), 0, 1)
    small = Volume.from_array(image, small.grid)
    pyramid = Pyramid.from_image(small, image > _TISSUE, finest=4)
    tissue = small.points(above=_TISSUE)

    def rough(turn: np.ndarray, target: Pyramid) -> TemplateAffine:
        height = tissue @ turn[:, 2]
        centre = tissue[height > np.percentile(height, 99.5) - _CROWN_MM].mean(axis=0)
        return _fit(target, pyramid, affine(_TYPICAL_SCALE * turn, mni.centroid, centre), 8, rigid=True, steps=20)

    def starts() -> Iterator[TemplateAffine]:
        for turns, target in product((_UPRIGHT, _QUARTER_TURNS), (mni.head, mni.brain)):
            yield from sorted((rough(turn, target) for turn in turns), key=lambda fit: -fit.score)[:6]

    tried = []
    for start in starts():
        turned = _fit(mni.interior, pyramid, start.matrix, 4, rigid=True, steps=15)
        tried.append(_fit(mni.interior, pyramid, turned.matrix, 4, rigid=False))
        if tried[-1].score >= _CONVINCING:
            break
    best = max(tried, key=lambda fit: fit.score)
    return best.matrix if best.score >= _PLAUSIBLE else None


def header_mni_affine(points: np.ndarray) -> np.ndarray:
    """The affine that trusts the header's orientation and centres the template on [n, 3] world points."""
    return affine(_TYPICAL_SCALE, mni_template().centroid, points.mean(axis=0))
