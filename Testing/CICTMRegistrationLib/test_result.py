"""The nodes that a run leaves in the scene, and what becomes of them."""

from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk
import slicer

from SlicerHost import scans
from SlicerHost.desktop import waitUntil

POINTS = np.random.default_rng(0).uniform(-22, 22, (200, 3))
ROLES = ("warped", "displacement", "log_jacobian", "mismatch", "forward", "inverse", "fixed_mask", "moving_mask")


@pytest.fixture
def hierarchy(desktop):
    return slicer.vtkMRMLSubjectHierarchyNode.GetSubjectHierarchyNode(desktop.scene)


def worstDisagreement(result):
    """In mm, between the two transform nodes and SimpleITK on the same fields."""
    errors, affine = [], sitk.AffineTransform(scans.LINEAR.ravel(), scans.SHIFT)
    for name, linear in (("forward", affine), ("inverse", affine.GetInverse())):
        field = sitk.DisplacementFieldTransform(sitk.Cast(scans.madeUpImages()[name], sitk.sitkVectorFloat64))
        both = sitk.CompositeTransform([linear, field])
        errors.append(scans.follow(result.node(name), POINTS) - [both.TransformPoint(point) for point in POINTS])
    return np.abs(errors).max()


def test_nodes_agree_with_simpleitk_on_oblique_anisotropic_grids_also_after_reopening(result, latest, reopen):
    for found in (latest, reopen):
        result = found()
        assert result.report == scans.REPORT
        assert worstDisagreement(result) < 1e-4
        for role in ("warped", "displacement", "log_jacobian"):
            np.testing.assert_allclose(scans.matrixOf(result.node(role)), scans.toRas(scans.FIXED_GRID), atol=1e-4)
            expected = sitk.GetArrayFromImage(scans.madeUpImages()[role])
            np.testing.assert_array_equal(slicer.util.arrayFromVolume(result.node(role)), expected)
        table = result.anchor
        rows = {table.GetCellText(row, 0): table.GetCellText(row, 1) for row in range(table.GetNumberOfRows())}
        assert rows["Correlation"] == "0.988"
        assert rows["Folded voxels"] == "0"
        assert "research use" in rows["Use"]


@pytest.mark.parametrize("role", [0, 1, None], ids=["fixed", "moving", "neither"])
def test_results_share_a_folder_under_the_scans_study_and_point_at_no_file(hierarchy, pair, script, register, role):
    home = hierarchy.GetSceneItemID()
    if role is not None:
        home = hierarchy.CreateStudyItem(hierarchy.CreateSubjectItem(home, "patient"), "study")
        hierarchy.CreateItem(home, pair[role])
    script()
    result = register()
    nodes = [result.anchor, *map(result.node, ROLES)]
    (folder,) = {hierarchy.GetItemParent(hierarchy.GetItemByDataNode(node)) for node in nodes}
    assert hierarchy.GetItemName(folder).startswith("CICTM: ")
    assert hierarchy.GetItemParent(folder) == home
    assert {node.GetStorageNode() for node in nodes} == {None}


def test_an_earlier_result_can_be_chosen_again_and_stays_chosen(desktop, module, result, script, register, reopen):
    script(verdict="fail")
    second = register()
    assert desktop.views[0].layers == (second.node("warped"), second.node("displacement"))
    module.pick("results", result.title)
    assert desktop.views[0].layers == (result.node("warped"), result.node("displacement"))
    reopen()
    assert "checks passed" in module.text("verdict")


def test_a_refused_run_does_not_mark_the_next_scenes_result_as_earlier(module, result, script, register, reopen):
    script("refuse")
    register()
    assert module["result"].title() == "Earlier result"
    reopen()
    assert module["result"].title() == "Result"


def test_deleting_result_nodes_leaves_a_working_panel(desktop, module, result, pair):
    desktop.scene.RemoveNode(result.node("log_jacobian"))
    assert not module["log_jacobian"].isEnabled()
    desktop.scene.RemoveNode(pair[1])
    for view in ("side_by_side", "outlines"):
        module.click(view)
        assert "deleted" in module.text("meaning")
        assert module["displacement"].isChecked()
    clone = desktop.scene.AddNewNodeByClass("vtkMRMLTableNode")
    clone.SetAttribute("CICTM.Report", result.anchor.GetAttribute("CICTM.Report"))
    desktop.scene.RemoveNode(result.anchor)
    assert not module["result"].isVisible()


def test_a_scene_in_format_1_opens_whole(desktop, module, latest, tmp_path):
    desktop.openScene(Path(__file__).with_name("scene-format-1.mrb"), tmp_path)
    result = latest()
    assert "checks passed" in module.text("verdict")
    assert module.text("pair") == "Matched second to first, on the CPU."
    assert all(map(result.node, ("warped", "displacement", "log_jacobian", "forward", "inverse")))
    for view in ("fade", "checkerboard", "displacement", "folds", "log_jacobian"):
        module.click(view)
        assert module[view].isChecked()
    red, _, blue = desktop.views[0].colourAt((-14, 0, 0))
    assert red > blue + 50
    desktop.folder = tmp_path / "exported"
    module.click("export")
    assert "Register again" in module.text("useNotice")


def test_export_hands_over_the_fields_and_asks_before_it_replaces(desktop, module, result, given, tmp_path):
    desktop.folder, desktop.agrees = tmp_path, False
    (tmp_path / "report.json").write_text('{"format": 1, "verdict": "pass", "affine_log_volume": 0}')
    module.run("export")
    assert len(desktop.questions) == 1
    assert given()["kind"] == "register"
    desktop.agrees = True
    module.run("export")
    voxels, toRas = given()["images"]["inverse"]
    np.testing.assert_array_equal(voxels * scans.FLIP, sitk.GetArrayFromImage(scans.madeUpImages()["inverse"]))
    np.testing.assert_allclose(toRas, scans.toRas(scans.MOVING_GRID), atol=1e-9)


def test_export_never_replaces_a_file_that_is_loaded(desktop, module, result, pair, tmp_path):
    desktop.folder = tmp_path
    (tmp_path / "report.json").write_text('{"format": 1, "verdict": "pass", "affine_log_volume": 0}')
    pair[1].AddDefaultStorageNode(str(tmp_path / "warped.nii.gz"))
    pair[1].GetStorageNode().WriteData(pair[1])
    module.click("export")
    assert "would overwrite the input" in module.text("useNotice")


def test_a_cancelled_export_leaves_nothing(desktop, module, result, script, tmp_path_factory):
    desktop.folder = tmp_path_factory.mktemp("export")
    script("hang")
    module.click("export")
    waitUntil(lambda: module.text("status") == "Thinking…")
    module.click("cancel")
    assert not list(desktop.folder.iterdir())


EDITS = {
    "inverted": lambda result: result.node("forward").Inverse(),
    "painted": lambda result: slicer.util.arrayFromVolume(result.node("warped")).__setitem__((3, 4, 5), 9),
    "shifted": lambda result: result.node("moving_mask").SetOrigin(1, 2, 3),
}


@pytest.mark.parametrize("edit", EDITS)
def test_an_edited_result_is_not_exported_under_its_verdict(desktop, module, result, tmp_path, edit):
    EDITS[edit](result)
    desktop.folder = tmp_path / "exported"
    module.click("export")
    assert "inverted or edited" in module.text("useNotice")


def test_a_left_handed_result_is_still_itself_after_slicer_has_reversed_its_slices(
    desktop, module, script, register, reopen, monkeypatch, given, tmp_path
):
    for name in ("FIXED_GRID", "MOVING_GRID"):
        monkeypatch.setattr(scans, name, getattr(scans, name)[::-1])
        module.pick(name[:-5].lower(), scans.addUnsaved(scans.blob(getattr(scans, name)), name).GetName())
    script()
    register()
    assert worstDisagreement(reopen()) < 1e-4
    module.click("side_by_side")
    assert module["side_by_side"].isChecked()
    desktop.folder = tmp_path / "exported"
    module.run("export")
    assert given()["kind"] == "export", module.text("useNotice")
