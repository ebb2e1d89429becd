"""From two visits to the mapping between them: the stages that can run on a GPU. Both move, by opposite amounts."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from cictm.geometry import Frames, Grid, Volume
from cictm.linear import Posed, fit_linear, fit_pair, region_around
from cictm.longitudinal.evening import Evened, even_out
from cictm.longitudinal.visit import Part, Visit, within_both
from cictm.preprocessing import Brain
from cictm.progress import Stages
from cictm.refinement import Level, refine
from cictm.relation import STIFFER_FOR_ONE_PERSON, Relation, relate
from cictm.results.maps import correlation
from cictm.settings import Settings
from cictm.similarity import Pyramid

# Shorter steps than between two people: circling around a goal that is a tenth of a voxel away would bias it.
_LEVELS = (Level(2, 12, sigma=0.5, force_sigma=1, rate=0.2), Level(1, 20, sigma=0.4, force_sigma=1, rate=0.15))
_SETTLED = 0.001  # of a voxel
_SKULL_MARGIN_CELLS = 2  # of 8 mm
_SURELY_ONE_PERSON = (
    0.4  # the own pattern, where `relate` asks for more because both may have been warped to a template
)


class Matched(NamedTuple):
    """`frames` fit the brains, and `field` (mm) is the halfway field after them, in a space that is close to MNI152.

    `skull` fits the heads around the brains, if both scans have one, and `skull_match` is their correlation then.
    """

    relation: Relation
    frames: Frames
    evened: Evened
    field: Volume | None = None
    skull: Frames | None = None
    skull_match: float | None = None

    @property
    def comparable(self) -> bool:
        """False for what are plainly two people, between whom nothing is measured."""
        return self.relation.same_person or self.relation.own_pattern > _SURELY_ONE_PERSON


def match(
    brains: Sequence[Brain],
    visits: Sequence[Visit],
    start: np.ndarray | None,
    settings: Settings,
    stages: Stages,
    device: torch.device,
) -> Matched:
    """`brains` and `visits` are before and after. `start` is the user's affine from before to after, if any."""

    def compared(parts: Sequence[Part]) -> list[Pyramid]:
        return [pyramid.to(device) for pyramid in within_both(parts, frames)]

    with stages("linear"):
        before, after = (Posed(brain.pyramid.to(device), brain.points, brain.pose.matrix) for brain in brains)
        frames, evened = fit_pair(before, after, rigid=False, initial=start), Evened(visits)
        relation, region = relate(brains[0], brains[1], frames.affine), region_around(before, after, frames)
        if not (rough := Matched(relation, frames, evened)).comparable:
            return rough
        frames = _closely(compared([visit.brain for visit in visits]), frames, region, [2])
        if not relation.contrasts_differ:
            evened = even_out(visits, frames, region)
        pyramids = compared([visit.brain for visit in evened.visits])
        frames = _closely(pyramids, frames, region, [1])
        skulls = [visit.skull for visit in evened.visits if visit.skull]
        skull = _fit_skulls(compared(skulls), frames, region) if len(skulls) == 2 else (None, None)
    field = None
    if settings.deformable and not relation.contrasts_differ:  # between two, a warp would follow the contrast
        with stages("refinement"):
            smoothness, excluded = settings.smoothness * STIFFER_FOR_ONE_PERSON, [each.excluded for each in brains]
            field = refine(pyramids[0], pyramids[1], frames, region, None, smoothness, _LEVELS, excluded).to("cpu")
    return Matched(relation, frames, evened, field, *skull)


def _closely(pyramids: Sequence[Pyramid], frames: Frames, region: Grid, spacings: Sequence[int]) -> Frames:
    fit = fit_linear(pyramids[0], pyramids[1], frames, region, spacings, rigid=False, steps=20, settled=_SETTLED)
    return fit.frames


def _fit_skulls(pyramids: Sequence[Pyramid], frames: Frames, brains: Grid) -> tuple[Frames, float]:
    """From the frames of the brains, and a halfway grid around those."""
    region = brains.window([-_SKULL_MARGIN_CELLS] * 3, brains.size + _SKULL_MARGIN_CELLS)
    frames, grid = _closely(pyramids, frames, region, [2, 1]), region.with_spacing(4)
    images = (each.levels[2].on(grid, frame, extend=True).array for each, frame in zip(pyramids, frames, strict=True))
    return frames, correlation(*(image.ravel() for image in images))
