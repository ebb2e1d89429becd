"""The stages of a registration, numbered from top to bottom. All but the first two can run on a GPU."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import torch

from cictm.geometry.grid import Grid
from cictm.geometry.halfway import HalfwayAffines, halfway_from_displacements
from cictm.geometry.volume import Volume
from cictm.networks.anatomy import Anatomy, predict_anatomy
from cictm.networks.inference import FieldNetwork, Prediction, predict
from cictm.networks.weights import Weights, bundled_anatomy, weights_for
from cictm.options import RegistrationOptions
from cictm.pipeline.driver import Driver, ScanSource
from cictm.pipeline.lesions import without_lesions
from cictm.pipeline.pair_type import PairType, classify_pair
from cictm.pipeline.policy import Policy, choose_policy
from cictm.pipeline.synthetic_t1 import as_t1, with_anatomy
from cictm.preprocessing.scan import PreprocessedScan, Scan
from cictm.registration.deformable import LEVELS, optimise_field
from cictm.registration.inversion import SolvedPair, fits_in_memory, solve_transform_pair
from cictm.registration.linear import (
    NormalisedImage,
    fit_pair,
    fit_rigid_intrasubject,
    halfway_bounding_grid,
    mni_affines_agree,
    refit_pair,
)
from cictm.runtime import threads

_ANATOMY = WeakKeyDictionary[PreprocessedScan, Anatomy]()  # since a study registers many scans to one


class Alignment(NamedTuple):
    """The two transforms that the stages found, and how they were found."""

    solved: SolvedPair
    affines: HalfwayAffines
    brains: Sequence[PreprocessedScan]  # fixed and moving, as they were compared
    pair_type: PairType
    policy: Policy
    rigid: np.ndarray | None  # of an intra-subject pair: 4×4 from fixed to moving points in LPS mm
    weights: Weights | None = None  # if the network ran
    prediction: Prediction | None = None
    smoothness: float | None = None  # if the deformable optimisation ran
    used_anatomy_features: bool = False
    deformable: bool = False  # the report's "reshaped"
    too_large: bool = False  # a warp was asked for, but the scans as aligned span far more than a head


class Deformation(NamedTuple):
    """What the stages 6 and 7 give. `field` is the halfway field in mm, every 2 mm around both brains."""

    field: Volume
    prediction: Prediction | None
    used_anatomy_features: bool


def stage_count(options: RegistrationOptions) -> int:
    """How many stages `run_stages` announces at most."""
    return 4 + sum([options.uses_network, options.method == "refined", options.deformable])


def run_stages(fixed: ScanSource | Scan, moving: ScanSource | Scan, driver: Driver) -> tuple[Alignment, list[Volume]]:
    """Register two scans. Gives their alignment, and the fixed and the moving image as they were read."""
    # 1. Read.
    with driver.stage("reading"):
        weights = weights_for(driver.options)
        scans, initial = driver.read(fixed, moving)
    # 2. Preprocess each scan by itself: brain extraction, N4, rescaling and an affine to MNI152.
    with driver.stage("preprocessing"):
        brains = threads.in_parallel(*(scan.preprocess for scan in scans))
    field_grids = [scan.image.grid.field_grid() for scan in scans]
    has_common_id = bool(scans[0].patient) and scans[0].patient == scans[1].patient
    alignment = driver.on_device(partial(_run_on_device, brains, field_grids, initial, has_common_id, weights, driver))
    return alignment, [scan.image for scan in scans]


def _run_on_device(
    brains: Sequence[PreprocessedScan],
    field_grids: Sequence[Grid],
    initial: np.ndarray | None,
    has_common_id: bool,
    weights: Weights | None,
    driver: Driver,
    device: torch.device,
) -> Alignment:
    options = driver.options
    # 3. Symmetric linear registration.
    with driver.stage("linear"):
        fixed, moving = (normalised_image(brain, device) for brain in brains)
        affines = fit_pair(fixed, moving, rigid=options.method == "rigid", initial=initial)
    with driver.stage("anatomy"):
        # 4. The anatomy network. It knows regions by their position in MNI152, so both brains must lie there.
        is_needed = options.deformable or any(brain.modality.kind != "t1" for brain in brains)
        if is_needed and mni_affines_agree(fixed, moving, affines):
            brains = [_with_anatomy(brain, device) for brain in brains]
        # 5. Classify the pair, and do what its type asks for.
        pair_type = classify_pair(
            brains[0], brains[1], affines.affine, stated=options.pair, has_common_id=has_common_id
        )
        policy = choose_policy(pair_type, options)
        rigid = None
        if pair_type.same_person:
            fixed_inside, moving_inside = (normalised_image(brain.without_surroundings(), device) for brain in brains)
            rigid_affines = fit_rigid_intrasubject(fixed_inside, moving_inside, affines)
            rigid = rigid_affines.affine
            if policy.rigid:
                affines = rigid_affines
        if policy.excludes_lesions:
            brains = [without_lesions(brain) for brain in brains]
        if policy.synthetic_t1:
            brains = [as_t1(brain) for brain in brains]
        fixed, moving = (normalised_image(brain, device) for brain in brains)
        if not pair_type.same_person and any(brain.lesions or brain.is_synthetic for brain in brains):
            affines = refit_pair(fixed, moving, affines, rigid=options.method == "rigid")
    linear_result = Alignment(SolvedPair.linear(affines.affine), affines, brains, pair_type, policy, rigid)
    if not policy.deformable:
        return linear_result
    if not fits_in_memory(halfway_bounding_grid(fixed, moving, affines), affines, field_grids):
        return linear_result._replace(too_large=True)

    network = weights.network if weights else None
    deformation = estimate_deformation(fixed, moving, affines, network, policy, driver.stage)  # 6 and 7, below
    # 8. Invert the halfway field into both directions, test them for folds, and repair any.
    with driver.stage("inverse"):
        solved = solve_transform_pair(deformation.field, affines, *field_grids)
    return linear_result._replace(
        solved=solved,
        weights=weights,
        prediction=deformation.prediction,
        smoothness=policy.smoothness,
        used_anatomy_features=deformation.used_anatomy_features,
        deformable=True,
    )


def estimate_deformation(
    fixed: NormalisedImage,
    moving: NormalisedImage,
    affines: HalfwayAffines,
    network: FieldNetwork | None,
    policy: Policy,
    stage: Callable[[str], AbstractContextManager] = nullcontext,
) -> Deformation:
    """The halfway field of two linearly aligned brains, on their device. `stage` is entered with each stage's name."""
    device = fixed.pyramid.levels[1].data.device
    region = halfway_bounding_grid(fixed, moving, affines)
    field = prediction = None
    has_features = policy.anatomy_features and policy.smoothness is not None
    features = [fixed.features, moving.features] if has_features and fixed.features and moving.features else []
    # 6. The Swin-UNet predicts both directions, which are merged into one halfway field.
    if network is not None:
        with stage("network"):
            prediction = predict(network.copy_on(device), fixed.pyramid, moving.pyramid, affines)
            field = halfway_from_displacements(*prediction)
    # 7. Multi-resolution deformable optimisation, from the network's field or from zero.
    if policy.smoothness is not None:
        with stage("refinement"):
            field = optimise_field(
                fixed.pyramid,
                moving.pyramid,
                affines,
                region,
                start=field,
                smoothness=policy.smoothness,
                levels=LEVELS if policy.ssd_term else [level._replace(ssd_weight=0) for level in LEVELS],
                excluded=(fixed.excluded, moving.excluded),
                features=features,
            )
    assert field is not None, "this needs a network or a smoothness"
    return Deformation(field.resample(region.with_spacing(2), extend=True), prediction, bool(features))


def _with_anatomy(brain: PreprocessedScan, device: torch.device) -> PreprocessedScan:
    if brain not in _ANATOMY:
        network = bundled_anatomy().network.copy_on(device)
        _ANATOMY[brain] = predict_anatomy(network, brain.unmasked, brain.mni_affine.matrix)
    return with_anatomy(brain, _ANATOMY[brain])


def normalised_image(brain: PreprocessedScan, device: torch.device) -> NormalisedImage:
    """What the optimisers need of a preprocessed scan, on a device. Its features are missing where it is excluded."""
    features = brain.anatomy and brain.anatomy.features
    if features and brain.excluded:
        excluded = brain.excluded.coarsened(2).resample(features.grid).data > 0.02
        features = Volume(features.data.masked_fill(excluded, torch.nan), features.grid)
    return NormalisedImage(
        brain.pyramid.to(device),
        brain.points,
        brain.mni_affine.matrix,
        brain.excluded,
        features and features.to(device),
    )
