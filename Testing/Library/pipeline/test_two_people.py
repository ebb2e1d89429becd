"""Two people at the default settings, and scans whose stripping, masks or orientation could mislead."""

import subprocess
import sys

import numpy as np
import pytest
import SimpleITK as sitk
from scipy import ndimage

import cictm
import synthetic
from cictm import resources
from cictm.io.images import read_image
from cictm.preprocessing.scan import Scan
from cictm.preprocessing.user_masks import UserMasks
from cictm.workflows.registration_outputs import scan_report
from synthetic import distances, like, world_points

array = sitk.GetArrayFromImage
GRID = synthetic.oblique_grid((1.3, 1.4, 1.5), (8, 12, -10))
OTHER_GRID = synthetic.oblique_grid((1.5, 1.3, 1.4), (-15, 5, 100), (220, 210, 200))
COARSE_GRID = synthetic.oblique_grid((1.9, 2.0, 2.2), (-12, 9, 20), (230, 240, 230))
MOTION = synthetic.linear_map(synthetic.rotation(7, -9, 5), (6, -4, 8))
MIRROR = sitk.ScaleTransform(3, (-1, 1, 1))
TISSUE_LIMITS = (55, 97)  # Colin's intensities between fluid, grey and white matter


@pytest.fixture(scope="module")
def head():
    return sitk.ReadImage(resources.DEMO_SCAN, sitk.sitkFloat32)


@pytest.fixture(scope="module")
def colin(head):
    return sitk.Mask(head, sitk.Resample(synthetic.template() > 0, head))


@pytest.fixture(scope="module")
def people(colin):
    """One has Colin's left hemisphere twice and the other his right, so their gyri differ. One is also warped."""
    on_left = world_points(colin)[..., 0] > 0
    mirrored = array(sitk.Resample(colin, MIRROR))
    first, second = (like(np.where(side, array(colin), mirrored), colin) for side in (on_left, ~on_left))
    warp = sitk.CompositeTransform([synthetic.field_transform(synthetic.waves), MOTION])
    return synthetic.moved(sitk.Transform(), GRID, first), synthetic.moved(warp, OTHER_GRID, second)


def tissue_dice(fixed, moving, transform):
    """The mean over grey and white matter, with SimpleITK alone."""
    ours, theirs = (
        np.digitize(array(each), TISSUE_LIMITS) for each in (fixed, sitk.Resample(moving, fixed, transform))
    )
    return np.mean(
        [2 * np.sum((ours == n) & (theirs == n)) / (np.sum(ours == n) + np.sum(theirs == n)) for n in (1, 2)]
    )


def test_two_people_at_the_default_settings_keep_their_accuracy(people):
    result = cictm.register(*people)
    report = result.report
    assert report["verdict"] == "pass"
    assert not report["same_person"]
    assert report["smoothness_used"] == 1
    assert report["anatomy_sha256"] is not None
    assert report["quality"]["folded_voxels"] == 0
    assert tissue_dice(*people, result.forward) > 0.92


def test_tightly_stripped_brains_are_whole_and_of_two_people(people):
    """Their sulci and ventricles are zero, and open to the outside."""
    tight = [scan * sitk.Cast(scan > TISSUE_LIMITS[0] + 15, sitk.sitkFloat32) for scan in people]
    report = cictm.register(*tight, "affine").report
    assert not report["same_person"]
    assert report["quality"]["coverage"] > 0.99
    assert report["quality"]["pattern"] > 0


def test_two_people_who_were_normalised_are_still_two(people):
    """Each has some of the template's fine detail, as a brain has that was warped towards it."""
    template = synthetic.template()
    detail = sitk.Mask(template - sitk.SmoothingRecursiveGaussian(template, 2), template > 0)
    blends = []
    for person in people:
        aligned = cictm.register("mni152", person, "affine")
        blends.append(
            sitk.BinShrink(sitk.Mask(sitk.Maximum(aligned.warped + 0.5 * detail, 1), aligned.warped > 1), [2] * 3)
        )
    assert "registered to the MNI152NLin2009aSym template" in aligned.report["methods"]
    report = cictm.register(*blends, "affine").report
    assert report["quality"]["pattern"] > 0.2
    assert max(report[role]["like_t1"] for role in ("fixed", "moving")) < 0.88  # neither is known for an average
    assert not report["same_person"]


def test_a_scan_whose_voxels_were_mirrored_fails_and_names_left_and_right(colin):
    fixed = synthetic.moved(sitk.Transform(), COARSE_GRID, colin)
    moving = synthetic.moved(sitk.CompositeTransform([MIRROR, MOTION]), COARSE_GRID, colin)
    report = cictm.register(fixed, moving, "rigid").report
    assert report["verdict"] == "fail"
    assert report["reason_codes"] == ["mirrored"]
    assert "left and right" in report["reasons"][0]
    assert not report["same_person"]
    assert cictm.change(fixed, moving).report["reason_codes"] == ["mirrored"]


def test_a_symmetric_brain_that_a_rigid_fit_cannot_match_is_no_mirror_image():
    fixed = synthetic.moved(sitk.Transform(), COARSE_GRID)
    moving = synthetic.moved(synthetic.linear_map(np.diag([1.08, 0.97, 1.03])), COARSE_GRID)
    assert not cictm.register(fixed, moving, "rigid").report["mirrored"]


@pytest.mark.parametrize(("mm", "normal"), [(10, (0, 0, 1)), (16, (0.3, -0.5, 0.8))])
def test_a_shallow_part_that_was_set_to_zero_is_missing(colin, mm, normal):
    whole = synthetic.moved(sitk.Transform(), COARSE_GRID, colin)
    heights = world_points(whole) @ normal / np.linalg.norm(normal)
    heights -= heights[array(whole) > 20].max() - mm
    brain = Scan.read(like(array(whole) * (heights < 0), whole), "moving").preprocess()
    image = brain.pyramid.levels[1]
    seen = image.resample(Scan.read(whole, "fixed").image.grid, extend=True).array
    assert np.isnan(seen[(heights > 1) & (heights < 6) & (array(whole) > 20)]).all()
    assert not np.isnan(seen[(heights < -7) & (array(whole) > 20)]).any()


def test_slices_that_were_dropped_inside_the_brain_are_missing(colin):
    whole = synthetic.moved(sitk.Transform(), COARSE_GRID, colin)
    voxels = array(whole)
    voxels[55:58] = 0
    scan = Scan.read(like(voxels, whole), "moving")
    seen = scan.preprocess().pyramid.levels[1].resample(scan.image.grid, extend=True).array
    assert np.isnan(seen[56, 40:80, 40:80]).all()
    assert not np.isnan(seen[60:]).any()


@pytest.mark.parametrize("top", [0.98, 1.004, 1.3, 100, 255])
def test_probabilities_are_known_on_any_usual_scale(top):
    radii = distances(world_points(COARSE_GRID), synthetic.BRAIN_CENTRE)
    chances = read_image(like(np.float32(top / (1 + np.exp((radii - 60) / 2))), COARSE_GRID), "mask", is_mask=True)
    masks = UserMasks.binarised(chances, None)
    assert masks.thresholded == ("mask",)
    assert radii[masks.brain.array > 0].max() == pytest.approx(60, abs=1.1)


def test_a_whole_brain_has_nothing_missing(colin):
    brain = Scan.read(synthetic.moved(MOTION, COARSE_GRID, colin), "moving").preprocess()
    assert not brain.pyramid.levels[1].data.isnan().any()


@pytest.fixture(scope="module")
def small_head(head):
    return synthetic.moved(sitk.Transform(), COARSE_GRID, head)


@pytest.fixture(scope="module")
def outline(small_head):
    """CICTM's own mask of that head."""
    brain = Scan.read(small_head, "moving").preprocess()
    return like(brain.mask.resample(Scan.read(small_head, "moving").image.grid).array.round(), small_head)


@pytest.mark.parametrize(("shift", "dilation", "fits"), [(0, 0, True), (0, 2, True), (5, 0, False)])
def test_a_mask_is_judged_by_how_it_follows_the_head_not_by_its_looseness(small_head, outline, shift, dilation, fits):
    moved = sitk.Resample(outline, sitk.TranslationTransform(3, (0, shift, 0.5 * shift))) > 0.5
    brain = Scan.read(small_head, "moving", sitk.BinaryDilate(moved, [dilation] * 3)).preprocess()
    assert (scan_report(brain)["mask_fit"] > 1) == fits


def test_a_probability_map_is_taken_above_half_and_an_exclusion_off_the_brain_is_named(small_head, outline):
    chances = like(np.float32(0.001 + 0.999 * ndimage.gaussian_filter(array(outline), 2)), outline)
    in_the_scalp = like(np.uint8(distances(world_points(outline), [85, 20, 20]) < 6), outline)
    report = cictm.register(
        small_head, small_head, "rigid", fixed_mask=outline, moving_mask=chances, moving_exclude=in_the_scalp
    ).report
    assert report["moving"]["brain_ml"] == pytest.approx(report["fixed"]["brain_ml"], rel=0.03)
    assert "The moving mask holds probabilities" in report["notes"][-1]
    assert report["reason_codes"] == ["moving_exclusion_off_brain"]


@pytest.mark.parametrize("scale", [1, 1 / 140], ids=["as stored", "from 0 to 1"])
def test_a_stripped_scan_still_serves_as_a_mask(small_head, outline, scale):
    brain = Scan.read(small_head, "moving", sitk.Clamp(small_head, upperBound=140) * outline * scale).preprocess()
    assert brain.volume_ml == pytest.approx(array(outline).sum() * np.prod(outline.GetSpacing()) / 1000, rel=0.01)


def test_a_stripped_brain_in_noise_keeps_its_own_outline(colin):
    clean = synthetic.moved(sitk.Transform(), COARSE_GRID, colin)
    noise = np.random.default_rng(0).normal(0, 4, (2, *array(clean).shape))
    brain = Scan.read(like(np.float32(np.hypot(array(clean) + noise[0], noise[1])), clean), "moving").preprocess()
    assert brain.mask_source == "stripped"
    assert brain.volume_ml == pytest.approx(np.sum(array(clean) > 15) * np.prod(clean.GetSpacing()) / 1000, rel=0.04)


UNDER_A_CAP = """
import resource, sys
import cictm
resource.setrlimit(resource.RLIMIT_DATA, (6 * 10**9, 6 * 10**9))
result = cictm.register("mni152", sys.argv[1], lazy=True, threads=2)
print(result.report["verdict"], *result.report["reason_codes"])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="the cap on memory is Linux's")
def test_an_angiogram_takes_bounded_memory_and_gets_one_reason(tmp_path):
    grid = synthetic.oblique_grid((1.0, 1.0, 1.0), (0, 0, 0), (100, 100, 100))
    noise = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(100, 100, 100)), 2)
    sitk.WriteImage(like(np.float32(noise * (noise > np.percentile(noise, 99))), grid), tmp_path / "vessels.nii")
    run = subprocess.run([sys.executable, "-c", UNDER_A_CAP, tmp_path / "vessels.nii"], capture_output=True, text=True)
    assert run.stdout.split() == ["fail", "moving_not_a_brain"], run.stderr


def test_what_is_far_larger_than_a_head_is_refused_at_once():
    grid = synthetic.oblique_grid((8.0, 8.0, 8.0), (0, 0, 0), (590, 590, 590))
    noise = like(np.random.default_rng(0).random(grid.GetSize()[::-1], np.float32), grid)
    with pytest.raises(cictm.InputError, match="far more than a head"):
        cictm.register("mni152", noise)
