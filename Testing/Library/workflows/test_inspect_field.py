"""Folds and volume change of mappings that are known in closed form."""

import numpy as np
import pytest
import SimpleITK as sitk
import torch

import cictm
import synthetic
from cictm.geometry.volume import Volume
from cictm.io import itk
from cictm.workflows.inspect import inspect_field
from synthetic import distances

GRID = synthetic.oblique_grid((1.6, 1.9, 2.2), (10, -7, 15), flips=(-1, 1, 1))
FIXED, POINTS = synthetic.moved(sitk.Transform(), GRID), synthetic.world_points(GRID)
INSIDE, OUTSIDE = np.array([22.0, 10.0, 25.0]), np.array([-75.0, -60.0, 70.0])
AFFINE = synthetic.rotation(20, 5, -170) * [1.1, 0.95, 1.2]


def inspect(targets, moving=None):
    field = torch.from_numpy(np.moveaxis(targets - POINTS, -1, 0)).float().contiguous()
    return inspect_field(Volume(field, itk.grid_of(GRID)), FIXED, moving)


def pinch(centre, slope, width=8):
    """A displacement along x whose derivative is `slope` at `centre`, so that the Jacobian is 1 + slope."""
    offsets = POINTS - centre
    return slope * offsets * [1, 0, 0] * np.exp(-np.square(offsets).sum(axis=-1, keepdims=True) / (2 * width**2))


def test_a_fold_is_found_where_the_determinant_is_negative_and_listed_before_a_larger_one_outside():
    inspection = inspect((POINTS + pinch(INSIDE, -1.8) + pinch(OUTSIDE, -2, width=10)) @ AFFINE.T + 40)
    report = inspection.report
    near = distances(POINTS, INSIDE) < 30
    offsets = (POINTS - INSIDE) / 8
    determinant = 1 - 1.8 * (1 - offsets[..., 0] ** 2) * np.exp(-np.square(offsets).sum(axis=-1) / 2)
    found = inspection.deformation_qc.folds.array > 0
    assert found[determinant < -0.05].all()
    assert not found[near & (determinant > 0.45)].any()
    assert report["verdict"] == "fail"
    assert report["quality"]["folded_voxels_in_brain"] == found[near].sum()
    first, second, *others = report["places"]
    assert first["kind"] == second["kind"] == "fold"
    assert distances(INSIDE, first["point_lps"]) < 2
    assert distances(OUTSIDE, second["point_lps"]) < 2
    assert second["value"] > first["value"] == found[near].sum()
    assert "fold" not in {hotspot["kind"] for hotspot in others}


def test_growth_and_shrinkage_are_relative_to_the_affine_and_the_absence_of_folds_is_no_pass():
    other = np.array([-25.0, 40.0, 20.0])
    report = inspect((POINTS + pinch(INSIDE, 1.0) + pinch(other, -0.7)) @ AFFINE.T - 300).report
    assert report["affine_log_volume"] == pytest.approx(np.log(1.1 * 0.95 * 1.2), abs=0.01)
    assert report["verdict"] == "check"
    assert report["reason_codes"] == ["alignment_not_judged"]
    smaller, larger = report["places"][:2]
    assert smaller["kind"] == "smaller"
    assert larger["kind"] == "larger"
    assert distances(other, smaller["point_lps"]) < 3
    assert distances(INSIDE, larger["point_lps"]) < 3
    assert larger["value"] == pytest.approx(2, abs=0.25)


def test_a_mirror_image_fails_although_nothing_folds_and_the_scans_match():
    inspection = inspect(POINTS * [-1, 1, 1], moving=FIXED)
    assert inspection.report["quality"]["correlation"] > 0.95
    assert inspection.report["quality"]["folded_voxels"] == 0
    assert inspection.report["verdict"] == "fail"
    assert inspection.report["reason_codes"][0] == "mirrored"


@pytest.mark.parametrize(("targets", "words"), [(POINTS * [1, 1, 0], "flattens"), (POINTS * np.nan, "undefined")])
def test_a_mapping_without_volumes_is_refused(targets, words):
    with pytest.raises(cictm.InputError, match=words):
        inspect(targets)
