"""The panel's choice "Same patient, two dates"."""

import json
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk
import slicer

import synthetic
from cictm import resources
from SlicerHost import scans

REPORT = {
    "kind": "change",
    "format": 1,
    "verdict": "check",
    "reasons": ["The slices are thick."],
    "notes": [],
    "brain_volume_change_pct": -1.234,
    "rescan_error_pct": 0.25,
    "rescan_basis": "It rests on one pair.",
    "regions": [{"label": 1, "name": "Ventricles", "change_pct": 8.0, "rescan_error_pct": 2.6}],
    "after": {"mask": "given"},
}


@pytest.fixture
def measure(module, pair, script, stage):
    """Call it to measure a made-up change, whose map rises towards the patient's left."""

    def click(*names, **report):
        script()
        made = scans.madeUpImages()
        images = {"before": made["warped"], "after": made["warped"] * 2}
        images |= {"change": made["log_jacobian"] * 25, "regions": made["fixed_mask"]}
        for name, image in images.items():
            np.save(stage / "result" / f"{name}.npy", sitk.GetArrayFromImage(image))
        matrices = dict.fromkeys(names or images, scans.toRas(scans.FIXED_GRID).tolist())
        (stage / "result/answer.json").write_text(json.dumps({"images": matrices, "report": REPORT | report}))
        module.run("register")

    module.click("twoDates")
    return click


def shown(desktop):
    return [node and node.GetName() for node in desktop.views[0].layers]


def test_the_figures_and_the_map_are_shown_and_survive_saving(desktop, module, measure, given, reopen):
    assert module["register"].text() == "Measure change"
    measure()
    assert given()["kind"] == "change"
    for step in (lambda: None, reopen):
        step()
        module.click("changeMap")
        assert module["change"].title() == "Change"
        assert "Look at this result carefully" in module.text("changeVerdict")
        assert module.text("changeReasons") == "• The slices are thick."
        assert module.text("changePair") == "From Doe^Jane 1970 to <b>Roe</b> {0} é. With your moving brain mask."
        assert module.rows("changeFigures") == [
            ["Whole brain", "-1.23 %", "±0.25 %"],
            ["Ventricles", "+8.00 %", "±2.60 %"],
        ]
        assert module.text("changeNotes") == "It rests on one pair."
        assert shown(desktop) == ["CICTM later scan, halfway", "CICTM change in volume (%)"]
        module["changeOpacity"].setValue(100)
        grown, shrunk = map(desktop.views[0].colourAt, ((-19, 0, 0), (19, 0, 0)))
        assert grown[0] > grown[2] + 100
        assert shrunk[2] > shrunk[0] + 100
    module.click("changeVisits")
    assert shown(desktop) == ["CICTM earlier scan, halfway", "CICTM later scan, halfway"]


def test_a_failure_shows_the_two_scans_and_no_figure(desktop, module, measure):
    measure()
    measure("before", "after", verdict="fail", brain_volume_change_pct=None, regions=[])
    assert "Do not use" in module.text("changeVerdict")
    assert not any(module[name].isVisible() for name in ("changeFigures", "changeNotes"))
    assert not module["changeMap"].isEnabled()
    assert shown(desktop) == ["CICTM earlier scan, halfway_1", "CICTM later scan, halfway_1"]
    module.pick("changes", module["changes"].itemText(0))
    assert module.rows("changeFigures")[0][1] == "-1.23 %"


def test_figures_are_not_left_standing_for_other_scans_or_for_a_run_that_was_refused(module, measure, script):
    measure()
    scans.addUnsaved(scans.blob(scans.MOVING_GRID), "next patient")
    module.pick("moving", "next patient")
    assert "previous run" in module["change"].title()
    measure()
    script("refuse")
    module.run("register")
    assert "previous run" in module["change"].title()


def test_each_choice_shows_its_own_results(desktop, module, measure, script, register, tmp_path_factory):
    measure()
    module.click("twoDates")
    script()
    register()
    assert module["result"].isVisible()
    assert not module["change"].isVisible()
    module.click("twoDates")
    assert not module["result"].isVisible()
    assert module["change"].isVisible()
    module.pick("method", "Move and turn")
    assert "cannot measure" in module.text("obstacle")
    desktop.closeScene()
    desktop.openScene(Path(__file__).with_name("scene-format-1.mrb"), tmp_path_factory.mktemp("scene"))
    assert module["result"].isVisible()
    assert module["register"].text() == "Register"


def test_a_scan_that_was_scaled_or_warped_has_lost_its_change_and_is_refused(module, pair, script, register):
    script()
    register()
    module.click("twoDates")
    assert module["register"].isEnabled()
    scaling = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLLinearTransformNode")
    scaling.SetMatrixTransformToParent(slicer.util.vtkMatrixFromArray(np.diag([1.003, 1, 1, 1])))
    slicer.util.getNode("<b>Roe*").SetAndObserveTransformNodeID(scaling.GetID())
    assert "changes its size" in module.text("obstacle")
    module.pick("moving", slicer.util.getNode("CICTM warped*").GetName())
    assert "Choose the original" in module.text("obstacle")


def test_the_real_worker_measures_from_the_fixed_scan_to_the_moving_one(module):
    head = sitk.ReadImage(resources.DEMO_SCAN, sitk.sitkFloat32)
    brain = sitk.SmoothingRecursiveGaussian(sitk.Mask(head, sitk.Resample(synthetic.template(), head) > 0), 0.8)
    for role, scale, degrees in (("fixed", 1, 8), ("moving", np.exp(0.01), -14)):
        grid = synthetic.oblique_grid((2.0, 2.2, 2.4), (degrees, 5, 3))
        scans.addUnsaved(synthetic.moved(synthetic.linear_map(np.eye(3) * scale), grid, brain), role)
        module.pick(role, role)
    module.click("twoDates")
    module.run("register")
    assert "checks passed" in module.text("changeVerdict")
    assert float(module.rows("changeFigures")[0][1].removesuffix("%")) == pytest.approx(-3, abs=0.3)
    assert np.nanmean(slicer.util.array("CICTM change in volume (%)")) == pytest.approx(-3, abs=0.3)
    regions = slicer.util.getNode("CICTM regions*")
    names = regions.GetDisplayNode().GetColorNode()
    voxels = np.argwhere(slicer.util.arrayFromVolume(regions) == names.GetColorIndexByName("Left hippocampus"))
    np.testing.assert_allclose(scans.matrixOf(regions) @ [*voxels.mean(axis=0)[::-1], 1], (-27, -22, -13, 1), atol=6)
