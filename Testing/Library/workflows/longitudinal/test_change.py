"""Two visits with a known change, made with SimpleITK from the bundled head, on oblique and anisotropic grids."""

import json
from functools import cache

import numpy as np
import pytest
import SimpleITK as sitk
from scipy import ndimage
from typer.testing import CliRunner

import cictm
import synthetic
from cictm import resources
from cictm.__main__ import app
from cictm.workflows.longitudinal.regions import HalfwayRegions, read_labels
from synthetic import BRAIN_CENTRE, like, world_points

array = sitk.GetArrayFromImage
PERCENT = "brain_volume_change_pct"
SPACING, HEAD = (1.7, 1.8, 2.0), (200, 240, 215)
MOTION = synthetic.linear_map(synthetic.rotation(4, -3, 6), shift=(5, -3, 2))
SPOT = np.array([42.0, 22.0, 12.0])  # LPS mm, among gyri


@cache
def head():
    return sitk.ReadImage(resources.DEMO_SCAN, sitk.sitkFloat32)


@cache
def brain_mask():
    return sitk.BinaryFillhole(sitk.Resample(synthetic.template() > 0, head(), interpolator=sitk.sitkNearestNeighbor))


@cache
def brain():
    return sitk.Mask(head(), brain_mask())


def scaling(percent):
    """Seen through it, anatomy changes its volume by that much."""
    return synthetic.linear_map(np.eye(3) * np.exp(-percent / 300))


def visit(image, *transforms, seed=0, spacing=SPACING, noise=2.0):
    """It shows at x what the image has at the last transform's x, and so on. Noise fills the background too."""
    grid = synthetic.oblique_grid(spacing, (9 - 20 * seed, 5, 12 + 70 * seed), HEAD, flips=(1 - 2 * seed, 1, 1))
    smooth = sitk.SmoothingRecursiveGaussian(image, 0.6)
    values = array(synthetic.moved(sitk.CompositeTransform([sitk.Transform(), *transforms]), grid, smooth))
    real, imaginary = np.random.default_rng(seed).normal(0, noise, (2, *values.shape))
    return like(np.float32(np.hypot(values + real, imaginary) * (1 + 2 * seed)), grid)


def later(image, *transforms, **options):
    return visit(image, *transforms, MOTION, seed=1, **options)


def ball(grid, centre, radius):
    return like(np.uint8(synthetic.distances(world_points(grid), centre) < radius), grid)


def by_name(result):
    return {region["name"]: region["change_pct"] for region in result.report["regions"]}


@pytest.fixture(scope="module")
def scans():
    return visit(brain()), later(brain(), scaling(-2))


@pytest.fixture(scope="module")
def shrunk(scans):
    return cictm.change(*scans)


def test_a_stripped_brain_that_shrinks_by_two_percent_does_so_in_every_large_region(shrunk):
    report = shrunk.report
    assert report["verdict"] == "pass"
    assert report["skull_volume_change_pct"] is None
    assert report[PERCENT] == pytest.approx(-2, abs=0.2)
    large = [region["change_pct"] for region in report["regions"] if region["volume_ml"] > 80]
    assert len(large) == 5
    np.testing.assert_allclose(large, -2, atol=0.5)
    assert 100 * array(shrunk.log_jacobian)[array(shrunk.tissue) > 0].mean() == pytest.approx(report[PERCENT], abs=0.02)


def test_regions_are_named_where_an_atlas_has_them(shrunk):
    points, labels = world_points(shrunk.regions), array(shrunk.regions)
    in_mni152 = {
        "Left hippocampus": (27, 22, -13),
        "Right hippocampus": (-27, 22, -13),
        "Ventricles": (0, 15, 15),
        "Deep grey matter": (0, 7, 4),
        "Frontal lobes": (0, -18, 30),
        "Parietal lobes": (0, 48, 40),
        "Temporal lobes": (0, 22, -10),
        "Occipital lobes": (0, 80, 8),
        "Cerebellum": (0, 61, -35),
        "Brain stem": (0, 30, -33),
    }
    for region in shrunk.report["regions"]:
        middle = shrunk.to_before.TransformPoint(points[labels == region["label"]].mean(axis=0))
        assert synthetic.distances(np.array(middle), in_mni152.pop(region["name"])) < 10, region["name"]
    assert not in_mni152


def test_each_visit_goes_half_the_way_and_is_interpolated_once(scans, shrunk):
    points = synthetic.brain_points(50)
    there, back = (synthetic.through(each, points) for each in (shrunk.to_after, shrunk.to_before))
    assert synthetic.distances(synthetic.through(MOTION, there), back).max() < 0.15
    assert synthetic.distances(synthetic.through(shrunk.to_after, back), points).max() < 1e-3
    for scan, halfway, transform in zip(
        scans, (shrunk.before, shrunk.after), (shrunk.to_before, shrunk.to_after), strict=True
    ):
        inside = array(shrunk.tissue) > 0
        np.testing.assert_allclose(
            array(sitk.Resample(scan, halfway, transform))[inside], array(halfway)[inside], atol=0.1
        )


def test_the_command_with_the_visits_swapped_flips_the_sign_and_writes_every_file(scans, shrunk, tmp_path):
    paths = [tmp_path / name for name in ("Doe_1.nii", "Doe_2.nii")]
    for scan, path in zip(scans, paths, strict=True):
        sitk.WriteImage(scan, path)
    shrunk.save(folder := tmp_path / "é")
    run = CliRunner().invoke(
        app, list(map(str, ("change", "--before", paths[1], "--moving", paths[0], "--output", folder)))
    )
    report = json.loads((folder / "report.json").read_text())
    assert run.exit_code == 0
    assert (report["kind"], report["format"]) == ("change", 1)
    assert report[PERCENT] == pytest.approx(-shrunk.report[PERCENT], abs=0.02)
    swapped = sitk.Resample(sitk.ReadImage(folder / "log_jacobian.nii.gz"), shrunk.log_jacobian)
    assert np.abs(array(swapped) + array(shrunk.log_jacobian)).mean() < 1e-3
    page = (folder / "report.html").read_text(encoding="utf-8")
    for shown in (run.stdout, page):
        assert all(words in shown for words in (f"{report[PERCENT]:+.2f} %", "Rescan error", "single pair"))
    assert "Doe_" not in page + json.dumps(report)
    point = sitk.ReadTransform(folder / "to_before.tfm").TransformPoint(SPOT)
    np.testing.assert_allclose(point, shrunk.to_after.TransformPoint(SPOT), atol=0.02)


def test_a_result_replaces_no_input_and_nobody_elses_file(shrunk, tmp_path):
    (tmp_path / "regions.nii.gz").write_text("mine")
    with pytest.raises(cictm.InputError, match="not part of a result of cictm change"):
        shrunk.save(tmp_path)
    (tmp_path / "report.json").write_text('{"kind": "change"}')
    arguments = ["change", "--before", tmp_path / "regions.nii.gz", "--after", "mni152", "--output", tmp_path]
    run = CliRunner().invoke(app, list(map(str, arguments)))
    assert run.exit_code == 2
    assert "overwrite the input" in run.stderr
    assert (tmp_path / "regions.nii.gz").read_text() == "mine"


def test_a_local_loss_shows_in_its_place_and_in_the_users_labels_although_the_outlines_differ():
    def inwards(points):
        offsets = points - SPOT
        return 0.06 * offsets * np.exp(-np.square(offsets).sum(axis=-1, keepdims=True) / (2 * 14**2))

    loss, before = synthetic.field_transform(inwards), visit(brain(), noise=0)
    tighter = sitk.Mask(head(), sitk.BinaryErode(brain_mask(), [1] * 3))
    fine = synthetic.oblique_grid((1.0, 1.1, 1.2), (30, 0, 0), extent=(120, 160, 160))
    balls = ball(fine, SPOT, 10), ball(fine, SPOT * [-1, 1, 1], 10), ball(fine, (0, 20, 92), 3)
    labels = sum(value * sitk.Cast(each, sitk.sitkInt32) for value, each in zip((7, 70_000, 3), balls, strict=True))
    result = cictm.change(before, later(tighter, loss, noise=0), labels=labels)

    drawn = sitk.Cast(balls[0], sitk.sitkFloat32)
    truth = 100 * np.log(array(sitk.Resample(drawn, drawn, loss)).sum() / array(drawn).sum())
    found = by_name(result)
    assert found["Label 7"] == pytest.approx(truth, rel=0.2)
    assert abs(found["Label 70000"]) < 1.5 < -truth / 5
    assert found["Label 3"] is None  # above the brain
    assert result.report[PERCENT] == pytest.approx(0, abs=0.15)
    lowest = world_points(result.log_jacobian).reshape(-1, 3)[
        ndimage.gaussian_filter(array(result.log_jacobian), 3).argmin()
    ]
    assert synthetic.distances(np.array(result.to_before.TransformPoint(lowest)), SPOT) < 6


def test_a_brain_shrinks_inside_its_skull_while_the_scanner_drifts_the_other_way():
    def inside_the_skull(points):
        grid = synthetic.oblique_grid((2.0, 2.0, 2.0), (0, 0, 0), extent=(260, 280, 260))
        away = ndimage.distance_transform_edt(array(sitk.Resample(brain_mask(), grid)) == 0, 2)
        return (points - BRAIN_CENTRE) * np.expm1(2 / 300) * np.clip(1.5 - away / 4, 0, 1)[..., None]

    before, after = visit(head()), later(head(), synthetic.field_transform(inside_the_skull), scaling(3))
    masks = {"fixed_mask": brain_mask(), "moving_mask": synthetic.moved(MOTION, after, brain_mask())}
    report = cictm.change(before, after, weights="none", **masks).report
    assert report[PERCENT] == pytest.approx(-2, abs=0.3)
    assert report["skull_volume_change_pct"] == pytest.approx(3, abs=0.3)
    assert report["verdict"] == "check"
    assert report["regions"] == []
    assert "skull_size" in report["reason_codes"]


@pytest.mark.parametrize(
    ("make", "code"),
    [
        (lambda: later(brain(), spacing=(1.7, 1.8, 4.0)), "voxel_sizes_differ"),
        (lambda: later(100 * (brain() / 100) ** 1.6), "contrasts_differ_somewhat"),
        (lambda: later(sitk.Mask(200 - head(), brain_mask())), "contrasts_differ"),
    ],
)
def test_visits_that_were_not_scanned_alike_are_doubted_for_that(scans, make, code):
    report = cictm.change(scans[0], make(), "affine").report
    assert report["reason_codes"][0] == code


def test_what_is_excluded_is_not_measured_and_its_region_is_called_a_part(scans):
    lesion = ball(scans[0], (27, 14, -18), 7)  # the head of the left hippocampus
    result = cictm.change(*scans, fixed_exclude=lesion)
    assert [name for name in by_name(result) if "hippocampus" in name] == [
        "Left hippocampus (part)",
        "Right hippocampus",
    ]
    inside = array(sitk.Resample(lesion, result.tissue, result.to_before)) > 0
    assert not array(result.tissue)[inside].any()
    assert result.report[PERCENT] == pytest.approx(-2, abs=0.2)


def test_labels_of_another_space_are_refused(scans, shrunk):
    elsewhere = synthetic.moved(synthetic.linear_map(np.eye(3), (0, 20, 0)), scans[0], brain_mask())
    with pytest.raises(cictm.InputError, match="does not lie on the brain in the before scan"):
        HalfwayRegions.from_labels(read_labels(elsewhere), shrunk.halfway_pair)


@pytest.mark.parametrize("other", ["person", "thing"])
def test_another_person_or_no_brain_fails_and_gives_no_figure(scans, other, tmp_path):
    if other == "person":
        after = later(
            brain(),
            synthetic.linear_map(np.diag([-1.0, 1, 1])),
            synthetic.field_transform(lambda points: 2 * synthetic.waves(points)),
        )
    else:
        lumps = ndimage.gaussian_filter(np.random.default_rng(0).random(scans[0].GetSize()[::-1]), 2)
        after = like(np.float32(1 + 20 * (lumps - 0.5)) * array(ball(scans[0], BRAIN_CENTRE, 70)), scans[0])
    for name, scan in (("a.nii", scans[0]), ("b.nii", after)):
        sitk.WriteImage(scan, tmp_path / name)
    arguments = ["change", "--before", tmp_path / "a.nii", "--after", tmp_path / "b.nii", "--output", tmp_path]
    run = CliRunner().invoke(app, list(map(str, arguments)))
    report = json.loads((tmp_path / "report.json").read_text())
    assert run.exit_code == 3
    assert report["verdict"] == "fail"
    assert report[PERCENT] is None
    assert report["regions"] == []
    assert ("two people" if other == "person" else "after scan was not recognised as a brain") in run.stdout
    assert "%" not in run.stdout
    assert not array(sitk.ReadImage(tmp_path / "log_jacobian.nii.gz")).any()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--before mni152", "Give --before and --after"),
        ("--scans visits.csv --fixed-mask mni152", "name every file in the table"),
        ("--before mni152 --after mni152 --method rigid", "cannot measure"),
        ("--before mni152 --after mni152 --labels mni152", "looks like a scan"),
        ("--before mni152 --after mni152 --after-mask absent.nii", "after mask 'absent.nii' does not exist"),
    ],
)
def test_what_cannot_be_measured_is_refused_in_one_line(options, words, tmp_path):
    run = CliRunner().invoke(app, ["change", *options.split(), "--output", str(tmp_path / "out")])
    (line,) = run.stderr.splitlines()
    assert run.exit_code == 2
    assert words in line
    assert not (tmp_path / "out").exists()
