"""What each button draws."""

import numpy as np
import pytest
import SimpleITK as sitk
import slicer
from PyQt5 import QtTest

from SlicerHost import scans
from SlicerHost.desktop import waitUntil

LEFT, MIDDLE, RIGHT, OUTSIDE = (-19, 0, 0), (0, 0, 0), (19, 0, 0), (0, 32, 0)  # RAS mm; the maps rise to the left


def legendOf(volume):
    return slicer.vtkSlicerColorLogic.GetColorLegendDisplayNode(volume)


def opacity(view):
    return view.logic.GetSliceCompositeNode().GetForegroundOpacity()


def titles(desktop):
    return [view.node.GetLayoutLabel() for view in desktop.views]


def coloured(view):
    """The number of pixels that are not grey."""
    return np.count_nonzero(np.ptp(view.picture(), axis=-1) > 20)


def test_the_log_jacobian_is_red_where_moving_is_larger_on_a_symmetric_scale(desktop, module, result, reopen):
    module.click("log_jacobian")
    module["opacity"].setValue(100)
    for found in (lambda: result, reopen):
        volume = found().node("log_jacobian")
        larger, same, smaller = map(desktop.views[0].colourAt, (LEFT, MIDDLE, RIGHT))
        assert larger[0] > larger[2] + 100
        assert same.min() > 240
        assert smaller[2] > smaller[0] + 100
        assert volume.GetDisplayNode().GetLevel() == 0
        assert module["log_jacobian"].isChecked()
        assert module["opacity"].value() == 100
        for words in (legendOf(volume).GetTitleText(), module.text("meaning")):
            assert all(part in words for part in ("Red", "larger", "add +0.12"))


def test_displacement_is_shown_first_on_a_scale_from_zero_in_mm(desktop, result):
    view, volume = desktop.views[0], result.node("displacement")
    assert view.layers == (result.node("warped"), volume)
    assert view.colourAt(LEFT).sum() > view.colourAt(RIGHT).sum() + 100
    assert volume.GetDisplayNode().GetWindowLevelMin() == 0
    assert volume.GetDisplayNode().GetWindowLevelMax() == 4
    assert "mm" in legendOf(volume).GetTitleText()


def test_maps_are_blank_outside_the_registered_region_and_mismatch_also_where_it_is_slight(desktop, module, result):
    view, worst = desktop.views[0], scans.REPORT["places"][0]["point_lps"] * scans.FLIP
    module.click("folds")
    bare = {point: tuple(view.colourAt(point)) for point in (OUTSIDE, RIGHT, tuple(worst))}
    assert min(bare[OUTSIDE]) > 20
    for name, drawn in (("displacement", [0, 1, 1]), ("log_jacobian", [0, 1, 1]), ("mismatch", [0, 0, 1])):
        module.click(name)
        assert [tuple(view.colourAt(point)) != colour for point, colour in bare.items()] == drawn


def test_each_view_takes_away_what_the_one_before_drew(desktop, module, result):
    def legendColours():
        red, green, blue = np.moveaxis(desktop.views[0].picture()[:, -30:].astype(int), -1, 0)
        colours = {"yellow": green - blue > 100, "blue": blue - red > 150}
        return {name for name, where in colours.items() if where.any()}

    assert legendColours() == {"yellow"}
    module.click("log_jacobian")
    assert legendColours() == {"blue"}
    for name in ("grid", "outlines", "mismatch"):
        module.click(name)
        assert coloured(desktop.views[0]) > 500
        module.click("fade")
        assert [coloured(view) for view in desktop.views] == [0, 0, 0]


def test_fade_goes_from_the_fixed_to_the_warped_scan_at_like_brightness(desktop, module, result, pair):
    module.click("fade")
    assert desktop.views[0].layers == (pair[0], result.node("warped"))
    greys = []
    for value in (0, 100):
        module["opacity"].setValue(value)
        greys.append([desktop.views[0].colourAt(point)[0] for point in (LEFT, RIGHT)])
    (fixedLeft, fixedRight), (warpedLeft, warpedRight) = greys
    assert abs(fixedLeft - fixedRight) <= 2
    # The warped scan is shifted to the left, and its values are three times as high.
    assert warpedRight < fixedLeft < warpedLeft < 255


def test_flicker_alternates_until_the_user_leaves_or_the_scene_closes(desktop, module, result):
    view = desktop.views[0]
    module.click("flicker")
    for expected in (1, 0, 1):
        waitUntil(lambda expected=expected: opacity(view) == expected)
    module.leave()
    QtTest.QTest.qWait(700)
    assert opacity(view) == 0.6
    assert module["fade"].isChecked()
    module.click("flicker")
    desktop.closeScene()
    before = opacity(view)
    QtTest.QTest.qWait(700)
    assert opacity(view) == before


def test_the_checkerboard_takes_its_squares_from_the_two_scans_in_turn(desktop, module, result, pair):
    module.click("checkerboard")
    board, *sources = map(slicer.util.arrayFromVolume, (desktop.views[0].layers[0], pair[0], result.node("warped")))
    for columns, source in ((slice(16, 25), 0), (slice(28, 37), 1), (slice(4, 13), 1)):
        box = (slice(12, 17), slice(15, 22), columns)
        agreement = [np.corrcoef(board[box].ravel(), each[box].ravel())[0, 1] for each in sources]
        assert agreement[source] > 0.99999 > agreement[1 - source]


def test_side_by_side_has_five_linked_views_and_gives_the_layout_back(desktop, module, result, pair):
    layout = desktop.screen.layout
    layout.SetViewArrangement(layout.SlicerLayoutOneUpRedSliceView)
    module.click("side_by_side")
    warped, views = result.node("warped"), desktop.views
    maps = [(warped, result.node(role)) for role in ("log_jacobian", "displacement")]
    assert [view.layers for view in views] == [(result.node("aligned"), None), (pair[0], None), (warped, None), *maps]
    expected = 1000 * np.exp(
        -np.sum(((scans.pointsOf(scans.FIXED_GRID) @ scans.LINEAR.T + scans.SHIFT) / 30) ** 2, axis=-1)
    )
    middle = (slice(8, 20), slice(10, 26), slice(10, 30))
    np.testing.assert_allclose(slicer.util.arrayFromVolume(result.node("aligned"))[middle], expected[middle], atol=8)

    red, scrolled = desktop.screen["Red"].centre, views[1].logic
    scrolled.StartSliceOffsetInteraction()
    scrolled.SetSliceOffset(11)
    scrolled.EndSliceOffsetInteraction()
    np.testing.assert_allclose([view.centre for view in views], [views[1].centre] * 5, atol=1e-6)
    assert abs(views[4].centre[2] - 11) < 1e-6
    np.testing.assert_array_equal(desktop.screen["Red"].centre, red)
    module.click("outlines")
    module.click("fade")
    assert layout.GetViewArrangement() == layout.SlicerLayoutOneUpRedSliceView


@pytest.mark.parametrize("name", ["side_by_side", "outlines"])
def test_the_first_click_on_a_layout_shows_the_whole_scans_as_the_second_does(desktop, module, result, name):
    module.click(name)
    first = [view.node.GetFieldOfView()[:2] for view in desktop.views]
    assert np.min(first) > 80  # the scans are at least that many mm across
    module.click(name)
    np.testing.assert_allclose([view.node.GetFieldOfView()[:2] for view in desktop.views], first)


def test_side_by_side_has_a_legend_for_each_map_also_in_a_reopened_scene(desktop, module, result, reopen):
    def withLegends():
        return [np.ptp(view.picture()[:250], axis=-1).max() > 100 for view in desktop.views]  # above the brain

    module.click("side_by_side")
    assert withLegends() == [False, False, False, True, True]
    reopen()
    assert withLegends() == [False, False, False, True, True]


def test_side_by_side_does_not_link_the_users_views(desktop, module, result):
    module.click("side_by_side")
    module.click("fade")
    for view in desktop.views:
        assert not view.logic.GetSliceCompositeNode().GetLinkedControl()
        assert not view.logic.GetSliceCompositeNode().GetHotLinkedControl()


@pytest.mark.parametrize(("name", "closes"), [("side_by_side", True), ("outlines", True), ("side_by_side", False)])
def test_the_next_patient_is_shown_in_the_users_own_layout(desktop, module, result, tmp_path, name, closes):
    sitk.WriteImage(scans.blob(scans.MOVING_GRID), tmp_path / "next.nrrd")
    desktop.screen.layout.SetViewArrangement(desktop.screen.layout.SlicerLayoutOneUpRedSliceView)
    module.click(name)
    if closes:
        desktop.closeScene()
        assert titles(desktop) == ["R"]
    volume = desktop.load(tmp_path / "next.nrrd")
    assert titles(desktop) == ["R"]
    assert desktop.views[0].layers[0] is volume


def test_a_slicer_that_was_quit_in_side_by_side_starts_with_four_views(desktop, module):
    from CICTMRegistrationLib.Scene import Layouts

    desktop.screen.layout.SetViewArrangement(Layouts.SIDE_BY_SIDE)
    module.source.CICTMRegistration(type(module.declaration)())
    slicer.app._slots["startupCompleted()"].pop()()
    assert titles(desktop) == ["R", "G", "Y"]


@pytest.mark.parametrize(
    ("before", "maximised", "name", "expected"),
    [
        ("fade", "Red", "outlines", ["Moving"] * 3 + ["Fixed"] * 3),
        ("outlines", "CICTM_fixedAxial", "outlines", ["Moving"] * 3 + ["Fixed"] * 3),
        ("side_by_side", "CICTM_moving", "fade", ["R", "G", "Y"]),
        ("fade", "1", "grid", ["R", "G", "Y"]),
        ("fade", "Green", "grid", ["G"]),
    ],
)
def test_a_maximised_view_gives_way_unless_it_can_show_what_was_asked(
    desktop, module, result, before, maximised, name, expected
):
    module.click(before)
    (node,) = (
        each for each in slicer.util.getNodesByClass("vtkMRMLAbstractViewNode") if each.GetLayoutName() == maximised
    )
    desktop.screen.layout.AddMaximizedViewNode(node)
    module.click(name)
    assert titles(desktop) == expected


def test_a_layout_without_slices_gives_way_to_one_that_shows_the_result(desktop, module, result):
    desktop.screen.layout.SetViewArrangement(desktop.screen.layout.SlicerLayoutOneUp3DView)
    module.click("fade")
    assert len(desktop.views) == 3


def test_each_outline_lies_on_its_own_scan_and_opens_in_the_editor(desktop, module, result, pair):
    module.click("outlines")
    assert [view.layers[0] for view in desktop.views] == [pair[1]] * 3 + [pair[0]] * 3
    outline = result.node("moving_outline")
    assert set(outline.GetDisplayNode().GetViewNodeIDs()) == {view.node.GetID() for view in desktop.views[:3]}
    radii = np.linalg.norm(scans.toFixed(scans.segmentPoints(outline, "Brain")), axis=1)
    assert 24.9 < radii.max() < 25
    assert len(radii) == slicer.util.arrayFromVolume(result.node("moving_mask")).sum()
    assert module["movingMask"].currentNode() is None

    module.click("correctMoving")
    editor = desktop.scene.GetSingletonNode("SegmentEditor", "vtkMRMLSegmentEditorNode")
    assert desktop.openedModule == "SegmentEditor"
    assert editor.GetSegmentationNode() == outline
    assert editor.GetSourceVolumeNode() is desktop.views[0].layers[0] is pair[1]
    assert module["movingMask"].currentNode() is outline
    assert coloured(desktop.views[0]) > 500


def test_an_outline_that_is_edited_without_the_button_is_used_too(module, result, reopen):
    module.click("outlines")
    outline = reopen().node("fixed_outline")
    assert module["fixedMask"].currentNode() is None
    scans.eraseLowest(outline, 2)
    assert module["fixedMask"].currentNode() is outline


def test_a_click_on_a_place_centres_every_view_there_in_the_map_that_shows_it(desktop, module, result):
    assert module.rows("places") == [
        ["Mismatch", "18 % of the intensity range"],
        ["Moving is larger", "3 times the volume"],
    ]
    crosshair = desktop.scene.GetFirstNodeByClass("vtkMRMLCrosshairNode")
    for row, (role, ras) in enumerate((("mismatch", (-5, 12, 8)), ("log_jacobian", (-18, -3, -4)))):
        module.clickRow("places", row)
        np.testing.assert_allclose([view.centre for view in desktop.views], [ras] * 3, atol=1e-3)
        assert desktop.views[0].layers[1] is result.node(role)
        assert crosshair.GetCrosshairRAS() == ras
        assert crosshair.GetCrosshairMode() == crosshair.ShowSmallBasic
    module.click("fade")
    assert crosshair.GetCrosshairMode() == crosshair.NoCrosshair


def test_a_scan_that_has_been_moved_since_is_not_compared(module, result, pair):
    scans.putUnder(pair[0], (0, 0, 0), (3, 0, 0))
    module.click("fade")
    assert "has been moved" in module.text("meaning")


@pytest.mark.parametrize(
    ("role", "transform", "view"),
    [("moving", "forward", "outlines"), ("fixed", "inverse", "fade"), ("warped", "inverse", "mismatch")],
)
def test_a_volume_under_the_results_own_transform_is_not_shown_as_misaligned(module, result, role, transform, view):
    result.node(role).SetAndObserveTransformNodeID(result.node(transform).GetID())
    module.click(view)
    assert "Take it out" in module.text("meaning")
    assert not module[view].isChecked()
