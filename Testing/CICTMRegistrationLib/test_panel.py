"""What the panel offers and says."""

import ast
from pathlib import Path

import nibabel
import numpy as np
import pytest
import slicer
import vtk
from PyQt5 import QtCore, QtWidgets

from cictm import resources
from SlicerHost import scans


def whyDisabled(module):
    assert not module["register"].isEnabled()
    assert module["register"].toolTip() == module.text("obstacle")
    return module.text("obstacle")


def test_an_empty_panel_says_what_to_do_and_what_it_is_for(module):
    assert module.declaration.categories == ["Registration"]
    assert "load the demo scans" in whyDisabled(module)
    assert "research use" in module.text("notice")
    assert "adult brain MRI" in module.text("notice")
    assert module["advanced"].collapsed
    assert not any(module[name].isVisible() for name in ("result", "use", "cancel", "progress"))


def test_register_says_which_choice_is_wrong(module, pair):
    assert module["register"].isEnabled()
    assert module.text("obstacle") == ""
    module.pick("moving", pair[0].GetName())
    assert whyDisabled(module) == "Choose two different scans."
    module.pick("moving", "None")
    assert whyDisabled(module) == "Choose a moving scan."
    module.pick("moving", pair[1].GetName())
    slicer.mrmlScene.RemoveNode(pair[0])
    assert whyDisabled(module) == "Choose a fixed scan."


def test_a_volume_without_usable_voxels_is_refused(module, pair):
    pair[0].SetAndObserveImageData(None)
    assert whyDisabled(module) == "The fixed scan holds no image."
    colours = vtk.vtkImageData()
    colours.SetDimensions(8, 8, 8)
    colours.AllocateScalars(vtk.VTK_UNSIGNED_CHAR, 3)
    pair[0].SetAndObserveImageData(colours)
    assert "several values per voxel" in whyDisabled(module)


def test_a_warp_anywhere_above_a_scan_is_refused_until_it_is_removed(module, pair, result):
    parent, _ = scans.putUnder(pair[1], (0.1, 0, 0), (1, 2, 3))
    parent.SetAndObserveTransformNodeID(result.node("forward").GetID())
    assert "moving scan is under a warping transform" in whyDisabled(module)
    parent.SetAndObserveTransformNodeID(None)
    assert module["register"].isEnabled()
    slicer.util.updateTransformMatrixFromArray(parent, np.diag([1.0, 1.0, 0.0, 1.0]))
    assert "flattened" in whyDisabled(module)


def test_label_maps_are_not_offered(module, pair):
    slicer.mrmlScene.AddNewNodeByClass("vtkMRMLLabelMapVolumeNode", "labels")
    assert module["moving"].findChild(QtWidgets.QComboBox).findText("labels") == -1


def test_one_click_loads_and_chooses_the_demo_scans_and_a_second_adds_nothing(desktop, module):
    module.click("demo")
    module.click("demo")
    assert module["register"].isEnabled()
    assert len(slicer.util.getNodesByClass("vtkMRMLScalarVolumeNode")) == 2
    assert desktop.views[0].layers[0] is module["moving"].currentNode()
    for role, path in (("fixed", resources.TEMPLATE), ("moving", resources.DEMO_SCAN)):
        volume, image = module[role].currentNode(), nibabel.load(path)
        np.testing.assert_allclose(scans.matrixOf(volume), image.affine, atol=1e-4)
        np.testing.assert_allclose(slicer.util.arrayFromVolume(volume).T, image.get_fdata(), rtol=1e-5)
        assert volume.GetStorageNode() is None  # so Save cannot overwrite the bundled file
        assert volume.GetModifiedSinceRead()  # and does save the voxels


def test_the_template_is_one_click_away(module, pair):
    module.click("template")
    assert module["fixed"].currentNode().GetName() == "MNI152NLin2009aSym"
    assert module["moving"].currentNode() is pair[1]


@pytest.mark.parametrize(
    ("verdict", "words"), [("check", "Look at this result carefully"), ("fail", "Do not use this result")]
)
def test_the_verdict_comes_in_plain_words_with_reasons_and_device(module, pair, script, register, verdict, words):
    script(verdict=verdict, reasons=["One thing.", "Another."])
    register()
    assert words in module.text("verdict")
    assert module.text("reasons") == "• One thing.\n• Another."
    assert "does not show that the scans are aligned" in module.text("foldCount")


def test_a_name_that_looks_like_html_is_shown_as_it_is(module, result):
    assert module.text("pair") == "Matched <b>Roe</b> {0} é to Doe^Jane 1970, on the CPU."
    written = [label for label in module.window.findChildren(QtWidgets.QLabel) if label.objectName()]
    assert {label.textFormat() for label in written} == {QtCore.Qt.PlainText}


def test_a_result_says_how_it_was_made(module, pair, script, register):
    script(settings={"method": "rigid"}, moving={"mask": "given", "excluded_ml": 12.5}, fixed={"mask": "network"})
    register()
    assert module.text("pair").endswith(
        "Method: rigid. With your moving brain mask. 12.5 mL left out of the moving brain."
    )


def test_every_control_has_a_tool_tip(module, result):
    kinds = (
        QtWidgets.QPushButton,
        QtWidgets.QComboBox,
        QtWidgets.QSlider,
        QtWidgets.QAbstractSpinBox,
        QtWidgets.QTableWidget,
    )
    for control in module.window.findChildren(kinds):
        assert control.toolTip() or control.parent().toolTip(), control.objectName()


def test_every_translated_string_is_a_literal_that_the_tools_can_extract(module):
    sources = [
        ast.parse(path.read_text(encoding="utf-8")) for path in Path(module.source.__file__).parent.rglob("*.py")
    ]
    calls = [node for tree in sources for node in ast.walk(tree) if isinstance(node, ast.Call)]
    texts = [call.args[0] for call in calls if getattr(call.func, "id", "") == "_"]
    assert len(texts) > 100
    assert all(isinstance(text, ast.Constant) for text in texts)


def chooseAdvanced(module):
    for name, grid in (("fixedExclude", scans.FIXED_GRID), ("movingMask", scans.MOVING_GRID)):
        scans.addSegmentation(f"my {name}", part=scans.ball(grid, 0, 20))
        module.pick(name, f"my {name}")
    slicer.mrmlScene.AddNewNodeByClass("vtkMRMLLinearTransformNode", "by hand")
    module.pick("initial", "by hand")
    module.pick("device", "CPU")
    module["smoothness"].setValue(2.5)
    module["weights"].currentPath = "mine é.safetensors"
    module.pick("method", "Reshape roughly")


def test_advanced_choices_reach_the_worker_and_survive_saving(module, pair, script, register, given, reopen):
    chooseAdvanced(module)
    assert module["advanced"].text() == "Advanced (7 changed)"
    reopen()
    assert module["advanced"].text() == "Advanced (7 changed)"
    assert module["moving"].currentNode().GetName() == "<b>Roe</b> {0} é"
    script()
    register()
    options = {"method": "network", "smoothness": 2.5, "device": "cpu", "weights": "mine é.safetensors"}
    assert given()["options"] == options | {"initial": np.eye(4).tolist(), "pair": "auto", "lesions": "auto"}
    assert given()["images"].keys() == {"fixed", "moving", "fixed_exclude", "moving_mask"}
    module.click("reset")
    assert module["advanced"].text() == "Advanced"


@pytest.mark.parametrize(("typed", "title"), [("", "Advanced"), ("none", "Advanced (1 changed)")])
def test_weights_that_are_cleared_or_none_stay_so(module, reopen, typed, title):
    module.type("weights", "mine.safetensors")
    module.type("weights", typed)
    assert module["advanced"].text() == title
    reopen()
    assert module["weights"].currentPath == typed


def test_restored_defaults_stay_restored(module, pair, reopen):
    chooseAdvanced(module)
    module.click("reset")
    reopen()
    assert module["advanced"].text() == "Advanced"


def test_a_new_scene_starts_from_the_defaults(desktop, module, pair):
    chooseAdvanced(module)
    desktop.closeScene()
    assert module["advanced"].text() == "Advanced"


def test_what_was_chosen_for_one_scan_is_not_used_on_the_next(module, pair):
    chooseAdvanced(module)
    scans.addUnsaved(scans.blob(scans.MOVING_GRID), "next patient")
    module.pick("moving", "next patient")
    assert [module[name].currentNode() for name in ("movingMask", "initial")] == [None, None]
    assert module["fixedExclude"].currentNode() is not None


def test_deleting_a_chosen_node_chooses_no_other(desktop, module, pair):
    chooseAdvanced(module)
    desktop.scene.RemoveNode(module["fixedExclude"].currentNode())
    assert module["fixedExclude"].currentNode() is None


def test_a_starting_transform_that_warps_is_refused(module, result):
    module.pick("initial", "CICTM moving to fixed")
    assert "must be rigid or affine" in whyDisabled(module)


def test_check_says_what_it_lacks(module, pair):
    assert not module["check"].isEnabled()
    assert module.text("checkObstacle") == "Choose a transform."
    parent, _ = scans.putUnder(pair[0], (0, 0, 0), (1, 2, 3))
    module.pick("checked", parent.GetName())
    assert "choose the other one as fixed" in module.text("checkObstacle")
    pair[0].SetAndObserveTransformNodeID(None)
    assert module["check"].isEnabled()
