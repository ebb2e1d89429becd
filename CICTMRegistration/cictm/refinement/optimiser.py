"""Symmetric coarse-to-fine refinement of the halfway field."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cictm import kernels
from cictm.geometry import Frames, Grid, Volume
from cictm.refinement.stiffness import StiffRegions
from cictm.similarity import FeatureDifference, LocalCorrelation, Pyramid


class Level(NamedTuple):
    """Images are compared at `spacing` mm, and the field's cells are twice that.

    At each step the force is blurred by `force_sigma` cells, each side moves by at most `rate` voxels, and the field
    is blurred by `sigma` cells. `features` and `brightness` weigh those differences against the local correlation.
    """

    spacing: int
    steps: int
    sigma: float
    force_sigma: float = 0.8
    rate: float = 0.4
    features: float = 0.0
    brightness: float = 0.0


LEVELS = (
    Level(4, 10, sigma=0.65, features=2),
    Level(2, 30, sigma=0.5, force_sigma=1.3, rate=0.55, features=4),
    Level(1, 20, sigma=0.3, force_sigma=0.85, features=1.5, brightness=15),
)
_EPSILON = 0.045  # weaker forces than this move less, so that scans which already agree are left alone
_ONSET, _FULL, _BULK = 0.48, 1.0, 0.05  # see `kernels.elastic_pull`
_PULL_AS_FORCE, _PULL_AS_STEP = 0.6, 0.25
_FEATURES_EVERY = 4  # steps: their force changes slowly, and takes long to sample
_AVERAGED = 4  # of a level's last steps, because Adam circles around its goal


def refine(
    fixed: Pyramid,
    moving: Pyramid,
    frames: Frames,
    region: Grid,
    start: Volume | None = None,
    smoothness: float = 1.0,
    levels: Sequence[Level] = LEVELS,
    excluded: Sequence[Volume | None] = (None, None),
    features: Sequence[Volume] = (),
) -> Volume:
    """The halfway field (mm) that aligns two brains, from `start` or from zero, on the pyramids' device.

    `region` is an 8 mm halfway grid along the world's axes; the result covers it with the last level's cells.
    `smoothness` scales all that regularises. `excluded` is as in `StiffRegions`, `features` as in `FeatureDifference`.
    """
    to_fixed = np.linalg.inv(frames.affine)
    fixed, moving = fixed.as_blurred_as(moving, to_fixed), moving.as_blurred_as(fixed, frames.affine)
    field = start or Volume(fixed.levels[levels[0].spacing].blank(3, region).zero_(), region)
    for level in levels:
        cells = region.with_spacing(2 * level.spacing)
        field = field.on(cells, extend=True, out=field.blank(3, cells))
        correlation = LocalCorrelation(fixed.levels[level.spacing], moving.levels[level.spacing], cells)
        difference = FeatureDifference(features, cells) if features and level.features else None
        stiff = StiffRegions(excluded, frames, field) if any(excluded) else None
        field = _optimised(field, frames, level, smoothness, correlation, difference, stiff)
    return field


def _optimised(
    field: Volume,
    frames: Frames,
    level: Level,
    smoothness: float,
    correlation: LocalCorrelation,
    difference: FeatureDifference | None,
    stiff: StiffRegions | None,
) -> Volume:
    """One level's steps, which overwrite `field`: a halfway field in mm on that level's cells."""
    vectors, cell = field.data, 2 * level.spacing
    force, moved, pull = field.blank(), field.blank(), field.blank()
    state, learned, mean = field.blank(4).zero_(), None, field.blank().zero_()
    force_taps = kernels.gaussian_taps(level.force_sigma * smoothness**0.25)
    field_taps = kernels.gaussian_taps(level.sigma * smoothness**0.5)
    for step in range(level.steps):
        correlation.measure(frames, vectors)
        if step == 0:
            spans = correlation.skip_background()
            if level.brightness:
                correlation.also_match_brightness(level.brightness)
        if difference and step % _FEATURES_EVERY == 0:
            learned = difference.force(frames, vectors, spans)
        matching = correlation.force()
        if learned is not None:
            kernels.add_to(matching, learned, level.features)
        kernels.blur(force, matching, force_taps)
        # As a force, the pull can outweigh the images; as a step of its own, it acts on single cells.
        kernels.elastic_pull(pull, vectors, cell, _ONSET, _FULL, min(_BULK * smoothness, 0.5))
        kernels.add_to(force, pull, _PULL_AS_FORCE / cell)
        kernels.adam_step(moved, vectors, force, state, step + 1, level.rate * level.spacing, _EPSILON * smoothness)
        kernels.blur(vectors, kernels.add_to(moved, pull, _PULL_AS_STEP), field_taps)
        if stiff is not None:
            stiff.pull_together(vectors)
        if step >= level.steps - _AVERAGED:
            kernels.add_to(mean, vectors, 1 / min(_AVERAGED, level.steps))
    return Volume(mean, field.grid)
