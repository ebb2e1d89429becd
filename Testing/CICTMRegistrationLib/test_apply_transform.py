"""Carrying things across with a mapping that is known in closed form."""

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
import slicer

from SlicerHost import scans
from SlicerHost.scans import FIXED_GRID, FLIP, MOVING_GRID

OWN_GRID = scans.obliqueGrid((70, 60, 50), (1.0, 1.2, 1.4), (0.4, 0.3, -0.5))
WAYS = {
    "toFixed": (scans.toFixed, scans.toMoving, FIXED_GRID),
    "toMoving": (scans.toMoving, scans.toFixed, MOVING_GRID),
}


@pytest.fixture
def carry(module, result):
    def click(node, way="toFixed"):
        module.pick("carried", node.GetName())
        module.run(way)
        return slicer.mrmlScene.GetFirstNodeByName(f"{node.GetName()} on {way[2:].lower()}")

    return click


@pytest.mark.parametrize("way", WAYS)
def test_a_volume_under_a_parent_is_resampled_onto_the_other_scan(carry, way):
    _, backwards, grid = WAYS[way]
    volume = scans.addUnsaved(scans.blob(OWN_GRID, (4, -5, 2), width=12), "T2")
    _, move = scans.putUnder(volume, (0.1, 0.2, 0), (3, -2, 1))
    before = volume.GetImageData().GetMTime()
    copy = carry(volume, way)
    offsets = backwards(scans.pointsOf(grid)) - move.TransformPoint((4, -5, 2))
    expected = 1000 * np.exp(-np.sum((offsets / 12) ** 2, axis=-1))
    np.testing.assert_allclose(slicer.util.arrayFromVolume(copy), expected, atol=10)
    np.testing.assert_allclose(scans.matrixOf(copy), scans.toRas(grid), atol=1e-9)
    assert copy.GetParentTransformNode() is None
    assert volume.GetImageData().GetMTime() == before


@pytest.mark.parametrize("kind", ["vtkMRMLLabelMapVolumeNode", "vtkMRMLScalarVolumeNode"])
def test_labels_keep_their_values_even_if_loaded_as_a_scan(module, carry, kind):
    values = np.array([0, 2, 41, 1035, 614454277], np.int32)
    shells = np.clip(5 - np.linalg.norm(scans.pointsOf(OWN_GRID), axis=-1) // 3, 0, 4).astype(int)
    copy = carry(scans.addUnsaved(scans.onGrid(values[shells], OWN_GRID), "atlas", kind))
    np.testing.assert_array_equal(np.unique(slicer.util.arrayFromVolume(copy)), values)
    assert copy.GetClassName() == kind
    assert "outside" not in module.text("useNotice")


@pytest.mark.parametrize("kind", ["vtkMRMLLabelMapVolumeNode", "vtkMRMLScalarVolumeNode"])
def test_labels_that_a_header_rescaled_are_whole_numbers_again(carry, tmp_path, kind):
    values = np.array([0, 4, 17, 41, 2035.0])
    shells = np.clip(5 - np.linalg.norm(scans.pointsOf(OWN_GRID), axis=-1) // 3, 0, 4).astype(int)
    nibabel.save(nibabel.Nifti1Image(values[shells], np.eye(4), dtype=np.int16), tmp_path / "atlas.nii")
    voxels = nibabel.load(tmp_path / "atlas.nii").get_fdata(dtype=np.float32)
    assert np.any(voxels % 1)
    copy = carry(scans.addUnsaved(scans.onGrid(voxels, OWN_GRID), "atlas", kind))
    np.testing.assert_array_equal(np.unique(slicer.util.arrayFromVolume(copy)), values)


def test_a_map_with_gaps_keeps_its_values_and_its_extent(module, carry):
    radius = np.linalg.norm(scans.pointsOf(OWN_GRID), axis=-1)
    copy = carry(scans.addUnsaved(scans.onGrid(np.float32(np.where(radius < 18, 0.5, np.nan)), OWN_GRID), "p"))
    voxels = slicer.util.arrayFromVolume(copy)
    inside = np.linalg.norm(scans.toMoving(scans.pointsOf(FIXED_GRID)), axis=-1) < 18
    np.testing.assert_allclose(voxels[~np.isnan(voxels)], 0.5, rtol=1e-5)
    assert np.isfinite(voxels).sum() == pytest.approx(inside.sum(), rel=0.02)
    assert "NaN" in module.text("useNotice")


def test_what_a_ct_does_not_cover_is_missing_and_not_water(module, carry):
    slab = scans.obliqueGrid((70, 60, 8), (1.0, 1.2, 2.0), (0.1, 0, 0))
    hounsfield = np.random.default_rng(0).integers(-1000, -900, (8, 60, 70), np.int16)
    voxels = slicer.util.arrayFromVolume(carry(scans.addUnsaved(scans.onGrid(hounsfield, slab), "CT")))
    assert 0.5 < np.isnan(voxels).mean() < 0.95
    assert np.nanmax(voxels) < -900
    assert "NaN" in module.text("useNotice")


def test_an_empty_volume_gives_an_empty_copy(carry):
    copy = carry(scans.addUnsaved(scans.ball(OWN_GRID, 0, 0), "nothing"))
    assert not slicer.util.arrayFromVolume(copy).any()


def test_a_whole_head_gets_no_notice(module, carry):
    carry(scans.addUnsaved(scans.blob(OWN_GRID, width=20), "T2"))
    assert module.text("useNotice") == "Made T2 on fixed."


@pytest.mark.parametrize("kind", ["vtkMRMLLabelMapVolumeNode", "segmentation"])
@pytest.mark.parametrize(("way", "isWrong"), [("toFixed", True), ("toMoving", False)])
def test_an_atlas_that_fits_the_other_brain_is_named_as_a_wrong_direction(
    module, pair, script, register, stage, kind, way, isWrong
):
    script()
    np.save(stage / "result/moving_mask.npy", sitk.GetArrayFromImage(scans.ball(MOVING_GRID, (15, 0, 0), 25)))
    register()
    atlas = scans.ball(OWN_GRID, 0, 23)
    if kind == "segmentation":
        scans.addSegmentation("atlas", brain=atlas)
    else:
        scans.addUnsaved(atlas, "atlas", kind)
    module.pick("carried", "atlas")
    module.run(way)
    assert ("wrong direction" in module.text("useNotice")) == isWrong


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("source", ["Binary labelmap", "Closed surface"])
def test_segments_keep_their_names_colours_and_overlaps(module, carry, reopen, way, source):
    centres = {"core": (5, 3, 8), "rim": (8, 3, 6), "skull": (-28, 0, -8)}
    node = scans.addSegmentation("drawn", **{name: scans.ball(OWN_GRID, at, 6) for name, at in centres.items()})
    node.GetSegmentation().GetNthSegment(1).SetColor(0.25, 0.5, 0.75)
    node.GetSegmentation().CreateRepresentation(source)
    node.GetSegmentation().SetSourceRepresentationName(source)
    node.GetSegmentation().InvalidateNonSourceRepresentations()
    name = carry(node, way).GetName()
    assert "% of it lies outside the registered brain" in module.text("useNotice")
    assert node.GetSegmentation().GetSourceRepresentationName() == source
    reopen()
    copy = slicer.util.getNode(name)
    for title, centre in centres.items():
        back = WAYS[way][1](scans.segmentPoints(copy, title))
        assert np.linalg.norm(back.mean(axis=0) - centre) < 0.8
        assert 5 < np.linalg.norm(back - centre, axis=1).max() < 7.2
    assert copy.GetSegmentation().GetNthSegment(1).GetColor() == (0.25, 0.5, 0.75)


def test_a_carried_segmentation_lists_its_segments_in_the_data_module(desktop, carry):
    node = scans.addSegmentation("drawn", core=scans.ball(OWN_GRID, 0, 6), rim=scans.ball(OWN_GRID, (12, 0, 0), 5))
    assert desktop.segmentRows[carry(node)] == ["core", "rim"]


def test_labels_that_do_not_survive_are_counted(module, carry):
    wide = scans.obliqueGrid((90, 20, 20), (2.0, 2.0, 2.0), (0, 0, 0))
    carry(scans.addSegmentation("drawn", near=scans.ball(wide, 0, 8), far=scans.ball(wide, (80, 0, 0), 8)))
    assert "50 % of it falls beyond the other scan" in module.text("useNotice")
    assert "1 of 2 labels are missing" in module.text("useNotice")


@pytest.mark.parametrize("way", WAYS)
def test_points_keep_their_labels_and_those_outside_are_counted(desktop, module, carry, way):
    points = np.array([[3.0, -8, 12], [-10, 5, 2], [32, 0, 0], [200, -150, 0]])
    curve = desktop.scene.AddNewNodeByClass("vtkMRMLMarkupsCurveNode", "path")
    for point, label in zip(points * FLIP, "abcd", strict=True):
        curve.AddControlPoint(*point, label)
    copy = carry(curve, way)
    landed, expected = slicer.util.arrayFromMarkupsControlPoints(copy, world=True) * FLIP, WAYS[way][0](points)
    np.testing.assert_allclose(landed[:3], expected[:3], atol=0.08)
    assert np.linalg.norm(landed[3] - expected[3]) < 11  # far from the scan, it still follows the affine
    assert [copy.GetNthControlPointLabel(n) for n in range(4)] == list("abcd")
    np.testing.assert_array_equal(slicer.util.arrayFromMarkupsControlPoints(curve), points * FLIP)
    assert "2 of 4 points lie outside" in module.text("useNotice")


def test_what_would_land_in_the_wrong_place_is_refused(module, result, pair, carry):
    assert carry(pair[0]) is None
    assert "other direction" in module.text("useNotice")
    atlas = scans.addUnsaved(scans.ball(FIXED_GRID, 0, 9), "atlas", "vtkMRMLLabelMapVolumeNode")
    points = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLMarkupsFiducialNode", "points")
    points.AddControlPoint(1, 2, 3)
    for node in (atlas, result.node("warped"), carry(points)):
        assert carry(node) is None
        assert carry(node, "toMoving") is not None
    other = scans.addUnsaved(scans.blob(MOVING_GRID), "T2")
    other.SetAndObserveTransformNodeID(result.node("forward").GetID())
    assert carry(other) is None
    assert "moved twice" in module.text("useNotice")
    other.SetAndObserveTransformNodeID(None)

    scans.putUnder(pair[1], (0.1, 0, 0), (0, 0, 0))
    assert carry(other) is None
    assert "has been moved" in module.text("useNotice")
    pair[1].SetAndObserveTransformNodeID(result.node("forward").GetID())

    result.node("inverse").Inverse()
    assert carry(other) is None
    assert "inverted" in module.text("useNotice")
    result.node("inverse").Inverse()
    assert carry(other) is not None


def test_cancelling_adds_nothing(desktop, module, result):
    module.pick("carried", scans.addUnsaved(sitk.Cast(scans.blob(OWN_GRID), sitk.sitkFloat32), "T2").GetName())
    before = desktop.scene.GetNumberOfNodes()
    module.click("toFixed")
    module.click("cancel")
    assert desktop.scene.GetNumberOfNodes() == before
    assert module.text("useNotice") == "Cancelled."
