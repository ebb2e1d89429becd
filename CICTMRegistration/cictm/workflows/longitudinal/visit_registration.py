"""From two visits to the mapping between them: the stages that can run on a GPU. Both move, by opposite amounts."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from cictm.geometry.grid import Grid
from cictm.geometry.halfway import HalfwayAffines
from cictm.geometry.pyramid import Pyramid
from cictm.geometry.volume import Volume
from cictm.options import RegistrationOptions
from cictm.pipeline.pair_type import STIFFER_FOR_ONE_PERSON, PairType, classify_pair
from cictm.preprocessing.scan import PreprocessedScan
from cictm.qc.maps import correlation
from cictm.registration.deformable import Level, refine
from cictm.registration.linear import NormalisedImage, fit_linear, fit_pair, halfway_bounding_grid
from cictm.runtime.progress import Stages
from cictm.workflows.longitudinal.harmonisation import Harmonised, harmonise_visits
from cictm.workflows.longitudinal.visit import MaskedImage, Visit, within_both

# Shorter steps than between two people: circling around a goal that is a tenth of a voxel away would bias it.
_LEVELS = (
    Level(2, 12, field_sigma=0.5, update_sigma=1, step_size=0.2),
    Level(1, 20, field_sigma=0.4, update_sigma=1, step_size=0.15),
)
_SETTLED = 0.001  # of a voxel
_SKULL_MARGIN_CELLS = 2  # of 8 mm
_SURELY_ONE_PERSON = (
    0.4  # the own pattern, where `classify_pair` asks for more because both may have been warped to a template
)


class Matched(NamedTuple):
    """`affines` fit the brains, and `field` (mm) is the halfway field after them, in a space that is close to MNI152.

    `skull` fits the heads around the brains, if both scans have one, and `skull_match` is their correlation then.
    """

    pair_type: PairType
    affines: HalfwayAffines
    harmonised: Harmonised
    field: Volume | None = None
    skull: HalfwayAffines | None = None
    skull_match: float | None = None

    @property
    def comparable(self) -> bool:
        """False for what are plainly two people, between whom nothing is measured."""
        return self.pair_type.same_person or self.pair_type.own_pattern > _SURELY_ONE_PERSON


def match(
    brains: Sequence[PreprocessedScan],
    visits: Sequence[Visit],
    start: np.ndarray | None,
    settings: RegistrationOptions,
    stages: Stages,
    device: torch.device,
) -> Matched:
    """`brains` and `visits` are before and after. `start` is the user's affine from before to after, if any."""

    def compared(parts: Sequence[MaskedImage]) -> list[Pyramid]:
        return [pyramid.to(device) for pyramid in within_both(parts, affines)]

    with stages("linear"):
        before, after = (
            NormalisedImage(brain.pyramid.to(device), brain.points, brain.mni_affine.matrix) for brain in brains
        )
        affines, harmonised = fit_pair(before, after, rigid=False, initial=start), Harmonised(visits)
        pair_type, region = (
            classify_pair(brains[0], brains[1], affines.affine),
            halfway_bounding_grid(before, after, affines),
        )
        if not (rough := Matched(pair_type, affines, harmonised)).comparable:
            return rough
        affines = _closely(compared([visit.brain for visit in visits]), affines, region, [2])
        if not pair_type.contrasts_differ:
            harmonised = harmonise_visits(visits, affines, region)
        pyramids = compared([visit.brain for visit in harmonised.visits])
        affines = _closely(pyramids, affines, region, [1])
        skulls = [visit.skull for visit in harmonised.visits if visit.skull]
        skull = _fit_skulls(compared(skulls), affines, region) if len(skulls) == 2 else (None, None)
    field = None
    if settings.deformable and not pair_type.contrasts_differ:  # between two, a warp would follow the contrast
        with stages("refinement"):
            smoothness, excluded = settings.smoothness * STIFFER_FOR_ONE_PERSON, [each.excluded for each in brains]
            field = refine(pyramids[0], pyramids[1], affines, region, None, smoothness, _LEVELS, excluded).to("cpu")
    return Matched(pair_type, affines, harmonised, field, *skull)


def _closely(
    pyramids: Sequence[Pyramid], affines: HalfwayAffines, region: Grid, spacings: Sequence[int]
) -> HalfwayAffines:
    fit = fit_linear(pyramids[0], pyramids[1], affines, region, spacings, rigid=False, steps=20, settled=_SETTLED)
    return fit.affines


def _fit_skulls(pyramids: Sequence[Pyramid], affines: HalfwayAffines, brains: Grid) -> tuple[HalfwayAffines, float]:
    """From the frames of the brains, and a halfway grid around those."""
    region = brains.window([-_SKULL_MARGIN_CELLS] * 3, brains.size + _SKULL_MARGIN_CELLS)
    affines, grid = _closely(pyramids, affines, region, [2, 1]), region.with_spacing(4)
    images = (
        each.levels[2].resample(grid, frame, extend=True).array for each, frame in zip(pyramids, affines, strict=True)
    )
    return affines, correlation(*(image.ravel() for image in images))
