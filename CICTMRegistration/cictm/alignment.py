"""From two preprocessed brains to two transforms: the stages that can run on a GPU."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from cictm.deformation import Recipe, deform
from cictm.geometry import Frames, Grid, Transform, TransformPair
from cictm.linear import Posed, fit_pair, fit_within
from cictm.network import FieldNetwork, Prediction, bundled_anatomy
from cictm.preprocessing import Brain
from cictm.progress import Stages
from cictm.refinement import Solved, both_directions
from cictm.relation import MOST_DRIFT_MM, Relation, in_one_contrast, relate
from cictm.settings import Settings


class Alignment(NamedTuple):
    """`brains` are the fixed and the moving one as they were compared.

    `rigid` (4×4, fixed to moving points in LPS mm) is there if they are one person. `smoothness` is that of the
    refinement, if there was one, and `guided` tells whether learned features took part in it.
    """

    solved: Solved
    frames: Frames
    brains: Sequence[Brain]
    relation: Relation
    rigid: np.ndarray | None
    prediction: Prediction | None
    smoothness: float | None
    guided: bool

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
    if not reshaped:
        return Alignment(_linear_only(frames.affine), frames, brains, relation, rigid, None, None, False)
    anatomy = bundled_anatomy().network if settings.uses_features and relation.two_t1_people else None
    smoothness = settings.smoothness * relation.stiffening if settings.method == "refined" else None
    recipe = Recipe(network, anatomy, smoothness, relation.two_t1_people, [brain.excluded for brain in brains])
    field, prediction, guided = deform(fixed, moving, frames, recipe, stages)
    with stages("inverse"):
        solved = both_directions(field, frames, grids[0].field_grid(), grids[1].field_grid())
    return Alignment(solved, frames, brains, relation, rigid, prediction, smoothness, guided)


def _linear_only(affine: np.ndarray) -> Solved:
    """An affine from fixed to moving points (LPS mm) as a result with no residual."""
    transforms = TransformPair(Transform.linear(affine), Transform.linear(np.linalg.inv(affine)))
    return Solved(transforms, tuple(transform.residual.jacobians() for transform in transforms), repairs=0)
