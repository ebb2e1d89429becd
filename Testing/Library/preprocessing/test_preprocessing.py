"""Pose, mask, bias and scaling of one scan."""

import numpy as np
import pytest
import SimpleITK as sitk

import synthetic
from cictm import InputError, resources
from cictm.geometry.affines import apply_affine
from cictm.io.images import read_image
from cictm.preprocessing import brain_extraction
from cictm.preprocessing.scan import preprocess

GRID = synthetic.oblique_grid((1.5, 2.0, 1.8), (10, -5, 20), (240, 240, 240))
PLAIN = synthetic.moved(sitk.Transform(), GRID)


def prepared(image, given=None):
    return preprocess(read_image(image, "scan"), "scan", given and read_image(given, "mask"))


@pytest.fixture(scope="module")
def a_brain():
    return prepared(PLAIN)


@pytest.mark.parametrize("degrees", [(12, -8, 15), (90, 0, 40), (170, 35, -100)])
def test_the_pose_of_a_brain_is_found_at_any_rotation(degrees):
    to_template = synthetic.linear_map(synthetic.rotation(*degrees) * [1.1, 1.2, 1.05], (5, -8, 4))
    points = synthetic.brain_points()
    normalised = apply_affine(prepared(synthetic.moved(to_template, GRID)).mni_affine.matrix, points)
    assert synthetic.distances(synthetic.through(to_template, normalised), points).mean() < 0.5


def test_a_stripped_scan_keeps_its_outline_and_is_scaled_to_one(a_brain):
    assert a_brain.mask_source == "stripped"
    voxels = read_image(PLAIN, "scan")
    inside = a_brain.mask.resample(voxels.grid).array > 0.5
    assert inside[voxels.array > 5].all()
    assert np.mean(voxels.array[inside] == 0) < 0.002
    image = a_brain.pyramid.levels[1].array
    assert (image.min(), image.max()) == (0, 1)


@pytest.mark.parametrize("change", [lambda a: a * 1e-4, lambda a: a * 1e4, lambda a: a - 500])
def test_scale_and_offset_do_not_matter(a_brain, change):
    np.testing.assert_allclose(
        prepared(change(PLAIN)).pyramid.levels[2].array, a_brain.pyramid.levels[2].array, atol=0.01
    )


def test_bright_spots_do_not_darken_the_rest(a_brain):
    voxels = sitk.GetArrayFromImage(PLAIN)
    voxels[60:70, 55:65, 75:85] = 5000
    assert np.mean(prepared(synthetic.like(voxels, GRID)).pyramid.levels[2].array) > 0.45 * np.mean(
        a_brain.pyramid.levels[2].array
    )


def test_n4_removes_most_of_a_bias_field(a_brain):
    bias = np.exp(synthetic.world_points(GRID)[..., 0] / 200).astype(np.float32)
    corrected = prepared(PLAIN * synthetic.like(bias, GRID)).pyramid.levels[2]
    plain = a_brain.pyramid.levels[2]
    points = plain.points(above=0.5)
    logs = np.log(corrected.resample(plain.grid).array[plain.array > 0.5] / plain.array[plain.array > 0.5])
    assert abs(np.polyfit(points[:, 0], logs, 1)[0]) < 0.3 / 200


def test_a_given_mask_may_be_on_another_grid():
    left = synthetic.oblique_grid((3.0, 3.0, 3.0), (0, 0, 0))
    brain = prepared(PLAIN, synthetic.like((synthetic.world_points(left)[..., 0] > 0) * np.float32(255), left))
    assert brain.mask_source == "given"
    assert -2 < brain.mask.points()[:, 0].min() < 2
    far = synthetic.oblique_grid((3.0, 3.0, 3.0), (0, 0, 0), centre=np.array([900.0, 0, 0]))
    with pytest.raises(InputError, match="covers almost nothing"):
        prepared(PLAIN, synthetic.like(np.indices(far.GetSize()[::-1])[0].astype(np.uint8), far))


@pytest.fixture(scope="module")
def a_head_lying_on_its_side():
    turn = synthetic.linear_map(synthetic.rotation(0, 100, 15))
    return synthetic.moved(turn, GRID, sitk.ReadImage(resources.DEMO_SCAN, sitk.sitkFloat32)), turn


def overlap_with_the_template(brain, turn):
    """Colin27 lies in MNI space, so its brain is close to the template's."""
    expected = read_image(synthetic.moved(turn, GRID), "scan")
    a, b = expected.array > 50, brain.mask.resample(expected.grid).array > 0.5
    return 2 * np.sum(a & b) / (a.sum() + b.sum())


def test_the_brain_is_found_in_a_whole_head(a_head_lying_on_its_side):
    head, turn = a_head_lying_on_its_side
    brain = prepared(head)
    assert brain.mask_source == "network"
    assert overlap_with_the_template(brain, turn) > 0.93


def test_the_templates_outline_stands_in_when_the_network_finds_nothing(a_head_lying_on_its_side, monkeypatch):
    head, turn = a_head_lying_on_its_side
    monkeypatch.setattr(brain_extraction, "_by_network", lambda scan, *_: np.zeros(scan.grid.shape, bool))
    brain = prepared(head)
    assert brain.mask_source == "template"
    assert overlap_with_the_template(brain, turn) > 0.93
