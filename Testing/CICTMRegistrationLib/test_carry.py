"""Carrying things across with a mapping that is known in closed form."""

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
    assert (copy.GetParentTransformNode(), volume.GetImageData().GetMTime()) == (None, before)


@pytest.mark.parametrize("kind", ["vtkMRMLLabelMapVolumeNode", "vtkMRMLScalarVolumeNode"])
def test_labels_keep_their_values_even_if_loaded_as_a_scan(module, carry, kind):
    values = np.array([0, 2, 41, 1035, 614454277], np.int32)
    shells = np.clip(5 - np.linalg.norm(scans.pointsOf(OWN_GRID), axis=-1) // 3, 0, 4).astype(int)
    copy = carry(scans.addUnsaved(scans.onGrid(values[shells], OWN_GRID), "atlas", kind))
    np.testing.assert_array_equal(np.unique(slicer.util.arrayFromVolume(copy)), values)
    assert copy.GetClassName() == kind
    assert "outside" not in module.text("useNotice")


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
    assert (desktop.scene.GetNumberOfNodes(), module.text("useNotice")) == (before, "Cancelled.")
