"""The deformable optimisation on both forms of the kernels, and the inverse and its repairs."""

import numpy as np
import pytest
import SimpleITK as sitk
import torch
from scipy import ndimage

import synthetic
from cictm import InputError, resources
from cictm.geometry.affines import affine
from cictm.geometry.grid import Grid
from cictm.geometry.halfway import HalfwayAffines, halfway_from_displacements, halfway_to_displacement
from cictm.geometry.pyramid import Pyramid
from cictm.geometry.volume import Volume
from cictm.io import itk
from cictm.io.images import read_image
from cictm.networks.inference import predict
from cictm.networks.weights import load_weights
from cictm.registration.deformable import LEVELS, optimise_field
from cictm.registration.fold_test import is_folded, repair_folds
from cictm.registration.inversion import solve_transform_pair

SAME = HalfwayAffines(np.eye(4), np.eye(4))
REGION = Grid.centred(synthetic.BRAIN_CENTRE, [8, 10, 9], 8)


@pytest.fixture(scope="module")
def pyramids(a_pair):
    warp = synthetic.field_transform(synthetic.waves)
    scans = (
        read_image(synthetic.moved(each, sitk.ReadImage(a_pair.fixed)) / 255, "scan")
        for each in (sitk.Transform(), warp)
    )
    return [Pyramid.from_image(scan, scan.array > 0) for scan in scans]


@pytest.fixture(scope="module")
def by_numba(pyramids):
    return optimise_field(*pyramids, SAME, REGION).data


def test_the_gpu_algorithm_gives_the_cpus_field(pyramids, by_numba, torch_forms):
    torch_forms()
    assert by_numba.abs().mean() > 0.5
    assert (optimise_field(*pyramids, SAME, REGION).data - by_numba).abs().mean() < 0.01


def test_the_gpu_path_stays_on_its_device(pyramids):
    """Tensors on the meta device have no values: a copy to the host raises, and so does mixing in a CPU tensor."""
    on_device = [pyramid.to("meta") for pyramid in pyramids]
    start = halfway_from_displacements(*predict(load_weights(resources.WEIGHTS).network.to("meta"), *on_device, SAME))
    features = [Volume(torch.empty(8, *REGION.shape, device="meta"), REGION)] * 2
    levels = [level._replace(steps=2) for level in LEVELS]
    field = optimise_field(*on_device, SAME, REGION, start, levels=levels, features=features)
    assert halfway_to_displacement(field, 1, np.eye(4), REGION).jacobians().data.is_meta


def test_a_scan_and_itself_need_no_field(pyramids):
    assert optimise_field(pyramids[0], pyramids[0], SAME, REGION).data.abs().max() < 0.01


def test_more_smoothness_gives_a_smoother_field(pyramids, by_numba):
    smoother = optimise_field(*pyramids, SAME, REGION, smoothness=5).data
    assert smoother.diff().std() < 0.9 * by_numba.diff().std()


def solved_wild_field(seed):
    noise = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(3, 20, 24, 22)), (0, 2, 2, 2), mode="wrap")
    field = Volume(
        torch.tensor(2.5 * noise / noise.std(), dtype=torch.float32), Grid.centred([0, 0, 0], [22, 24, 20], 2)
    )
    assert field.jacobians().data[1].min() < 0
    affines = HalfwayAffines(affine(synthetic.rotation(10, 20, 30) * [0.9, 1, 0.8]), affine(0.9, target=[100, -40, 7]))
    lattices = (Grid((1, 1, 1), affine(synthetic.rotation(*turn), target=0.3)) for turn in [(5, -15, 0), (40, 0, 80)])
    return solve_transform_pair(field, affines, *lattices)


@pytest.mark.parametrize(("seed", "on_torch"), [(0, False), (1, False), (2, False), (0, True)])
def test_a_folded_field_comes_out_fold_free_and_invertible(seed, on_torch, torch_forms):
    if on_torch:
        torch_forms()
    solved = solved_wild_field(seed)
    assert solved.retries > 0
    for transform, kept in zip(solved.transforms, solved.jacobians, strict=True):
        afresh = transform.residual.jacobians().data
        torch.testing.assert_close(kept.data, afresh)
        assert afresh[1].min() > 0
        assert transform.residual.data.abs().max() > 4
        assert not np.take(transform.residual.data.numpy(), [0, -1], axis=1).any()
    forward, inverse = map(itk.to_transform, solved.transforms)
    points = np.random.default_rng(0).uniform(-45, 45, (2000, 3))
    assert synthetic.distances(synthetic.through(inverse, synthetic.through(forward, points)), points).mean() < 0.05


def test_a_repair_moves_only_the_voxels_around_a_fold():
    grid = Grid.centred([0, 0, 0], [30, 32, 34], synthetic.rotation(20, 5, -30) * [1, 1.2, 0.9])
    field = Volume(torch.ones(3, *grid.shape), grid)
    field.data[:, 10, 12, 14] = 4
    jacobians = field.jacobians()
    assert is_folded(jacobians)[10, 12, 14]
    _, repaired = repair_folds(field, jacobians)
    assert repaired
    assert not is_folded(field.jacobians()).any()
    assert ((field.data != 1).any(dim=0).nonzero() - torch.tensor([10, 12, 14])).abs().max() <= 3


def test_another_scanners_gain_and_shading_are_not_taken_for_anatomy(pyramids):
    image = pyramids[0].levels[1]
    shading = 0.6 * torch.linspace(0.85, 1.15, image.grid.shape[2])
    other = Pyramid.from_image(Volume(image.data * shading, image.grid), image.array > 0)
    assert optimise_field(pyramids[0], other, SAME, REGION).data.abs().mean() < 0.1


def test_a_field_with_nan_never_becomes_a_transform():
    field = Volume(torch.zeros(3, 8, 8, 8), Grid.centred([0, 0, 0], [8, 8, 8], 2))
    field.data[0, 4, 4, 4] = torch.nan
    with pytest.raises(InputError, match="not numbers"):
        solve_transform_pair(field, SAME, field.grid, field.grid)
