"""Symmetric coarse-to-fine refinement of the halfway field."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cictm import kernels
from cictm.geometry.grid import Grid
from cictm.geometry.halfway import HalfwayAffines
from cictm.geometry.pyramid import Pyramid
from cictm.geometry.volume import Volume
from cictm.registration.regularisation import StiffRegions
from cictm.registration.similarity import FeatureSSD, SquaredLNCC


class Level(NamedTuple):
    """Images are compared at `spacing` mm, and the field's cells are twice that.

    At each step the force is blurred by `update_sigma` cells, each side moves by at most `step_size` voxels, and the
    field
    is blurred by `field_sigma` cells. `features` and `brightness` weigh those differences against the local
    correlation.
    """

    spacing: int
    steps: int
    field_sigma: float
    update_sigma: float = 0.8
    step_size: float = 0.4
    features: float = 0.0
    brightness: float = 0.0


LEVELS = (
    Level(4, 10, field_sigma=0.65, features=2),
    Level(2, 30, field_sigma=0.5, update_sigma=1.3, step_size=0.55, features=4),
    Level(1, 20, field_sigma=0.3, update_sigma=0.85, features=1.5, brightness=15),
)
_EPSILON = 0.045  # weaker forces than this move less, so that scans which already agree are left alone
_ONSET, _FULL, _BULK = 0.48, 1.0, 0.05  # see `kernels.elastic_force`
_PULL_AS_FORCE, _PULL_AS_STEP = 0.6, 0.25
_FEATURES_EVERY = 4  # steps: their force changes slowly, and takes long to sample
_AVERAGED = 4  # of a level's last steps, because Adam circles around its goal


def refine(
    fixed: Pyramid,
    moving: Pyramid,
    affines: HalfwayAffines,
    region: Grid,
    start: Volume | None = None,
    smoothness: float = 1.0,
    levels: Sequence[Level] = LEVELS,
    excluded: Sequence[Volume | None] = (None, None),
    features: Sequence[Volume] = (),
) -> Volume:
    """The halfway field (mm) that aligns two brains, from `start` or from zero, on the pyramids' device.

    `region` is an 8 mm halfway grid along the world's axes; the result covers it with the last level's cells.
    `smoothness` scales all that regularises. `excluded` is as in `StiffRegions`, `features` as in `FeatureSSD`.
    """
    to_fixed = np.linalg.inv(affines.affine)
    fixed, moving = fixed.as_blurred_as(moving, to_fixed), moving.as_blurred_as(fixed, affines.affine)
    field = start or Volume(fixed.levels[levels[0].spacing].blank(3, region).zero_(), region)
    for level in levels:
        cells = region.with_spacing(2 * level.spacing)
        field = field.resample(cells, extend=True, out=field.blank(3, cells))
        correlation = SquaredLNCC(fixed.levels[level.spacing], moving.levels[level.spacing], cells)
        difference = FeatureSSD(features, cells) if features and level.features else None
        stiff = StiffRegions(excluded, affines, field) if any(excluded) else None
        field = _optimised(field, affines, level, smoothness, correlation, difference, stiff)
    return field


def _optimised(
    field: Volume,
    affines: HalfwayAffines,
    level: Level,
    smoothness: float,
    correlation: SquaredLNCC,
    difference: FeatureSSD | None,
    stiff: StiffRegions | None,
) -> Volume:
    """One level's steps, which overwrite `field`: a halfway field in mm on that level's cells."""
    vectors, cell = field.data, 2 * level.spacing
    force, moved, pull = field.blank(), field.blank(), field.blank()
    state, learned, mean = field.blank(4).zero_(), None, field.blank().zero_()
    force_taps = kernels.gaussian_taps(level.update_sigma * smoothness**0.25)
    field_taps = kernels.gaussian_taps(level.field_sigma * smoothness**0.5)
    for step in range(level.steps):
        correlation.measure(affines, vectors)
        if step == 0:
            spans = correlation.skip_background()
            if level.brightness:
                correlation.add_ssd_term(level.brightness)
        if difference and step % _FEATURES_EVERY == 0:
            learned = difference.force(affines, vectors, spans)
        matching = correlation.force()
        if learned is not None:
            kernels.add_to(matching, learned, level.features)
        kernels.blur(force, matching, force_taps)
        # As a force, the pull can outweigh the images; as a step of its own, it acts on single cells.
        kernels.elastic_force(pull, vectors, cell, _ONSET, _FULL, min(_BULK * smoothness, 0.5))
        kernels.add_to(force, pull, _PULL_AS_FORCE / cell)
        kernels.adam_step(
            moved, vectors, force, state, step + 1, level.step_size * level.spacing, _EPSILON * smoothness
        )
        kernels.blur(vectors, kernels.add_to(moved, pull, _PULL_AS_STEP), field_taps)
        if stiff is not None:
            stiff.pull_together(vectors)
        if step >= level.steps - _AVERAGED:
            kernels.add_to(mean, vectors, 1 / min(_AVERAGED, level.steps))
    return Volume(mean, field.grid)
