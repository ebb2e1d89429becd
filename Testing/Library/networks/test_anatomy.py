"""The learned features: what they say about a real brain, when they are used, and that they steer the refinement."""

from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk
import torch

import synthetic
from cictm import resources
from cictm.geometry.affines import affine, apply_affine
from cictm.geometry.grid import Grid
from cictm.geometry.halfway import HalfwayAffines
from cictm.geometry.pyramid import Pyramid
from cictm.geometry.volume import Volume
from cictm.networks.anatomy import _upsampled_at, predict_anatomy
from cictm.networks.weights import bundled_anatomy
from cictm.options import RegistrationOptions
from cictm.pipeline.stages import normalised_image
from cictm.preprocessing.scan import Scan
from cictm.registration.deformable import optimise_field
from cictm.workflows.register import register_scans

GRID = synthetic.oblique_grid((1.2, 1.5, 1.9), (20, -12, 95), (220, 210, 200), flips=(1, -1, 1))
MOTION = synthetic.linear_map(synthetic.rotation(12, -9, 25), (6, -4, 8))  # from the scan to MNI152
# The middle of each, in MNI152 (LPS mm), on the left and then on the right.
NUCLEI = [
    (side * x, y, z)
    for x, y, z in ((11, 18, 8), (13, -12, 10), (25, -2, 0), (27, 20, -15), (25, 65, -45))
    for side in (1, -1)
]  # thalamus, caudate, putamen, hippocampus, cerebellar cortex


@pytest.fixture(scope="module")
def brains():
    """The template, and a real person who was aligned to it, turned away and stored on an oblique grid."""
    colin = sitk.ReadImage(resources.DEMO_SCAN, sitk.sitkFloat32)
    stripped = sitk.Mask(colin, sitk.Resample(synthetic.template() > 0, colin))
    return [Scan.read(scan, "fixed").preprocess() for scan in ("mni152", synthetic.moved(MOTION, GRID, stripped))]


def features_at(brain, points):
    anatomy = predict_anatomy(bundled_anatomy().network, brain.unmasked, brain.mni_affine.matrix)
    features = normalised_image(replace(brain, anatomy=anatomy), torch.device("cpu")).features
    x, y, z = np.rint(apply_affine(features.grid.inverse, points)).astype(int).T
    return features.data[:, z, y, x].T


def test_each_structure_has_the_features_of_its_counterpart_in_another_brain(brains):
    own = synthetic.through(MOTION.GetInverse(), NUCLEI)
    distances = torch.cdist(features_at(brains[0], NUCLEI), features_at(brains[1], own))
    assert distances.argmin(dim=1).tolist() == list(range(len(NUCLEI)))
    assert distances.diagonal().max() < 0.5  # regions that touch are 1 apart


def test_features_are_zero_around_the_brain_and_missing_where_it_is_left_out():
    hole = synthetic.distances(synthetic.world_points(synthetic.template()), NUCLEI[0]) < 8
    brain = Scan.read("mni152", "fixed", exclude=synthetic.like(hole.astype(np.uint8), synthetic.template()))
    in_hole, outside, elsewhere = features_at(brain.preprocess(), [NUCLEI[0], (70, -65, 80), NUCLEI[5]])
    assert in_hole.isnan().all()
    assert not outside.any()
    assert elsewhere.norm() > 0.5


def test_the_network_is_not_used_if_the_pair_contradicts_a_pose(brains):
    fixed, moving = brains
    misplaced = moving.mni_affine._replace(matrix=moving.mni_affine.matrix @ affine(target=[0, 10, 0]))
    scans = [
        Scan(role, brain.mask, None, None, brain=brain)
        for role, brain in (("fixed", fixed), ("moving", replace(moving, mni_affine=misplaced)))
    ]
    record = register_scans(*scans, RegistrationOptions("network")).record
    assert record["anatomy_sha256"] is None


def test_the_context_is_upsampled_as_torch_would():
    coarse = torch.rand(3, 4, 5, 2, generator=torch.Generator().manual_seed(0))
    expected = torch.nn.functional.interpolate(coarse.movedim(-1, 0)[None], scale_factor=2, mode="trilinear")
    torch.testing.assert_close(_upsampled_at(coarse, torch.arange(480)), expected[0].flatten(1).T)


@pytest.mark.parametrize("on_torch", [False, True])
def test_features_alone_pull_two_blank_images_together(on_torch, torch_forms):
    if on_torch:
        torch_forms()
    region, shift = Grid.centred([0, 0, 0], [6, 6, 6], 8), np.array([3.0, -2.0, 1.0])
    grid = Grid.centred([0, 0, 0], [50, 44, 56], synthetic.rotation(20, 30, -10) * [2, 2.4, 1.8])
    places = apply_affine(grid.matrix, np.indices(grid.shape)[::-1].T).T
    features = [
        Volume(torch.tensor(np.sin((places - offset[:, None, None, None]) / 6), dtype=torch.float32), grid)
        for offset in (np.zeros(3), shift)
    ]
    blank = Pyramid.from_image(Volume(torch.ones(1, *grid.shape), grid), np.zeros(grid.shape, bool))
    field = optimise_field(blank, blank, HalfwayAffines(np.eye(4), np.eye(4)), region, features=features)
    np.testing.assert_allclose(2 * field.data[:, 6:-6, 6:-6, 6:-6].mean(dim=(1, 2, 3)), shift, atol=0.5)
