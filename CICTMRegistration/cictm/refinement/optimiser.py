"""Symmetric coarse-to-fine refinement of the halfway field."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cictm import kernels
from cictm.geometry import Frames, Grid, Volume
from cictm.refinement.stiffness import StiffRegions
from cictm.similarity import LocalCorrelation, Pyramid


class Level(NamedTuple):
    """Images are compared at `spacing` mm; the field's cells are twice that, and blurred by `sigma` cells per step."""

    spacing: int
    steps: int
    sigma: float


LEVELS = (Level(4, 10, 0.8), Level(2, 50, 0.65), Level(1, 30, 0.42))
_FORCE_SIGMA = 0.8  # cells
_RATE = 0.4  # voxels per step on each side, at most
_EPSILON = 0.12  # weaker forces than this move less, so that scans which already agree are left alone


def refine(
    fixed: Pyramid,
    moving: Pyramid,
    frames: Frames,
    region: Grid,
    start: Volume | None = None,
    smoothness: float = 1.0,
    levels: Sequence[Level] = LEVELS,
    excluded: Sequence[Volume | None] = (None, None),
) -> Volume:
    """The halfway field (mm) that aligns two brains, from `start` or from zero, on the pyramids' device.

    `region` is an 8 mm halfway grid along the world's axes; the result covers it with the last level's cells.
    `smoothness` scales the variance of the blur that regularises the field. `excluded` is as in `StiffRegions`.
    """
    to_fixed = np.linalg.inv(frames.affine)
    fixed, moving = fixed.as_blurred_as(moving, to_fixed), moving.as_blurred_as(fixed, frames.affine)
    field = start or Volume(fixed.levels[levels[0].spacing].blank(3, region).zero_(), region)
    force_taps = kernels.gaussian_taps(_FORCE_SIGMA)
    for level in levels:
        cells = region.with_spacing(2 * level.spacing)
        correlation = LocalCorrelation(fixed.levels[level.spacing], moving.levels[level.spacing], cells)
        field = field.on(cells, extend=True, out=field.blank(3, cells))
        force, moved, state = field.blank(), field.blank(), field.blank(4).zero_()
        field_taps = kernels.gaussian_taps(level.sigma * math.sqrt(smoothness))
        stiff = StiffRegions(excluded, frames, field) if any(excluded) else None
        for step in range(1, level.steps + 1):
            correlation.measure(frames, field.data)
            kernels.blur(force, correlation.force(), force_taps)
            kernels.adam_step(moved, field.data, force, state, step, _RATE * level.spacing, _EPSILON)
            kernels.blur(field.data, moved, field_taps)
            if stiff is not None:
                stiff.pull_together(field.data)
    return field
