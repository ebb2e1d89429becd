"""What two linearly aligned brains are to each other: one person or two, one contrast or two."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from cictm.geometry import Volume
from cictm.preprocessing import Brain
from cictm.similarity import Pyramid, agreement, interior
from cictm.similarity.pyramid import as_blurred_as

# Measured patterns: 0.36 or more for one person in any two contrasts, 0.1 or less for two, 0.19 against a template.
_ONE_PERSON = 0.27
_MOST_DRIFT = 1.07  # in scale, between two scans of one head
_ONE_CONTRAST = {True: 0.92, False: 0.8}  # the least polarity, for one person and for two
_BINS = 24


class Relation(NamedTuple):
    """`pattern` and `polarity` are the `Agreement` from which the two findings follow."""

    same_person: bool
    contrasts_differ: bool
    pattern: float
    polarity: float


def relate(fixed: Brain, moving: Brain, affine: np.ndarray) -> Relation:
    """`affine` (4×4, LPS mm) takes fixed points to moving points."""
    found = agreement(*_on_one_grid(fixed, moving, affine))
    stretches = np.linalg.svd(affine[:3, :3], compute_uv=False)
    same = bool(found.pattern > _ONE_PERSON and max(stretches.max(), 1 / stretches.min()) < _MOST_DRIFT)
    # Atrophy lowers the polarity of two people too, so there each scan's own appearance has the last word.
    both_t1 = fixed.appearance.kind == moving.appearance.kind == "t1"
    return Relation(same, found.polarity < _ONE_CONTRAST[same] and (same or not both_t1), *found)


def in_one_contrast(fixed: Brain, moving: Brain, affine: np.ndarray) -> tuple[Brain, Brain]:
    """The two brains, with the intensities of the one that is less like a T1 translated into the other's.

    Squared local correlation alone accepts an inverted contrast, but then it also accepts a sulcus on a gyrus.
    """
    if moving.appearance.like_t1 <= fixed.appearance.like_t1:
        return fixed, _translated(moving, fixed, np.linalg.inv(affine))
    return _translated(fixed, moving, affine), moving


def _translated(brain: Brain, model: Brain, to_model: np.ndarray) -> Brain:
    """Each intensity becomes the mean of what `model` has at the same places."""
    own, theirs, inside = _on_one_grid(brain, model, to_model)
    inside = interior(Volume.from_array(inside & np.isfinite(own.array + theirs.array), own.grid))
    source, target = own.array[inside], theirs.array[inside]
    bins = np.array_split(np.argsort(source, kind="stable"), _BINS)
    steps, means = (np.array([values[each].mean() for each in bins]) for values in (source, target))
    means = means.mean() + (means - means.mean()) * 0.9 * target.std() / (means.std() + 1e-6)  # averaging flattens them

    grid, finest = brain.mask.grid, brain.pyramid.levels[1].array[1:-1, 1:-1, 1:-1]
    image = np.clip(np.interp(np.nan_to_num(finest), steps, means), 0.05, 1) * brain.mask.array
    pyramid = Pyramid.of(Volume.from_array(image, grid), brain.mask.array > 0)
    return replace(brain, pyramid=pyramid.without(Volume.from_array(np.isnan(finest), grid)))


def _on_one_grid(first: Brain, second: Brain, to_second: np.ndarray) -> tuple[Volume, Volume, np.ndarray]:
    """Both images every 2 mm around the first brain, equally sharp, and where both masks are."""
    grid, (a, b) = first.mask.grid.with_spacing(2), (brain.pyramid.levels[2] for brain in (first, second))
    inside = (first.mask.on(grid).array > 0.5) & (second.mask.on(grid, to_second).array > 0.5)
    a, b = as_blurred_as(a, b.grid, np.linalg.inv(to_second)), as_blurred_as(b, a.grid, to_second)
    return a.on(grid, extend=True), b.on(grid, to_second, extend=True), inside
