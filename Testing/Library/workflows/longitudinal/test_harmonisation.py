"""`harmonise_visits` on two images of one texture, which differ by a known blur, shading or contrast."""

import numpy as np
import pytest
from scipy import ndimage

import synthetic
from cictm.geometry.affines import affine
from cictm.geometry.grid import Grid
from cictm.geometry.halfway import HalfwayAffines
from cictm.geometry.volume import Volume
from cictm.workflows.longitudinal.harmonisation import MaskedImage, Visit, harmonise_visits

GRID = Grid.centred([0, 0, 0], [80, 72, 64], synthetic.rotation(20, -10, 30) * [0.9, 1.0, 1.1])
REGION = Grid.centred([0, 0, 0], [9, 9, 9], 8)
INSIDE = np.linalg.norm(GRID.voxel_centres(), axis=-1) < 30
NOISE = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=GRID.shape), 2 / GRID.spacing[::-1])
TEXTURE = 0.5 + 0.1 * NOISE / NOISE.std()
MOTION = affine(synthetic.rotation(30, 5, -20), target=[7, -3, 12])


def harmonised(before, after, inside=INSIDE):
    """The later visit lies elsewhere in its own world."""
    grids = GRID, Grid(GRID.shape, MOTION @ GRID.matrix)
    visits = [
        Visit(MaskedImage(Volume.from_array(values, grid), Volume.from_array(inside, grid)), skull=None, noise=0)
        for values, grid in zip((before, after), grids, strict=True)
    ]
    return harmonise_visits(visits, HalfwayAffines(np.eye(4), MOTION), REGION)


def images(result):
    return [visit.brain.image.array for visit in result.visits]


def difference(before, after):
    return np.abs(before - after)[INSIDE].mean()


def test_the_sharper_visit_is_blurred_along_the_axis_on_which_the_other_is():
    blurred = ndimage.gaussian_filter(TEXTURE, (1.0 / GRID.spacing[2], 0, 0))
    result = harmonised(TEXTURE, blurred)
    before, after = images(result)
    assert result.blur_mm == pytest.approx(1.0, rel=0.1)
    assert difference(before, after) < 0.25 * difference(TEXTURE, blurred)
    assert difference(after, blurred) < 0.25 * difference(TEXTURE, blurred)


def test_each_visit_goes_half_the_way_in_shading():
    gain = 1.3 * np.exp(GRID.voxel_centres()[..., 0] / 300)
    before, after = images(harmonised(TEXTURE, gain * TEXTURE))
    assert difference(before, after) < 0.1 * difference(TEXTURE, gain * TEXTURE)
    assert difference(before, np.sqrt(gain) * TEXTURE) < 0.01


def test_a_wider_contrast_is_measured_and_removed_in_either_order():
    wider = 0.5 + 1.2 * (TEXTURE - 0.5)
    result, swapped = harmonised(TEXTURE, wider), harmonised(wider, TEXTURE)
    assert result.contrast == pytest.approx(0.2 / 1.1, rel=0.1)
    assert swapped.contrast == pytest.approx(-result.contrast, abs=1e-3)
    assert difference(*images(result)) < 0.2 * difference(TEXTURE, wider)


def test_visits_that_share_too_little_are_left_alone():
    result = harmonised(TEXTURE, 2 * TEXTURE, inside=np.linalg.norm(GRID.voxel_centres(), axis=-1) < 5)
    assert result.contrast == 0
    np.testing.assert_allclose(images(result), [TEXTURE, 2 * TEXTURE], rtol=1e-6)
