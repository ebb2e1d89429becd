"""`cictm template` on scans whose mean size and shape are known."""

import json
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk
import torch

import cictm
import synthetic
from cictm import InputError
from cictm.geometry.affines import affine
from cictm.geometry.grid import Grid
from cictm.geometry.transform import Transform
from cictm.geometry.volume import Volume
from cictm.io.scan_table.record import ScanRecord
from cictm.pipeline.pair_type import classify_pair
from cictm.preprocessing.scan import Scan
from cictm.workflows.template.averaging import Average, TemplateContribution
from cictm.workflows.template.run import RegisteredScan, TemplateInput, average_scans

SIZE = 0.9  # of the scans' mean, beside the bundled template


class Stopped(Exception):
    pass


@pytest.fixture(scope="module")
def counts():
    """The progress that the run of `built` reported."""
    return []


@pytest.fixture(scope="module")
def built(tmp_path_factory, a_scheduler, counts):
    """Two people with opposite warps and sizes, a copy and a bad scan. The first run is stopped in its second round."""
    folder = tmp_path_factory.mktemp("template")
    for name, sign in (("a.nii", 1), ("b.nii", -1)):
        linear = synthetic.linear_map(synthetic.rotation(6 * sign, 4, 9) / (SIZE + 0.05 * sign), shift=(5, 0, -4))
        warp = synthetic.field_transform(lambda points, sign=sign: sign * 0.7 * synthetic.waves(points))
        grid = synthetic.oblique_grid((1.4, 1.7, 1.5), (8, 5 * sign, -6))
        sitk.WriteImage((3 + sign) * synthetic.moved(sitk.CompositeTransform([warp, linear]), grid), folder / name)
    (folder / "c.nii").hardlink_to(folder / "a.nii")
    (folder / "scans.csv").write_text("image\na.nii\n<i>missing</i>.nii\nb.nii\nc.nii\n")

    def stop(done, _total):
        if done == 2 and counts.count(2):
            raise Stopped
        counts.append(done)

    options = {"rounds": 1, "scheduler": a_scheduler}
    with pytest.raises(Stopped):
        cictm.template(folder / "scans.csv", folder / "out", progress=stop, **options)
    assert not (folder / "out" / "template.nii.gz").exists()
    counts.clear()
    return cictm.template(folder / "scans.csv", folder / "out", progress=lambda done, _: counts.append(done), **options)


@pytest.mark.usefixtures("built")
def test_a_stopped_run_does_not_repeat_its_finished_round(counts):
    assert sorted(set(counts)) == [0, 2, 3, 4]


def test_the_template_is_the_brain_that_the_scans_were_made_from_at_their_mean_size(built):
    image, linear = (
        sitk.ReadImage(built.image.with_name(name)) for name in ("template.nii.gz", "affine_average.nii.gz")
    )
    voxels, source = sitk.GetArrayFromImage(image), synthetic.template()
    centres = [synthetic.world_points(each)[sitk.GetArrayFromImage(each) > 0].mean(axis=0) for each in (image, source)]
    shrunk = sitk.AffineTransform((np.eye(3) / SIZE).ravel(), centres[1] - centres[0], centres[0])
    truth = sitk.GetArrayFromImage(sitk.Resample(source, image, shrunk))
    inner = sitk.GetArrayFromImage(sitk.BinaryErode(image > 0, [3] * 3)) > 0
    final, first = (np.corrcoef(sitk.GetArrayFromImage(each)[inner], truth[inner])[0, 1] for each in (image, linear))
    assert final > 0.96 > first
    assert np.count_nonzero(voxels > 25) / np.count_nonzero(
        truth > 0.25 * np.percentile(truth[truth > 0], 70)
    ) == pytest.approx(1, abs=0.04)
    assert built.report["rounds"][1]["sharpness"] > built.report["rounds"][0]["sharpness"]


def test_scans_that_were_left_out_are_named_and_nothing_else_remains(built):
    folder = built.image.parent
    assert built.report == json.loads((folder / "template.json").read_text())
    assert built.report["used"] == ["a.nii", "b.nii"]
    assert built.report["left_out"]["c.nii"] == "The scan is a copy of 'a.nii'."
    assert "&lt;i&gt;missing" in (folder / "template.html").read_text()
    assert not any(path.is_dir() for path in folder.iterdir())


def test_a_template_is_known_for_an_average_and_not_taken_for_one_of_its_people(built):
    unmarked = sitk.ReadImage(built.image)
    assert Scan.read(unmarked, "fixed").is_average
    unmarked.EraseMetaData("intent_name")
    marked, plain = (Scan.read(source, "fixed").preprocess() for source in (built.image, unmarked))
    assert classify_pair(plain, plain, np.eye(4)).same_person
    assert not classify_pair(marked, plain, np.eye(4)).same_person


def test_the_mean_is_weighted_skips_what_is_missing_and_moves_to_the_mean_place():
    grid = Grid.centred([5, -3, 9], [30, 26, 22], synthetic.rotation(10, 20, 30) * [1.0, 1.2, 1.5])
    blob = np.exp(-np.square(grid.voxel_centres() - grid.centre).sum(axis=-1) / 30).astype(np.float32)
    cut, average = np.where(blob > 0.5, np.nan, blob), Average(grid)
    for image, shift, weight in ((blob, (4, 0, -2), 0.5), (cut, (1, 3, 1), 1.0)):
        warp = np.broadcast_to(np.reshape(shift, (3, 1, 1, 1)), (3, *grid.with_spacing(2).shape))
        average.add(TemplateContribution(image, blob > 0.01, warp), weight)
    image, warp_mm = average.unbiased()
    assert warp_mm == pytest.approx(np.hypot(2, 2))
    np.testing.assert_allclose(image.points(above=0.3).mean(axis=0), grid.centre + np.array([2, 2, 0]), atol=0.15)
    assert image.data.max() == pytest.approx(1, abs=0.08)


def test_a_scans_contribution_is_its_whole_warp_without_the_pose_of_the_head(built):
    brain, grid = Scan.read(built.image, "moving").preprocess(), Grid.centred([0, 20, 8], [20, 24, 16], 2)
    stretch, centre = np.diag([1.1, 0.9, 1.0]), np.array([3.0, 15, 0])
    residual = synthetic.waves(grid.voxel_centres())
    field = Volume(torch.from_numpy(np.moveaxis(residual, -1, 0)).float().contiguous(), grid)
    forward = Transform(affine(synthetic.rotation(20, -10, 5) @ stretch, target=[9, -7, 4]), field)
    expected = (grid.voxel_centres() + residual - centre) @ stretch + centre - grid.voxel_centres()
    np.testing.assert_allclose(
        np.moveaxis(TemplateContribution.from_registration(brain, forward, grid, centre).warp, 0, -1),
        expected,
        atol=1e-3,
    )


def test_each_person_counts_once_and_a_scan_in_another_contrast_not_at_all():
    grid = Grid.centred([0, 0, 0], [12, 12, 12], 1)
    scans = {"a1": (10, "t1"), "a2": (20, "t1"), "b1": (45, "t1"), "c1": (900, "other")}
    members = [
        TemplateInput(ScanRecord.from_row({"image": name, "subject": name[0]}, Path(), ""), name) for name in scans
    ]
    inside = np.ones(grid.shape, bool)
    outcomes = [
        RegisteredScan(TemplateContribution(float(value) * inside, inside, np.zeros((3, 6, 6, 6))), modality, [])
        for value, modality in scans.values()
    ]
    image, content = average_scans(members, enumerate(outcomes), grid)
    assert image.array[6, 6, 6] == pytest.approx(30)
    assert list(content["left_out"]) == ["c1"]


@pytest.mark.parametrize(
    ("table", "options", "cause"),
    [("a.nii", {}, "at least 2"), ("a.nii\nb.nii", {"rounds": 0}, "rounds"), ("a.nii\nb.nii", {}, "would overwrite")],
)
def test_refusals(tmp_path, table, options, cause):
    (tmp_path / "scans.csv").write_text(f"image\n{table}")
    (tmp_path / "template.nii.gz").write_text("mine")
    with pytest.raises(InputError, match=cause):
        cictm.template(tmp_path / "scans.csv", tmp_path, **options)
    assert (tmp_path / "template.nii.gz").read_text() == "mine"
