"""The methods that are compared. Each starts from a case's affine alignment, and gives its two fields."""

import os
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType

import numpy as np
import SimpleITK as sitk
import torch

from cictm.errors import RunError
from cictm.geometry.halfway import HalfwayAffines
from cictm.geometry.volume import Volume
from cictm.io.transforms import tabulated
from cictm.networks.anatomy import predict_anatomy
from cictm.networks.inference import FieldNetwork, Prediction, predict
from cictm.networks.weights import bundled_anatomy
from cictm.pipeline.pair_type import STIFFER_FOR_AN_AVERAGE
from cictm.pipeline.policy import Policy
from cictm.pipeline.stages import estimate_deformation
from cictm.registration.inversion import solve_transform_pair
from cictm.registration.linear import NormalisedImage, mni_affines_agree
from cictm.runtime import threads as thread_owner
from cictm_training.scoring.cases import Case

# Fixed-to-moving and moving-to-fixed displacements, in mm of the case's halfway space.
RegistrationMethod = Callable[[Case], Prediction]


def available(trained: Mapping[str, FieldNetwork], device: torch.device, folder: Path) -> dict[str, RegistrationMethod]:
    """The methods to compare, by their column's name. `trained` holds CICTM's, as Network, and any baselines."""
    methods: dict[str, RegistrationMethod] = {
        "Affine": affine,
        "Network": partial(raw, trained["Network"], device),
        "Refined": partial(refined, trained["Network"], device),
    }
    if find_spec("ants"):
        methods["ANTs"] = partial(ants_syn, folder)
    return methods | {name: partial(raw, network, device) for name, network in trained.items()}


def affine(case: Case) -> Prediction:
    """The start that all share: no further displacement."""
    still = Volume(torch.zeros(3, *case.grid.shape), case.grid)
    return Prediction(still, still)


def raw(network: FieldNetwork, device: torch.device, case: Case) -> Prediction:
    """A network's own two fields, neither merged nor repaired."""
    return predict(network.to(device), *case.pyramids(device), case.affines)


def refined(network: FieldNetwork, device: torch.device, case: Case) -> Prediction:
    """What `register` does for two people's T1 scans, solved in the halfway space instead of the scans' own."""
    fixed, moving = (_with_features(scan.normalised, device) for scan in (case.fixed, case.moving))
    uses_features = mni_affines_agree(fixed, moving, case.affines)
    policy = Policy(smoothness=STIFFER_FOR_AN_AVERAGE if case.to_template else 1.0, anatomy_features=uses_features)
    field = estimate_deformation(fixed, moving, case.affines, network.cpu(), policy).field
    solved = solve_transform_pair(field, HalfwayAffines(np.eye(4), np.eye(4)), case.grid, case.grid)
    return Prediction(*(transform.residual for transform in solved.transforms))


def _with_features(brain: NormalisedImage, device: torch.device) -> NormalisedImage:
    anatomy = predict_anatomy(bundled_anatomy().network.copy_on(device), brain.pyramid, brain.mni_affine)
    return brain._replace(pyramid=brain.pyramid.to(device), features=anatomy.features.to(device))


def imported_ants() -> ModuleType:
    """antspyx, which is slow to import, and takes its number of threads from the environment, once."""
    os.environ["ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS"] = str(thread_owner.count())
    return import_module("ants")


def ants_syn(folder: Path, case: Case) -> Prediction:
    """ANTsPy's preset SyN with its defaults. It works through files, which stay inside `folder` until removed."""
    ants = imported_ants()
    grid = case.grid
    origin = tuple(grid.matrix[:3, 3])
    fixed, moving = (ants.from_numpy(image.array.T, origin, tuple(grid.spacing)) for image in case.images)
    with tempfile.TemporaryDirectory(prefix=".ants-", dir=folder) as scratch:
        # Relative, because ANTs would split a path at a comma or a bracket.
        try:
            with _inside(Path(scratch)):
                ants.registration(fixed, moving, "SyN", outprefix="syn")
        except RuntimeError as error:
            raise RunError(f"ANTs failed on this pair ({error}), so nothing was written.") from None
        linear = sitk.ReadTransform(Path(scratch) / "syn0GenericAffine.mat")
        files = (Path(scratch) / name for name in ("syn1Warp.nii.gz", "syn1InverseWarp.nii.gz"))
        warp, inverse = (sitk.DisplacementFieldTransform(sitk.ReadImage(f, sitk.sitkVectorFloat64)) for f in files)
    forward = sitk.CompositeTransform([linear, warp])
    backward = sitk.CompositeTransform([inverse, linear.GetInverse()])
    return Prediction(tabulated(forward, grid), tabulated(backward, grid))


@contextmanager
def _inside(folder: Path) -> Iterator[None]:
    before = Path.cwd()
    os.chdir(folder)
    try:
        yield
    finally:
        os.chdir(before)
