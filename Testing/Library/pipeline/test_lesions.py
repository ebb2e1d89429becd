"""Lesions that nobody marked: found between people, left out, reported and saved, unless the user overrules that."""

import numpy as np
import pytest
import SimpleITK as sitk
import torch

import cictm
import synthetic
from cictm.geometry.grid import Grid
from cictm.geometry.halfway import HalfwayAffines
from cictm.geometry.volume import Volume
from cictm.registration.regularisation import IncompressibleRegions
from synthetic import MASS_CENTRE, MASS_RADIUS, distances, like, world_points

array = sitk.GetArrayFromImage
GRID = synthetic.oblique_grid((1.6, 1.8, 2.0), (8, 12, -10), flips=(-1, 1, 1))
VOLUME_ML = 4 / 3 * np.pi * MASS_RADIUS**3 / 1000


@pytest.fixture(scope="module")
def patient():
    return synthetic.with_mass(GRID)


@pytest.fixture(scope="module")
def found(patient):
    return cictm.register("mni152", patient)


def kept(result):
    """The share of its volume that the mass keeps, after the affine."""
    mass = like(np.float32(distances(world_points(GRID), MASS_CENTRE) < MASS_RADIUS), GRID)
    warped_ml = array(sitk.Resample(mass, result.warped, result.forward)).sum() / 1000
    return warped_ml * np.exp(result.report["affine_log_volume"]) / VOLUME_ML


def test_a_mass_is_named_and_keeps_its_volume(found):
    (lesion,) = found.report["moving"]["lesions"]
    assert lesion["place"] == "left frontal lobe"
    assert 0.9 * VOLUME_ML < lesion["ml"] < 1.6 * VOLUME_ML  # up to 3.5 mm of the tissue that it has pushed aside
    assert distances(MASS_CENTRE, lesion["point_lps"]) < 4
    assert (found.report["verdict"], found.report["reason_codes"]) == ("check", ["moving_lesion"])
    assert "not a diagnosis" in found.report["reasons"][0]
    assert kept(found) == pytest.approx(1, abs=0.1)


def test_what_was_left_out_is_saved_on_its_scans_grid_and_outlined(found, tmp_path):
    found.save(tmp_path, compress=False)
    loaded = cictm.load(tmp_path)
    radii = distances(world_points(GRID), MASS_CENTRE)
    assert loaded.fixed_excluded is None
    assert array(loaded.moving_excluded)[radii < MASS_RADIUS].mean() > 0.95
    assert not array(loaded.moving_excluded)[radii > MASS_RADIUS + 12].any()
    assert "Left out of the matching" in (tmp_path / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("overruled_by", ["lesions", "moving_exclude"])
def test_the_user_can_overrule_it(patient, overruled_by):
    elsewhere = like(np.uint8(distances(world_points(GRID), [-30, 60, 20]) < 8), GRID)
    given = {"lesions": "none", "moving_exclude": elsewhere}[overruled_by]
    report = cictm.register("mni152", patient, "network", **{overruled_by: given}).report
    assert report["moving"]["lesions"] == []
    assert report["moving"]["excluded_ml"] < 3


def test_a_region_follows_an_affine_field_but_for_its_change_of_volume():
    cells = Grid.centred([0, 0, 0], [20, 22, 24], 2)
    points = cells.voxel_centres()
    inside = distances(points, [4, -2, 6]) < 14
    shear = np.array([[0.1, 0.2, 0], [-0.05, -0.04, 0.1], [0, 0.03, -0.06]])
    vectors = (points - [4, -2, 6]) @ (shear + 0.1 * np.eye(3)).T + [1, 2, 3]
    field = Volume(torch.zeros(3, *cells.shape), cells)
    regions = IncompressibleRegions([Volume.from_array(inside, cells), None], HalfwayAffines(*[np.eye(4)] * 2), field)
    field.data[:] = torch.from_numpy(vectors).movedim(-1, 0)
    regions.constrain(field.data)
    constrained = field.data.movedim(0, -1).numpy()
    np.testing.assert_allclose(constrained[inside], (points[inside] - [4, -2, 6]) @ shear.T + [1, 2, 3], atol=0.05)
    np.testing.assert_allclose(constrained[~inside], vectors[~inside], atol=1e-5)
