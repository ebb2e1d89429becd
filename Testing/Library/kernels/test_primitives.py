"""Each primitive against its torch form, and against something independent."""

import numpy as np
import pytest
import torch
from scipy import ndimage

from cictm.geometry.affines import affine
from cictm.kernels import primitives
from cictm.kernels import torch_forms as reference
from cictm.runtime import threads
from synthetic import rotation
from tensor_memory import PeakMemory


def smooth_noise(random, channels, shape, sigma=2.0):
    noise = ndimage.gaussian_filter(random.normal(size=(channels, *shape)), (0, sigma, sigma, sigma), mode="wrap")
    return torch.tensor(noise / noise.std(), dtype=torch.float32)


def every_primitive(seed, cells=None):
    random = np.random.default_rng(seed)
    cells = cells or tuple(random.integers(3, 12, 3).tolist())
    shape = tuple(2 * size for size in cells)
    a, b = (0.5 + 0.2 * smooth_noise(random, 1, shape, 1.0) for _ in range(2))
    holed = a.masked_fill(smooth_noise(random, 1, shape) > 1, torch.nan)
    field, coarse = 0.4 * smooth_noise(random, 3, shape), smooth_noise(random, 3, cells)
    matrix = affine(rotation(*random.uniform(-20, 20, 3)) * random.uniform(0.7, 1.3, 3), target=random.normal(size=3))
    linear, taps = matrix[:3, :3], [primitives.gaussian_taps(sigma) for sigma in random.uniform(0, 3, 3)]
    moments = primitives.cell_moments(torch.empty(6, *cells), holed, b)
    terms = primitives.lncc_terms(torch.empty(6, *cells), primitives.blur(torch.empty(6, *cells), moments, taps), 1e-3)
    state = torch.rand(4, *shape, generator=torch.Generator().manual_seed(seed))
    spans = torch.tensor(random.integers(0, cells[2] + 1, (2, *shape[:2])), dtype=torch.float32)
    return {
        "sample": primitives.sample(torch.empty(3, 5, 7, 9), field, matrix),
        "sample with a field": primitives.sample(torch.empty(1, *shape), a, matrix, field, linear, extend=True),
        "sample with cells": primitives.sample(torch.empty(1, *shape), a, matrix, coarse, linear, extend=True),
        "sample in spans": primitives.sample(
            torch.empty(1, *shape), a, matrix, coarse, linear, extend=True, spans=spans
        ),
        "invert_field": primitives.invert_field(torch.empty(3, *shape), field, matrix, -0.8, linear),
        "blur": primitives.blur(torch.empty(3, *shape), field, taps),
        "cell_moments": moments,
        "lncc_terms": terms,
        "lncc_gradient": primitives.lncc_gradient(torch.empty(3, *cells), holed, b, terms),
        "adam_step": primitives.adam_step(torch.empty(3, *shape), field, field.flip(0), state, 3, 0.4, 0.1),
        "add_to": primitives.add_to(field.flip(1), field, 0.3),
        "adam's state": state,
        "elastic_force": primitives.elastic_force(torch.empty(3, *shape), field, 0.4, 0.3, 0.9, 0.1),
        "ssd_gradient": primitives.ssd_gradient(torch.empty(3, *shape), torch.cat([holed, b]), field[:2]),
        "jacobians": primitives.jacobians(torch.empty(3, *shape), 8 * field, linear * [-1, 1, 1]),
        "first_moments": torch.tensor(primitives.first_moments(field)),
    }


@pytest.mark.parametrize("seed", range(6))
def test_numba_and_torch_forms_agree(seed, torch_forms):
    by_numba = every_primitive(seed)
    torch_forms()
    for name, expected in every_primitive(seed).items():
        tolerance = 1e-2 if name == "invert_field" else 2e-4 * expected.abs().max()
        assert (by_numba[name] - expected).abs().max() <= tolerance, name


def test_the_number_of_threads_changes_nothing():
    cells = (25, 4, 5)  # enough slices for three slabs
    with threads.limited_to(1):
        alone = every_primitive(0, cells)
    with threads.limited_to(3):
        assert all(torch.equal(alone[name], result) for name, result in every_primitive(0, cells).items())


@pytest.mark.parametrize("sigma", [0.3, 0.63, 1.0, 3.4])
def test_gaussian_taps_have_the_variance_asked_for(sigma):
    taps = primitives.gaussian_taps(sigma)
    assert 2 * taps.sum() - taps[0] == pytest.approx(1)
    assert np.sqrt(2 * taps @ np.arange(len(taps)) ** 2) == pytest.approx(sigma, rel=0.03)


def test_blur_matches_scipy():
    image = smooth_noise(np.random.default_rng(0), 1, (5, 9, 14), 0.5)
    taps, expected = [primitives.gaussian_taps(sigma) for sigma in (2.5, 0.7, 3.0)], image[0].numpy()
    for axis, half in zip((2, 1, 0), taps, strict=True):
        expected = ndimage.convolve1d(expected, np.r_[half[:0:-1], half], axis, mode="nearest")
    np.testing.assert_allclose(primitives.blur(torch.empty_like(image), image, taps)[0], expected, atol=1e-5)


def test_the_lncc_gradient_is_the_one_that_autograd_finds():
    random, shape, cells, window = np.random.default_rng(1), (20, 22, 24), (10, 11, 12), np.array([1, 1]) / 3
    a = (0.5 + 0.2 * smooth_noise(random, 1, shape)).requires_grad_()
    b = (a.detach() + 0.1 * smooth_noise(random, 1, shape)).requires_grad_()
    windows = reference.blur(cells, reference.cell_moments(cells, a, b), window, window, window)
    terms = reference.lncc_terms(cells, windows, 1e-4)
    (-0.35 * (1.2 - terms[5]).log().sum()).backward()
    slopes_a, slopes_b = (torch.stack(torch.gradient(image.detach()[0])[::-1]) for image in (a, b))
    expected = 8 * torch.nn.functional.avg_pool3d(b.grad * slopes_b - a.grad * slopes_a, 2)
    spread = primitives.blur(torch.empty(6, *cells), terms.detach(), window)
    force = primitives.lncc_gradient(torch.empty(3, *cells), a.detach(), b.detach(), spread)
    np.testing.assert_allclose(force[:, 1:-1, 1:-1, 1:-1], expected[:, 1:-1, 1:-1, 1:-1], atol=1e-4)


def linear_field(gradient, unit, shape=(5, 6, 7)):
    positions = np.einsum("ij,j...->i...", unit, np.indices(shape)[::-1])
    return torch.tensor(np.einsum("ij,j...->i...", gradient, positions), dtype=torch.float32)


@pytest.mark.parametrize("seed", range(4))
def test_the_jacobians_of_a_linear_field_are_its_determinant(seed):
    random = np.random.default_rng(seed)
    gradient, unit = random.normal(0, 0.2, (3, 3)), rotation(*random.uniform(0, 180, 3)) * [1.0, -2.0, 0.7]
    ratios = primitives.jacobians(torch.empty(3, 5, 6, 7), linear_field(gradient, unit), unit)[:, 2, 3, 3]
    np.testing.assert_allclose(ratios, [*[np.linalg.det(np.eye(3) + gradient)] * 2, 0], atol=1e-5)


def test_the_elastic_force_runs_down_the_energy_that_autograd_finds():
    """With an onset of 0 and no saturation, the energy of a strain s is s³/(3·full)."""
    field = (0.6 * smooth_noise(np.random.default_rng(2), 3, (7, 9, 20), 1.0)).double().requires_grad_()
    halves = {False: torch.tensor([0.5, 0.5]), True: torch.tensor([-0.5, 0.5])}  # voxels of 2 mm
    stencils = [torch.einsum("z,y,x->zyx", *(halves[dim == 2 - axis] for dim in range(3))) for axis in range(3)]
    slopes = torch.nn.functional.conv3d(field[:, None], torch.stack(stencils)[:, None].double()).permute(2, 3, 4, 0, 1)
    strains = torch.linalg.svdvals((slopes + slopes.mT) / 2 + 0.7 * (slopes - slopes.mT) / 2).norm(4, dim=-1)
    divergence = slopes.diagonal(dim1=-2, dim2=-1).sum(dim=-1)
    (strains**3 / (3 * 5) + 0.1 * divergence**2 / 2).sum().backward()
    force = primitives.elastic_force(torch.empty(3, 7, 9, 20), field.detach().float(), 2.0, 0, 5, 0.1)
    np.testing.assert_allclose(force, -4 * field.grad, atol=1e-5)


def test_a_strain_below_the_onset_exerts_no_force():
    field = linear_field(np.diag([0.45, 0, 0]), np.eye(3))
    assert not primitives.elastic_force(torch.empty_like(field), field, 1.0, 0.5, 1.0, 0).any()
    assert primitives.elastic_force(torch.empty_like(field), field, 1.0, 0.4, 1.0, 0)[0, 2, 3, -1] < 0


def test_the_ssd_gradient_is_the_slope_of_the_difference_between_two_ramps():
    ramp = linear_field(np.array([[1, 2, 3], [0, -1, 1], [0, 0, 0]]), np.eye(3))
    force = primitives.ssd_gradient(torch.empty_like(ramp), ramp + 0.5, ramp)
    np.testing.assert_allclose(force[:, 2, 3, 3], [1, 1, 4])


def test_a_mirror_is_all_fold():
    ratios = primitives.jacobians(torch.empty(3, 5, 6, 7), linear_field(np.diag([-2, 0, 0]), np.eye(3)), np.eye(3))
    np.testing.assert_allclose(ratios[2, 1:-1, 1:-1, 1:-1], 1, atol=1e-6)


def test_a_fold_that_central_differences_miss_is_found():
    field = torch.zeros(3, 7, 7, 7)
    field[0, 3, 3, 3] = 1.5
    central, smallest, folded = primitives.jacobians(torch.empty_like(field), field, np.eye(3))
    assert central.min() > 0
    assert smallest.min() == pytest.approx(-0.5)
    assert folded.sum() > 0


@pytest.mark.parametrize("on_torch", [False, True])
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_a_vector_that_is_not_finite_is_a_fold(value, on_torch, torch_forms):
    if on_torch:
        torch_forms()
    field = torch.zeros(3, 7, 7, 30)
    field[1, 3, 3, 12] = value
    ratios = primitives.jacobians(torch.empty_like(field), field, np.eye(3))
    assert ratios.isfinite().all()
    assert ratios[:, 3, 3, 12].tolist() == pytest.approx([-1, -1, 1])
    assert (ratios[1] <= 0).sum() == 13  # the voxel, and the twelve whose tetrahedra reach it


@pytest.mark.parametrize("slices", [1, 2, 4])
def test_the_fold_test_has_no_seams_between_its_slabs(slices, torch_forms, monkeypatch):
    field = 3 * smooth_noise(np.random.default_rng(0), 3, (9, 6, 7))
    unit = rotation(10, 20, 30) * [1.0, -2.0, 0.7]
    by_numba = primitives.jacobians(torch.empty_like(field), field, unit)
    torch_forms()
    monkeypatch.setattr(reference, "_VOXELS_PER_SLAB", slices * 6 * 7)
    torch.testing.assert_close(
        primitives.jacobians(torch.empty_like(field), field, unit), by_numba, atol=1e-4, rtol=1e-4
    )


def test_the_fold_test_of_a_large_head_needs_little_of_a_gpus_memory():
    field = torch.empty(3, 256, 256, 256, device="meta")
    with PeakMemory() as memory:
        primitives.jacobians(torch.empty_like(field), field, np.eye(3))
    assert field.nbytes < memory.peak < 0.7e9
