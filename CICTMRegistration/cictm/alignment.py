"""From two preprocessed brains to two transforms: the stages that can run on a GPU."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from cictm.deformation import Recipe, deform
from cictm.geometry import Frames, Grid, Transform, TransformPair
from cictm.linear import Posed, fit_pair, fit_within, region_around
from cictm.network import FieldNetwork, Prediction, bundled_anatomy
from cictm.preprocessing import Brain
from cictm.progress import Stages
from cictm.refinement import Solved, both_directions, residual_lattice
from cictm.relation import MOST_DRIFT_MM, Relation, in_one_contrast, relate
from cictm.settings import Settings

# Voxels of 1 mm. Two brains take about 6 million in the halfway space, and at any angle under 50 in both fields.
_MOST_IN_REGION = 16e6
_MOST_IN_FIELDS = 55e6


class Alignment(NamedTuple):
    """`brains` are the fixed and the moving one as they were compared.

    `rigid` (4×4, fixed to moving points in LPS mm) is there if they are one person. `smoothness` is that of the
    refinement, if there was one, and `guided` tells whether learned features took part in it. `too_large` says that
    a warp was asked for but not made, because the scans as aligned span far more than a head.
    """

    solved: Solved
    frames: Frames
    brains: Sequence[Brain]
    relation: Relation
    rigid: np.ndarray | None
    prediction: Prediction | None = None
    smoothness: float | None = None
    guided: bool = False
    too_large: bool = False

    @property
    def reshaped(self) -> bool:
        """Whether the result is more than linear."""
        return self.prediction is not None or self.smoothness is not None


def align(
    brains: Sequence[Brain],
    grids: Sequence[Grid],
    start: np.ndarray | None,
    network: FieldNetwork | None,
    settings: Settings,
    stages: Stages,
    device: torch.device,
) -> Alignment:
    """`brains` and the scans' `grids` are the fixed and the moving one. `start` is the user's affine, if any."""

    def posed(brain: Brain) -> Posed:
        return Posed(brain.pyramid.to(device), brain.points, brain.pose.matrix)

    with stages("linear"):
        fixed, moving = map(posed, brains)
        frames = fit_pair(fixed, moving, rigid=settings.method == "rigid", initial=start)
        relation, rigid = relate(brains[0], brains[1], frames.affine), None
        # Between one person's contrasts, a warp would follow the contrast more than the anatomy.
        reshaped = settings.deformable and not (relation.same_person and relation.contrasts_differ)
        if relation.same_person:
            inner = [posed(brain.without_surroundings()) for brain in brains]
            within = fit_within(inner[0], inner[1], frames)
            rigid = within.affine
            if not reshaped and settings.method != "affine" and relation.drift_mm <= MOST_DRIFT_MM:
                frames = within
        if relation.contrasts_differ:
            brains = in_one_contrast(brains[0], brains[1], frames.affine)
            fixed, moving = map(posed, brains)
    too_large = reshaped and not _fits_in_memory(region_around(fixed, moving, frames), frames, grids)
    if too_large or not reshaped:
        return Alignment(_linear_only(frames.affine), frames, brains, relation, rigid, too_large=too_large)
    anatomy = bundled_anatomy().network if settings.uses_features and relation.two_t1_people else None
    smoothness = settings.smoothness * relation.stiffening if settings.method == "refined" else None
    recipe = Recipe(network, anatomy, smoothness, relation.two_t1_people, [brain.excluded for brain in brains])
    field, prediction, guided = deform(fixed, moving, frames, recipe, stages)
    with stages("inverse"):
        solved = both_directions(field, frames, grids[0].field_grid(), grids[1].field_grid())
    return Alignment(solved, frames, brains, relation, rigid, prediction, smoothness, guided)


def _fits_in_memory(region: Grid, frames: Frames, grids: Sequence[Grid]) -> bool:
    """Whether a warp of a halfway `region`, and its fields at 1 mm along each scan's axes, have few enough voxels."""
    lattices = (
        residual_lattice(region, to_scan, grid.field_grid()) for to_scan, grid in zip(frames, grids, strict=True)
    )
    in_region = region.size.prod() * region.voxel_volume
    return in_region <= _MOST_IN_REGION and sum(lattice.size.prod() for lattice in lattices) <= _MOST_IN_FIELDS


def _linear_only(affine: np.ndarray) -> Solved:
    """An affine from fixed to moving points (LPS mm) as a result with no residual."""
    transforms = TransformPair(Transform.linear(affine), Transform.linear(np.linalg.inv(affine)))
    return Solved(transforms, tuple(transform.residual.jacobians() for transform in transforms), repairs=0)
