"""From two linearly aligned brains to their halfway field: the network, the learned features and the refinement."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from cictm.geometry import Frames, Volume
from cictm.geometry.affines import move
from cictm.geometry.halfway import from_both_directions
from cictm.linear import Posed, region_around
from cictm.network import AnatomyNetwork, FieldNetwork, Prediction, describe, predict
from cictm.refinement import LEVELS, refine
from cictm.similarity import Pyramid

_POSES_AGREE_MM = 6  # on average over the brain
_DESCRIBED: WeakKeyDictionary[Pyramid, WeakKeyDictionary[AnatomyNetwork, Volume]] = WeakKeyDictionary()


class Recipe(NamedTuple):
    """Which networks to use, and how to refine: not at all if `smoothness` is None.

    `by_brightness` suits only two people's T1 scans, in which a tissue that is brighter must be another tissue.
    """

    network: FieldNetwork | None
    anatomy: AnatomyNetwork | None
    smoothness: float | None
    by_brightness: bool = True
    excluded: Sequence[Volume | None] = (None, None)


class Deformation(NamedTuple):
    """`field` is the halfway field in mm, every 2 mm around both brains. `guided` tells whether features were used."""

    field: Volume
    prediction: Prediction | None
    guided: bool


def deform(
    fixed: Posed,
    moving: Posed,
    frames: Frames,
    recipe: Recipe,
    stage: Callable[[str], AbstractContextManager] = nullcontext,
) -> Deformation:
    """`stage` is entered with the name of each part that runs."""
    region, device = region_around(fixed, moving, frames), fixed.pyramid.levels[1].data.device
    field, prediction, features = None, None, []
    if recipe.network is not None:
        with stage("network"):
            prediction = predict(recipe.network.copy_on(device), fixed.pyramid, moving.pyramid, frames)
            field = from_both_directions(*prediction)
    if recipe.anatomy is not None and _poses_agree(fixed, moving, frames):
        with stage("anatomy"):
            anatomy = recipe.anatomy.copy_on(device)
            features = [_features(anatomy, brain) for brain in (fixed, moving)]
    if recipe.smoothness is not None:
        with stage("refinement"):
            levels = [level._replace(brightness=level.brightness * recipe.by_brightness) for level in LEVELS]
            pair = fixed.pyramid, moving.pyramid, frames, region
            field = refine(*pair, field, recipe.smoothness, levels, recipe.excluded, features)
    assert field is not None, "a recipe needs a network or a refinement"
    return Deformation(field.on(region.with_spacing(2), extend=True), prediction, bool(features))


def _features(anatomy: AnatomyNetwork, brain: Posed) -> Volume:
    """See `describe`. They are kept as long as the brain is, since a study registers many scans to one."""
    known = _DESCRIBED.setdefault(brain.pyramid, WeakKeyDictionary())
    if anatomy not in known:
        known[anatomy] = describe(anatomy, brain.pyramid, brain.pose)
    return known[anatomy]


def _poses_agree(fixed: Posed, moving: Posed, frames: Frames) -> bool:
    """Whether the fit of the pair confirms both poses. The anatomy network names regions by their place in MNI152."""
    sides = [np.linalg.inv(brain.pose) @ frame for brain, frame in zip((fixed, moving), frames, strict=True)]
    points = np.concatenate(
        [move(np.linalg.inv(frame), brain.points) for brain, frame in zip((fixed, moving), frames, strict=True)]
    )
    return bool(np.linalg.norm(move(sides[0], points) - move(sides[1], points), axis=1).mean() < _POSES_AGREE_MM)
