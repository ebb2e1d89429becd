"""From two preprocessed brains to two transforms: the stages that can run on a GPU."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import torch

from cictm.geometry.affines import apply_affine
from cictm.geometry.grid import Grid
from cictm.geometry.halfway import HalfwayAffines, halfway_from_displacements
from cictm.geometry.pyramid import Pyramid
from cictm.geometry.transform import Transform, TransformPair
from cictm.geometry.volume import Volume
from cictm.networks.anatomy import AnatomyNetwork, anatomy_features
from cictm.networks.base import FieldNetwork
from cictm.networks.inference import Prediction, predict
from cictm.networks.weights import bundled_anatomy
from cictm.options import RegistrationOptions
from cictm.pipeline.pair_type import MOST_DRIFT_MM, PairType, classify_pair, match_contrast
from cictm.preprocessing.scan import PreprocessedScan
from cictm.registration.deformable import LEVELS, refine
from cictm.registration.inversion import SolvedPair, residual_lattice, solve_transform_pair
from cictm.registration.linear import NormalisedImage, fit_pair, fit_rigid_intrasubject, halfway_bounding_grid
from cictm.runtime.progress import Stages

# Voxels of 1 mm. Two brains take about 6 million in the halfway space, and at any angle under 50 in both fields.
_MOST_IN_REGION = 16e6
_MOST_IN_FIELDS = 55e6


class Alignment(NamedTuple):
    """`brains` are the fixed and the moving one as they were compared.

    `rigid` (4×4, fixed to moving points in LPS mm) is there if they are one person. `smoothness` is that of the
    refinement, if there was one, and `used_anatomy_features` tells whether learned features took part in it.
    `too_large` says that
    a warp was asked for but not made, because the scans as aligned span far more than a head.
    """

    solved: SolvedPair
    affines: HalfwayAffines
    brains: Sequence[PreprocessedScan]
    pair_type: PairType
    rigid: np.ndarray | None
    prediction: Prediction | None = None
    smoothness: float | None = None
    used_anatomy_features: bool = False
    too_large: bool = False

    @property
    def reshaped(self) -> bool:
        """Whether the result is more than linear."""
        return self.prediction is not None or self.smoothness is not None


def align(
    brains: Sequence[PreprocessedScan],
    grids: Sequence[Grid],
    start: np.ndarray | None,
    network: FieldNetwork | None,
    settings: RegistrationOptions,
    stages: Stages,
    device: torch.device,
) -> Alignment:
    """`brains` and the scans' `grids` are the fixed and the moving one. `start` is the user's affine, if any."""

    def normalised(brain: PreprocessedScan) -> NormalisedImage:
        return NormalisedImage(brain.pyramid.to(device), brain.points, brain.mni_affine.matrix)

    with stages("linear"):
        fixed, moving = map(normalised, brains)
        affines = fit_pair(fixed, moving, rigid=settings.method == "rigid", initial=start)
        pair_type, rigid = classify_pair(brains[0], brains[1], affines.affine), None
        # Between one person's contrasts, a warp would follow the contrast more than the anatomy.
        reshaped = settings.deformable and not (pair_type.same_person and pair_type.contrasts_differ)
        if pair_type.same_person:
            inner = [normalised(brain.without_surroundings()) for brain in brains]
            within = fit_rigid_intrasubject(inner[0], inner[1], affines)
            rigid = within.affine
            if not reshaped and settings.method != "affine" and pair_type.drift_mm <= MOST_DRIFT_MM:
                affines = within
        if pair_type.contrasts_differ:
            brains = match_contrast(brains[0], brains[1], affines.affine)
            fixed, moving = map(normalised, brains)
    too_large = reshaped and not _fits_in_memory(halfway_bounding_grid(fixed, moving, affines), affines, grids)
    if too_large or not reshaped:
        return Alignment(_linear_only(affines.affine), affines, brains, pair_type, rigid, too_large=too_large)
    anatomy = bundled_anatomy().network if settings.uses_features and pair_type.two_t1_people else None
    smoothness = settings.smoothness * pair_type.smoothness_factor if settings.method == "refined" else None
    recipe = DeformationRecipe(
        network, anatomy, smoothness, pair_type.two_t1_people, [brain.excluded for brain in brains]
    )
    field, prediction, used_anatomy_features = deform(fixed, moving, affines, recipe, stages)
    with stages("inverse"):
        solved = solve_transform_pair(field, affines, grids[0].field_grid(), grids[1].field_grid())
    return Alignment(solved, affines, brains, pair_type, rigid, prediction, smoothness, used_anatomy_features)


def _fits_in_memory(region: Grid, affines: HalfwayAffines, grids: Sequence[Grid]) -> bool:
    """Whether a warp of a halfway `region`, and its fields at 1 mm along each scan's axes, have few enough voxels."""
    lattices = (
        residual_lattice(region, to_scan, grid.field_grid()) for to_scan, grid in zip(affines, grids, strict=True)
    )
    in_region = region.size.prod() * region.voxel_volume
    return in_region <= _MOST_IN_REGION and sum(lattice.size.prod() for lattice in lattices) <= _MOST_IN_FIELDS


def _linear_only(affine: np.ndarray) -> SolvedPair:
    """An affine from fixed to moving points (LPS mm) as a result with no residual."""
    transforms = TransformPair(Transform.linear(affine), Transform.linear(np.linalg.inv(affine)))
    return SolvedPair(transforms, tuple(transform.residual.jacobians() for transform in transforms), repairs=0)


_MNI_AFFINES_AGREE_MM = 6  # on average over the brain
_DESCRIBED: WeakKeyDictionary[Pyramid, WeakKeyDictionary[AnatomyNetwork, Volume]] = WeakKeyDictionary()


class DeformationRecipe(NamedTuple):
    """Which networks to use, and how to refine: not at all if `smoothness` is None.

    `by_brightness` suits only two people's T1 scans, in which a tissue that is brighter must be another tissue.
    """

    network: FieldNetwork | None
    anatomy: AnatomyNetwork | None
    smoothness: float | None
    by_brightness: bool = True
    excluded: Sequence[Volume | None] = (None, None)


class Deformation(NamedTuple):
    """`field` is the halfway field in mm, every 2 mm around both brains. `used_anatomy_features` tells whether features
    were used."""

    field: Volume
    prediction: Prediction | None
    used_anatomy_features: bool


def deform(
    fixed: NormalisedImage,
    moving: NormalisedImage,
    affines: HalfwayAffines,
    recipe: DeformationRecipe,
    stage: Callable[[str], AbstractContextManager] = nullcontext,
) -> Deformation:
    """`stage` is entered with the name of each part that runs."""
    region, device = halfway_bounding_grid(fixed, moving, affines), fixed.pyramid.levels[1].data.device
    field, prediction, features = None, None, []
    if recipe.network is not None:
        with stage("network"):
            prediction = predict(recipe.network.copy_on(device), fixed.pyramid, moving.pyramid, affines)
            field = halfway_from_displacements(*prediction)
    if recipe.anatomy is not None and _mni_affines_agree(fixed, moving, affines):
        with stage("anatomy"):
            anatomy = recipe.anatomy.copy_on(device)
            features = [_features(anatomy, brain) for brain in (fixed, moving)]
    if recipe.smoothness is not None:
        with stage("refinement"):
            levels = [level._replace(brightness=level.brightness * recipe.by_brightness) for level in LEVELS]
            pair = fixed.pyramid, moving.pyramid, affines, region
            field = refine(*pair, field, recipe.smoothness, levels, recipe.excluded, features)
    assert field is not None, "a recipe needs a network or a refinement"
    return Deformation(field.resample(region.with_spacing(2), extend=True), prediction, bool(features))


def _features(anatomy: AnatomyNetwork, brain: NormalisedImage) -> Volume:
    """See `anatomy_features`. They are kept as long as the brain is, since a study registers many scans to one."""
    known = _DESCRIBED.setdefault(brain.pyramid, WeakKeyDictionary())
    if anatomy not in known:
        known[anatomy] = anatomy_features(anatomy, brain.pyramid, brain.mni_affine)
    return known[anatomy]


def _mni_affines_agree(fixed: NormalisedImage, moving: NormalisedImage, affines: HalfwayAffines) -> bool:
    """Whether the fit of the pair confirms both poses. The anatomy network names regions by their place in MNI152."""
    sides = [np.linalg.inv(brain.mni_affine) @ frame for brain, frame in zip((fixed, moving), affines, strict=True)]
    points = np.concatenate(
        [
            apply_affine(np.linalg.inv(frame), brain.points)
            for brain, frame in zip((fixed, moving), affines, strict=True)
        ]
    )
    return bool(
        np.linalg.norm(apply_affine(sides[0], points) - apply_affine(sides[1], points), axis=1).mean()
        < _MNI_AFFINES_AGREE_MM
    )
