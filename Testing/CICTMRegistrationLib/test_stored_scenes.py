"""The scenes that commit 69090e6 saved open whole. The folders that it wrote for the same scans give the values."""

import json

import numpy as np
import pytest
import SimpleITK as sitk
import slicer

import stored_formats
import synthetic
from SlicerHost import scans

POINTS = synthetic.BRAIN_CENTRE + np.random.default_rng(0).uniform(-40, 40, (50, 3))


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    return stored_formats.unpack(tmp_path_factory.mktemp("stored"))


def test_a_result_in_format_2_is_shown_and_exported(desktop, module, latest, stored, tmp_path):
    desktop.openScene(stored / "result.mrb", tmp_path)
    result = latest()
    assert "checks passed" in module.text("verdict")
    assert module.text("pair") == "Matched person0 to fixed, on the CPU."
    for view in ("side_by_side", "fade", "checkerboard", "outlines", "displacement", "log_jacobian", "folds"):
        module.click(view)
        assert module[view].isChecked()

    desktop.folder = tmp_path / "exported"
    module.run("export")
    report = json.loads((desktop.folder / "report.json").read_bytes())
    expected = json.loads((stored / "result/report.json").read_bytes())
    assert report["quality"]["correlation"] == pytest.approx(expected["quality"]["correlation"], abs=0.005)
    assert {path.name for path in desktop.folder.iterdir()} == {path.name for path in (stored / "result").iterdir()}
    for role in ("forward", "inverse"):
        in_scene = scans.follow(result.node(role), POINTS)
        for folder, limit_mm in ((desktop.folder, 0.01), (stored / "result", 1.0)):  # the latter's grid is another
            field = sitk.DisplacementFieldTransform(sitk.ReadImage(folder / f"{role}.nii.gz", sitk.sitkVectorFloat64))
            assert synthetic.distances(in_scene, synthetic.through(field, POINTS)).mean() < limit_mm


def test_a_change_is_shown(desktop, module, stored, tmp_path):
    desktop.openScene(stored / "change.mrb", tmp_path)
    assert module.text("changePair") == "From before to after."
    name, percentage, _error = module.rows("changeFigures")[0]
    assert name == "Whole brain"
    assert float(percentage.removesuffix(" %")) == pytest.approx(-1.5, abs=0.3)
    module.click("changeMap")
    scan, change = desktop.views[0].layers
    assert scan.GetName() == "CICTM later scan, halfway"
    assert np.nanmean(slicer.util.arrayFromVolume(change)) == pytest.approx(-1.5, abs=0.5)
    module.click("changeVisits")
    assert desktop.views[0].layers[0].GetName() == "CICTM earlier scan, halfway"
