"""Symmetric multi-resolution optimisation of the halfway field with Adam: the method that users know as "refined".

Both images move to a midpoint, as in SyN (Avants et al. 2008), but by one displacement field, which is not integrated
from a velocity. It is made diffeomorphic by its regularisation, and by the fold test after its inversion.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cictm.geometry.grid import Grid
from cictm.geometry.halfway import HalfwayAffines
from cictm.geometry.pyramid import Pyramid
from cictm.geometry.volume import Volume
from cictm.kernels import primitives
from cictm.registration.regularisation import IncompressibleRegions, Regulariser
from cictm.registration.similarity import FeatureSSD, SquaredLNCC


class Level(NamedTuple):
    """One resolution. Images are compared at `spacing` mm, and the field's cells are twice that."""

    spacing: int
    steps: int
    field_sigma: float  # of the diffusion regularisation, in cells
    update_sigma: float = 0.8  # of the fluid regularisation, in cells
    step_size: float = 0.4  # how far each side moves at most, in voxels
    feature_weight: float = 0.0  # of the anatomy features' SSD, against the LNCC
    ssd_weight: float = 0.0  # of the intensities' SSD


LEVELS = (
    Level(4, 10, field_sigma=0.65, feature_weight=2),
    Level(2, 30, field_sigma=0.5, update_sigma=1.3, step_size=0.55, feature_weight=4),
    Level(1, 20, field_sigma=0.3, update_sigma=0.85, step_size=0.5, feature_weight=1.5, ssd_weight=22),
)
_EPSILON = 0.045  # Adam's: weaker gradients than this move less, so that scans which already agree are left alone
_FEATURES_EVERY = 4  # steps: their gradient changes slowly, and takes long to sample
_AVERAGED = 4  # of a level's last steps, because Adam circles around its goal


def optimise_field(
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
    `smoothness` scales all regularisation. `excluded` regions (0 or 1) and `features` lie in each brain's own world.
    """
    to_fixed = np.linalg.inv(affines.affine)
    fixed, moving = fixed.blurred_like(moving, to_fixed), moving.blurred_like(fixed, affines.affine)
    field = start or Volume(fixed.levels[levels[0].spacing].blank(3, region).zero_(), region)
    for level in levels:
        cells = region.with_spacing(2 * level.spacing)
        field = field.resample(cells, extend=True, out=field.blank(3, cells))
        lncc = SquaredLNCC(fixed.levels[level.spacing], moving.levels[level.spacing], cells)
        feature_ssd = FeatureSSD(features, cells) if features and level.feature_weight else None
        regulariser = Regulariser(field, level.update_sigma, level.field_sigma, smoothness)
        incompressible = IncompressibleRegions(excluded, affines, field) if any(excluded) else None
        step_mm = level.step_size * level.spacing
        stepped = field.blank()
        adam_state = field.blank(4).zero_()
        mean = field.blank().zero_()
        for step in range(level.steps):
            lncc.value(affines, field.data)
            if step == 0:
                spans = lncc.skip_background()
                if level.ssd_weight:
                    lncc.add_ssd_term(level.ssd_weight)
            gradient = lncc.gradient()
            if feature_ssd:
                if step % _FEATURES_EVERY == 0:
                    feature_gradient = feature_ssd.gradient(affines, field.data, spans)
                primitives.add_to(gradient, feature_gradient, level.feature_weight)
            update = regulariser.regularise_update(gradient, field.data)
            primitives.adam_step(stepped, field.data, update, adam_state, step + 1, step_mm, _EPSILON * smoothness)
            regulariser.regularise_field(field.data, stepped)
            if incompressible:
                incompressible.constrain(field.data)
            if step >= level.steps - _AVERAGED:
                primitives.add_to(mean, field.data, 1 / min(_AVERAGED, level.steps))
        field = Volume(mean, cells)
    return field
