"""One person or two, one contrast or two, and what is not an MRI scan of a brain."""

import json
import re

import numpy as np
import pytest
import SimpleITK as sitk

import cictm
import synthetic
from cictm import resources
from cictm.preprocessing.scan import Scan
from synthetic import brain_points, distances, like, through, values_at, world_points

array = sitk.GetArrayFromImage
GRID = synthetic.oblique_grid((1.6, 1.8, 2.0), (8, 12, -10))
OTHER_GRID = synthetic.oblique_grid((1.9, 1.6, 1.7), (-15, 5, 100), (220, 210, 200))
MOTION = synthetic.linear_map(synthetic.rotation(7, -9, 5), (6, -4, 8))  # moving to fixed points
LESION = np.array([27.0, 14.0, 28.0])


@pytest.fixture(scope="module")
def colin():
    """A real brain, whose cortex is unlike the template's."""
    head = sitk.ReadImage(resources.DEMO_SCAN, sitk.sitkFloat32)
    return sitk.Mask(head, sitk.Resample(synthetic.template() > 0, head))


def with_lesion(image, radius):
    share = np.clip(radius + 0.5 - distances(world_points(image), LESION), 0, 1)
    return like(np.float32(array(image) * (1 - share) + 25 * share), image)


def as_t2(image):
    values = array(image)
    return like(np.float32(np.where(values > 0, np.interp(values, (10, 45, 85, 115), (250, 230, 110, 70)), 0)), image)


def error(result, truth):
    points = brain_points()
    return distances(through(truth, through(result.forward, points)), points).mean()


@pytest.fixture(scope="module")
def two_visits(colin):
    """The later one has a lesion that is larger by 30 %, another scale and offset, and a bias field."""
    before = synthetic.moved(sitk.Transform(), GRID, with_lesion(colin, 9))
    after = synthetic.moved(MOTION, OTHER_GRID, with_lesion(colin, 9 * 1.3 ** (1 / 3)))
    return cictm.register(
        before, like(np.float32(array(after) * 7 * np.exp(world_points(after)[..., 1] / 400) + 50), after)
    )


def test_one_persons_growing_lesion_shows_in_the_difference_and_the_log_jacobian(two_visits):
    report, radii = two_visits.report, distances(world_points(GRID), LESION)
    assert (report["verdict"], report["same_person"], report["contrasts_differ"]) == ("pass", True, False)
    assert (report["anatomy_features"], report["smoothness_used"], report["fixed"]["lesions"]) == (False, 3, [])
    assert "do not measure on the warped scan" in report["notes"][0]
    change, rim = array(two_visits.difference), (radii > 8.7) & (radii < 10.1)
    assert change[rim].mean() < -20
    assert np.abs(change[(radii > 15) & (array(two_visits.fixed_mask) > 0)]).mean() < 3
    assert np.exp(array(two_visits.log_jacobian)[radii < 9]).mean() == pytest.approx(1.3, abs=0.1)
    assert array(two_visits.rigid)[rim].mean() < 0.85 * array(two_visits.warped)[rim].mean()


@pytest.mark.parametrize(("value", "role"), [(0, "fixed"), (200, "moving")], ids=["resection", "bright mass"])
def test_a_large_change_shows_whole_and_without_a_halo(colin, value, role):
    whole, radii = synthetic.moved(sitk.Transform(), GRID, colin), distances(world_points(GRID), [48.0, 10.0, 25.0])
    brain = array(whole) > 20
    changed = like(np.float32(np.where((radii < 28) & brain, value, array(whole))), whole)
    change = array(cictm.register(**{"fixed": whole, "moving": whole, role: changed}, method="rigid").difference)
    assert np.mean(change[(radii < 24) & (array(whole) > 60)] > 30) > 0.95
    assert abs(change[(radii > 33) & (radii < 42) & brain].mean()) < 2


def test_two_contrasts_with_a_wrong_voxel_size_do_not_pass(colin):
    shrink = synthetic.linear_map(np.eye(3) * 1.06)
    scans = synthetic.moved(sitk.Transform(), GRID, colin), synthetic.moved(shrink, OTHER_GRID, as_t2(colin))
    report = cictm.register(*scans).report
    assert (report["pair"], report["reason_codes"][0]) == ("sequences", "not_rigid")
    assert error(cictm.register(*scans, "affine"), shrink) < 0.6


def as_flair(image):
    """Fluid is dark, as in T1, but grey matter is brighter than white, so the two correlate weakly and both ways."""
    values = np.interp(array(image), (0, 10, 45, 85, 115), (0, 10, 20, 110, 80))
    noise = np.random.default_rng(0).normal(0, 8, values.shape)
    return like(np.float32(np.abs(values + noise) * (values > 0)), image)


def as_pet(image):
    uptake = like(np.float32(np.interp(array(image), (0, 45, 75, 90, 110), (0, 0, 4, 4, 1))), image)
    return sitk.SmoothingRecursiveGaussian(uptake, 2.5)


@pytest.mark.parametrize(("recolour", "is_blurred"), [(as_flair, False), (as_pet, True)])
def test_one_patients_other_sequence_is_not_warped(colin, recolour, is_blurred):
    scans = synthetic.moved(sitk.Transform(), GRID, colin), synthetic.moved(MOTION, OTHER_GRID, recolour(colin))
    result = cictm.register(*scans)
    assert (result.report["pair"], result.report["reshaped"]) == ("sequences", False)
    assert error(result, MOTION) < 1
    assert ("moving_blurred" in result.report["reason_codes"]) == is_blurred
    assert 'set the pair to "visits"' in result.report["notes"][0]


def test_a_ct_of_the_whole_head_is_aligned_to_its_mri_but_not_vouched_for(colin):
    head = sitk.ReadImage(resources.DEMO_SCAN, sitk.sitkFloat32)
    skull = array(sitk.BinaryDilate(colin > 0, [6] * 3)) > 0
    brain = np.interp(array(head), (10, 45, 85, 115), (5, 15, 40, 28))
    units = np.select([array(colin) > 0, skull, array(head) > 20], [brain, 1000, 40], -1000) + 1000
    ct = synthetic.moved(MOTION, OTHER_GRID, like(np.float32(units), head)) - 1000
    result = cictm.register(synthetic.moved(sitk.Transform(), GRID, head), ct)
    assert (result.report["pair"], result.report["reason_codes"]) == ("sequences", ["moving_is_ct"])
    assert error(result, MOTION) < 1


def test_a_stiff_warp_against_epi_distortion_can_be_asked_for(colin):
    def bump(points):
        return np.exp(-((distances(points, [0, -35, 0])[..., None] / 35) ** 2)) * [0, 5, 0]

    distortion = synthetic.field_transform(bump)
    scans = synthetic.moved(sitk.Transform(), GRID, colin), synthetic.moved(distortion, OTHER_GRID, as_t2(colin))
    result = cictm.register(*scans, pair="visits")
    points = brain_points()[bump(brain_points())[:, 1] > 2]
    assert distances(through(distortion, through(result.forward, points)), points).mean() < 1
    assert "were given as of one person" in result.report["notes"][0]


def test_two_people_who_are_given_as_one_are_not_warped_and_do_not_pass(colin):
    report = cictm.register("mni152", synthetic.moved(MOTION, GRID, colin), pair="sequences").report
    assert not report["reshaped"]
    assert report["reason_codes"] == ["not_one_person"]


def test_one_patient_id_is_no_proof_and_is_not_stored(colin, tmp_path):
    other = synthetic.moved(synthetic.field_transform(lambda points: 2 * synthetic.waves(points)), OTHER_GRID)
    scans = synthetic.moved(sitk.Transform(), GRID, colin), other
    for scan in scans:
        scan.SetMetaData("0010|0020", "ANON-4711")
    assert Scan.read(other, "moving").patient == "ANON-4711"
    result = cictm.register(*scans, "affine")
    result.save(tmp_path, compress=False)
    assert result.report["pair"] == "people"
    assert not [path for path in tmp_path.iterdir() if b"ANON-4711" in path.read_bytes()]


def test_the_page_stands_alone_and_leads_with_the_rigid_alignment(two_visits, tmp_path):
    two_visits.save(tmp_path / "first")
    cictm.load(tmp_path / "first").save(tmp_path / "second", compress=False)
    page = (tmp_path / "second/report.html").read_text(encoding="utf-8")
    parts = ("Alignment checks passed", "research use", "adult brain MRI", ">Difference<", "not to be measured on")
    assert sorted(parts, key=page.index) == list(parts)
    assert [address[:11] for address in re.findall(r'(?:src|href)="([^"]*)', page)] == ["data:image/"] * 8
    np.testing.assert_array_equal(
        array(sitk.ReadImage(tmp_path / "second/difference.nii")), array(two_visits.difference)
    )


def test_applying_it_says_not_to_measure_and_leaves_the_difference_alone(two_visits, tmp_path):
    two_visits.save(tmp_path, compress=False)
    assert "do not measure" in cictm.apply(tmp_path, [LESION]).notices[-1]
    with pytest.raises(cictm.InputError, match="belongs to the result"):
        cictm.apply(two_visits, two_visits.moving_mask, tmp_path / "difference.nii")


def test_a_folder_from_before_the_page_and_the_extra_images_still_loads_and_saves(two_visits, tmp_path):
    two_visits.save(tmp_path / "old")
    for name in ("report.html", "rigid.nii.gz", "difference.nii.gz"):
        (tmp_path / "old" / name).unlink()
    kept = ("format", "verdict", "reasons", "affine_log_volume", "quality", "settings")
    (tmp_path / "old/report.json").write_text(json.dumps({key: two_visits.report[key] for key in kept}))
    loaded = cictm.load(tmp_path / "old")
    loaded.save(tmp_path / "again")
    assert loaded.difference is None
    assert len(list((tmp_path / "again").iterdir())) == 9


def test_one_persons_t1_and_thick_t2_are_only_moved_and_turned(colin):
    t2 = sitk.BinShrink(
        synthetic.moved(MOTION, synthetic.oblique_grid((1.2, 1.2, 1.0), (10, 0, 5)), as_t2(colin)), [1, 1, 5]
    )
    result = cictm.register(synthetic.moved(sitk.Transform(), GRID, colin), t2)
    report = result.report
    assert [report[key] for key in ("verdict", "same_person", "contrasts_differ", "reshaped")] == [
        "pass",
        True,
        True,
        False,
    ]
    assert error(result, MOTION) < 0.3
    assert "rigid fit" in report["methods"]
    assert "refined by" not in report["methods"]


def test_another_persons_t2_is_aligned_nearly_as_their_t1_would_be(colin):
    fixed = synthetic.moved(sitk.Transform(), GRID)
    t1, t2 = (cictm.register(fixed, synthetic.moved(MOTION, OTHER_GRID, image)) for image in (colin, as_t2(colin)))
    assert [t1.report[key] for key in ("verdict", "same_person", "contrasts_differ")] == ["pass", False, False]
    assert [t2.report[key] for key in ("verdict", "same_person", "contrasts_differ")] == ["pass", False, True]
    assert [each.report["moving"]["synthetic_t1"] for each in (t1, t2)] == [False, True]
    assert ["synthesised" in each.report["methods"] for each in (t1, t2)] == [False, True]
    assert t1.report["smoothness_used"] == 2.5
    assert not cictm.register(fixed, t1.warped, "rigid").report[
        "same_person"
    ]  # although it now has the template's folds
    points = brain_points()
    assert distances(through(t1.forward, points), through(t2.forward, points)).mean() < 1.4
    assert values_at(t1.displacement, points).mean() > 2.5


@pytest.mark.parametrize(
    ("kind", "recolour"),
    [
        ("t1", lambda values: values - 1000),
        ("labels", lambda values: np.digitize(values, (1, 60, 100)) * 11),
        ("ct", lambda values: np.interp(values, (0, 10, 45, 85, 115), (-1000, 5, 15, 40, 28))),
        ("ct", lambda values: np.interp(values, (0, 10, 45, 85, 115), (0, 5, 15, 40, 28))),
    ],
)
def test_what_is_not_mri_is_recognised(colin, kind, recolour):
    image = sitk.BinShrink(colin, [2] * 3)
    assert Scan.read(like(np.float32(recolour(array(image))), image), "moving").preprocess().modality.kind == kind


def test_a_brain_that_wraps_around_the_grid_does_not_pass():
    brain = synthetic.moved(sitk.Transform(), GRID)
    report = cictm.register(brain, like(np.roll(array(brain), 28, axis=1), brain), "rigid").report
    assert report["verdict"] != "pass"
    assert any("wrap-around" in reason for reason in report["reasons"])


def test_the_same_input_gives_the_same_transform(a_pair, a_result):
    if a_result.report["device"] != "cpu":
        pytest.skip("only the CPU is promised to repeat itself")
    again, points = cictm.register(a_pair.fixed, a_pair.moving), brain_points()
    np.testing.assert_array_equal(through(again.forward, points), through(a_result.forward, points))
