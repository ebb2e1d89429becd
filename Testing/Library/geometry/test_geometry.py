"""Grids, resampling and transforms against SimpleITK, on oblique, anisotropic grids."""

import numpy as np
import pytest
import SimpleITK as sitk
import torch

import synthetic
from cictm.geometry.affines import affine, apply_affine
from cictm.geometry.grid import Grid
from cictm.geometry.halfway import halfway_from_displacements, halfway_to_displacement
from cictm.geometry.transform import Transform
from cictm.geometry.volume import Volume
from cictm.io import itk


def random_grid(random, extent=(40, 50, 36)):
    spacing, flips = random.uniform(0.8, 3, 3), random.choice([-1, 1], 3)
    return synthetic.oblique_grid(spacing, random.uniform(-180, 180, 3), extent, flips=flips)


def field_on(grid, displace):
    points = apply_affine(grid.matrix, np.moveaxis(np.indices(grid.shape)[::-1], 0, -1))
    return Volume(torch.tensor(np.moveaxis(displace(points), -1, 0), dtype=torch.float32).contiguous(), grid)


@pytest.mark.parametrize("seed", range(5))
def test_a_transform_resamples_and_displaces_as_simpleitk_does(seed):
    random = np.random.default_rng(seed)
    source, target = random_grid(random), random_grid(random)
    image = synthetic.like(random.uniform(1, 2, source.GetSize()[::-1]).astype(np.float32), source)
    centre = synthetic.BRAIN_CENTRE
    matrix = affine(np.eye(3) + random.normal(0, 0.1, (3, 3)), centre, centre + random.normal(0, 3, 3))
    transform = Transform(matrix, field_on(itk.grid_of(random_grid(random, (90, 90, 90))), synthetic.waves))
    theirs, grid = itk.to_transform(transform), itk.grid_of(target)

    pulled = transform.warp(Volume.from_array(sitk.GetArrayFromImage(image), itk.grid_of(image)), grid).array
    expected = sitk.GetArrayFromImage(sitk.Resample(image, target, theirs))
    assert 0.2 < np.mean(expected > 0) < 1
    assert np.mean(np.abs(pulled - expected) > 1e-3) < 1e-3  # a voxel on the very edge may fall either side

    points = synthetic.world_points(target)[::3, ::3, ::3].reshape(-1, 3)
    moves = transform.displacement_on(grid).data[:, ::3, ::3, ::3].reshape(3, -1).T.numpy()
    np.testing.assert_allclose(points + moves, synthetic.through(theirs, points), atol=1e-3)


@pytest.mark.parametrize("seed", range(5))
def test_a_field_grid_has_one_mm_voxels_along_the_scans_axes_and_a_margin(seed):
    scan = itk.grid_of(random_grid(np.random.default_rng(seed)))
    lattice = scan.field_grid()
    np.testing.assert_allclose(lattice.axis_vectors, scan.direction, atol=1e-12)
    corners = apply_affine(lattice.inverse, scan.corners)
    for margins in (corners.min(axis=0), lattice.size - 1 - corners.max(axis=0)):
        assert ((margins > 3.99) & (margins < 5.01)).all()


def test_coarsening_does_not_depend_on_the_order_of_storage():
    image = synthetic.moved(sitk.Transform(), synthetic.oblique_grid((1.3, 1.7, 2.1), (5, 10, 15), (61, 70, 55)))
    plain, reordered = (
        Volume.from_array(sitk.GetArrayFromImage(each), itk.grid_of(each)).coarsened(4)
        for each in (image, sitk.DICOMOrient(image, "ASR"))
    )
    np.testing.assert_allclose(reordered.resample(plain.grid).array, plain.array, atol=1e-3)


def test_a_halfway_field_gives_two_inverse_maps_and_comes_back_from_them():
    grid = Grid.centred([0, 0, 0], [60, 64, 56], 1.0)
    halfway = field_on(grid, lambda points: synthetic.waves(1.5 * points))
    forward, backward = (halfway_to_displacement(halfway, sign, np.eye(4), grid) for sign in (1, -1))
    inner = (slice(None), *[slice(14, -14)] * 3)
    assert (forward.data + backward.resample(grid, field=forward.data).data)[inner].abs().max() < 0.05
    assert (halfway_from_displacements(forward, backward).data - halfway.data)[inner].abs().max() < 0.05
    assert torch.equal(
        halfway_from_displacements(forward, backward).data, -halfway_from_displacements(backward, forward).data
    )


@pytest.mark.parametrize(("voxel_mm", "most"), [(2, 52e6), (1, 220e6)])
def test_a_huge_field_of_view_gets_no_more_vectors_than_it_has_voxels_or_memory_allows(voxel_mm, most):
    scan = Grid.centred([0, 0, 0], [590 // voxel_mm] * 3, voxel_mm)
    lattice = scan.field_grid()
    assert 0.9 * most < lattice.size.prod() < most
    assert lattice.contains(scan.corners).all()
