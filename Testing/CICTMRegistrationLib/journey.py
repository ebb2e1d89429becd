"""From clicks to overlays with the real worker and the real library. test_packaging.py runs this from the archive."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk
import slicer
import vtk
from PyQt5 import QtCore

from cictm import resources
from SlicerHost import scans
from SlicerHost.desktop import waitUntil
from SlicerHost.launcher import writeLauncher

SWELLING = np.array([22.0, 10.0, 25.0])  # LPS mm, in the template's white matter
FIXED_GRID = scans.obliqueGrid((88, 96, 80), (2.0, 2.2, 2.4), (0.1, 0.05, -0.15), (0, 18, 8))
MOVING_GRID = scans.obliqueGrid((80, 106, 88), (2.3, 2.0, 2.1), (-0.12, 0.1, 0.1), (0, 18, 8))
VIEWS = (
    *("difference", "rigid"),
    *("fade", "flicker", "checkerboard", "displacement", "log_jacobian"),
    *("grid", "mismatch", "folds", "outlines", "side_by_side"),
)


@pytest.fixture(autouse=True)
def onlyTheArchive(stage, module):
    writeLauncher(stage, "-S")
    yield
    installed = Path(module.source.__file__).parent
    assert installed.name == "qt-scripted-modules"
    assert resources.WEIGHTS.is_relative_to(installed)
    assert [entry for entry in sys.path if Path(entry, "CICTMRegistration.py").exists()] == [str(installed)]
    assert not {"torch", "numba"} & sys.modules.keys()


@pytest.fixture(scope="module")
def template():
    return sitk.ReadImage(resources.TEMPLATE, sitk.sitkFloat32)


def toTemplate(points):
    """Points of the moving scan are drawn towards SWELLING, so the moving anatomy is larger there."""
    offsets = points - SWELLING
    return points - 0.25 * offsets * np.exp(-np.sum(offsets**2, axis=-1, keepdims=True) / (2 * 14**2))


def resampledByMrml(moving, fixed):
    """Slicer's own resampling of a volume, through its parent transforms, onto another's voxels."""
    toMoving, fixedToRas, rasToMoving = vtk.vtkGeneralTransform(), vtk.vtkMatrix4x4(), vtk.vtkMatrix4x4()
    slicer.vtkMRMLTransformNode.GetTransformBetweenNodes(None, moving.GetParentTransformNode(), toMoving)
    fixed.GetIJKToRASMatrix(fixedToRas)
    moving.GetRASToIJKMatrix(rasToMoving)
    voxelToVoxel = vtk.vtkGeneralTransform()
    for step in (rasToMoving, toMoving, fixedToRas):
        voxelToVoxel.Concatenate(step)
    reslice = vtk.vtkImageReslice()
    reslice.SetInputData(moving.GetImageData())
    reslice.SetInformationInput(fixed.GetImageData())
    reslice.TransformInputSamplingOff()
    reslice.SetResliceTransform(voxelToVoxel)
    reslice.SetInterpolationModeToLinear()
    reslice.Update()
    return np.array(reslice.GetOutput().GetPointData().GetScalars()).reshape(slicer.util.arrayFromVolume(fixed).shape)


def lookAtEveryView(desktop, module):
    pictures = {}
    for view in VIEWS:
        module.click(view)
        assert module[view].isChecked(), module.text("meaning")
        pictures[view] = np.hstack([each.picture() for each in desktop.views])
        assert pictures[view].std() > 20, view
    return pictures


def sameFolders(first, second):
    assert {path.name for path in first.iterdir()} == {path.name for path in second.iterdir()}
    for path in first.glob("*.nii.gz"):
        ours, theirs = sitk.ReadImage(path), sitk.ReadImage(second / path.name)
        assert ours.GetPixelID() == theirs.GetPixelID(), path.name
        assert ours.IsSameImageGeometryAs(theirs, 1e-4, 1e-5), path.name
        rounding = 0.3 if path.name.startswith("warped") else 0.01  # of 255 grey values; mm or a logarithm
        np.testing.assert_allclose(*map(sitk.GetArrayViewFromImage, (ours, theirs)), atol=rounding, err_msg=path.name)
    affines = (sitk.ReadTransform(folder / "affine.tfm").GetParameters() for folder in (first, second))
    np.testing.assert_allclose(*affines, atol=1e-6)
    ours, theirs = (json.loads((folder / "report.json").read_text()) for folder in (first, second))
    assert ours.keys() == theirs.keys()
    assert (first / "report.html").stat().st_size == pytest.approx((second / "report.html").stat().st_size, rel=0.01)
    assert ours["quality"] == pytest.approx(theirs["quality"], abs=1e-3)


def test_register_look_carry_cancel_fail_save_reopen_and_export(desktop, module, register, reopen, template, tmp_path):
    points = scans.pointsOf(MOVING_GRID)
    swell = sitk.DisplacementFieldTransform(scans.onGrid(toTemplate(points) - points, MOVING_GRID))
    fixedImage, movingImage = sitk.Resample(template, FIXED_GRID), sitk.Resample(template, MOVING_GRID, swell)
    fixed, moving = scans.addUnsaved(fixedImage, "first"), scans.addUnsaved(movingImage, "second")
    inner, first = scans.putUnder(moving, (0.1, -0.08, 0.12), (9.0, -6.0, 4.0))
    outer, second = scans.putUnder(inner, (-0.05, 0.1, 0.2), (-30.0, 12.0, 20.0))
    module.pick("fixed", "first")
    module.pick("moving", "second")

    module.click("register")
    waitUntil(lambda: module.text("deviceInUse").startswith("Running on the"), seconds=300)
    module.click("cancel")
    assert module.text("status") == "Cancelled."

    seen, watch = [], QtCore.QTimer()
    watch.timeout.connect(lambda: seen.append((module.text("status"), module["progress"].value())))
    watch.start(20)
    result = register()
    watch.stop()
    assert module.text("status") == ""
    assert "checks passed" in module.text("verdict")
    assert module.text("foldCount") == "No folds. That alone does not show that the scans are aligned."
    assert any(text.startswith("Compiling") and text.endswith(" Refining the alignment…") for text in dict(seen))
    assert [done for _, done in seen] == sorted(done for _, done in seen)
    assert "one person" in module.text("notes")
    assert desktop.views[0].layers == (fixed, result.node("difference"))
    assert "not to be measured on" in result.node("warped").GetName()
    assert result.report["notice"] == module.text("notice")
    brain = slicer.util.arrayFromVolume(result.node("fixed_mask")) > 0
    for role in ("displacement", "log_jacobian"):
        np.testing.assert_array_equal(np.isfinite(slicer.util.arrayFromVolume(result.node(role))), brain)

    # Both nodes agree with the known mapping, parent transforms included.
    inMoving = SWELLING + np.random.default_rng(0).uniform(-25, 15, (200, 3))
    inWorld = np.array([second.TransformPoint(first.TransformPoint(point)) for point in inMoving])
    inFixed = toTemplate(inMoving)
    assert np.linalg.norm(scans.follow(result.node("forward"), inFixed) - inWorld, axis=1).mean() < 0.6
    assert np.linalg.norm(scans.follow(result.node("inverse"), inWorld) - inFixed, axis=1).mean() < 0.6

    faraway = np.array([[300.0, -200, 250]])
    np.testing.assert_allclose(
        scans.follow(result.node("forward"), faraway)[0],
        (result.affine @ [-300, 200, 250, 1])[:3] * scans.FLIP,
        atol=1e-6,
    )

    assert module.rows("places")[0][0] == "Moving is larger"
    module.clickRow("places", 0)
    assert np.linalg.norm(desktop.views[0].centre * scans.FLIP - SWELLING) < 8
    red, _, blue = desktop.views[0].colourAt(SWELLING * scans.FLIP)
    assert red > blue + 50

    # A volume under the forward node is the warped scan, and a markup lands where the image goes.
    spot = scans.addUnsaved(scans.blob(MOVING_GRID, inMoving[0], width=4), "spot")
    markup = desktop.scene.AddNewNodeByClass("vtkMRMLMarkupsFiducialNode", "mark")
    markup.AddControlPoint(*(inMoving[0] * scans.FLIP))
    for node in (spot, markup):
        node.SetAndObserveTransformNodeID(inner.GetID())
    module.pick("carried", "mark")
    module.run("toFixed")
    assert "do not measure" in module.text("useNotice")
    carried = slicer.util.getNode("mark on fixed").GetNthControlPointPositionWorld(0)
    outer.SetAndObserveTransformNodeID(result.node("forward").GetID())
    warped, weights = slicer.util.arrayFromVolume(result.node("warped")), resampledByMrml(spot, fixed)
    np.testing.assert_allclose(resampledByMrml(moving, fixed), warped, atol=0.002 * warped.max())
    assert np.corrcoef(sitk.GetArrayViewFromImage(fixedImage).ravel(), warped.ravel())[0, 1] > 0.99
    landed = np.average(scans.pointsOf(FIXED_GRID).reshape(-1, 3), axis=0, weights=weights.ravel()) * scans.FLIP
    assert np.linalg.norm(landed - carried) < 0.5  # a quarter of a voxel
    np.testing.assert_allclose(markup.GetNthControlPointPositionWorld(0), carried, atol=0.05)
    outer.SetAndObserveTransformNodeID(None)

    scans.addUnsaved(fixedImage * 0 + 7, "flat")
    module.pick("moving", "flat")
    nodes = desktop.scene.GetNumberOfNodes()
    register()
    assert module.text("status") == "The moving scan is empty: every voxel has the same value."
    assert desktop.scene.GetNumberOfNodes() == nodes

    for name in ("mark", "mark on fixed"):
        desktop.scene.RemoveNode(slicer.util.getNode(name))
    before = lookAtEveryView(desktop, module)
    assert len({picture.tobytes() for picture in before.values()}) >= len(VIEWS) - 2  # three show the warped scan alone
    reopen()
    assert module["side_by_side"].isChecked()
    for view, picture in lookAtEveryView(desktop, module).items():
        assert np.abs(picture.astype(int) - before[view]).mean() < 1, view

    desktop.folder = tmp_path / "exported é"
    module.run("export")
    assert module.text("useNotice") == f"Exported to {desktop.folder}."
    toWorld = sitk.CompositeTransform([second, first])
    sitk.WriteImage(fixedImage, tmp_path / "fixed.nrrd")
    sitk.WriteImage(sitk.TransformGeometry(movingImage, toWorld.GetInverse()), tmp_path / "moving.nrrd")
    command = ["register", "--fixed", "fixed.nrrd", "--moving", "moving.nrrd", "--output", "commanded"]
    subprocess.run([sys.executable, "-S", "-m", "cictm", *command], cwd=tmp_path, check=True)
    sameFolders(desktop.folder, tmp_path / "commanded")


def test_a_folded_field_from_a_file_is_found_drawn_and_jumped_to(desktop, module, latest, template, tmp_path):
    fold, points = np.array([-24.0, 35.0, 18.0]), scans.pointsOf(FIXED_GRID)
    offsets = points - fold
    pinch = -2 * offsets * (0, 1, 0) * np.exp(-np.sum(offsets**2, axis=-1, keepdims=True) / (2 * 7**2))
    turn = sitk.Euler3DTransform((0, 0, 0), 0.2, -0.1, 0.4, (25, -10, 5))
    field = sitk.DisplacementFieldTransform(scans.onGrid(pinch, FIXED_GRID))
    sitk.WriteTransform(sitk.CompositeTransform([turn, field]), tmp_path / "from ANTs.h5")
    transform = desktop.logics["Transforms"].AddTransform(str(tmp_path / "from ANTs.h5"), desktop.scene)
    fixedImage = sitk.Resample(template, FIXED_GRID)
    scans.addUnsaved(fixedImage, "first")
    module.pick("fixed", "first")
    module.pick("checked", "from ANTs")

    module.run("check")
    assert "Do not use" in module.text("verdict"), module.text("checkProblem")
    count = int(slicer.util.arrayFromVolume(latest().node("folds")).sum())
    assert module.text("foldCount").startswith(f"Folds: {count:,} voxels, with ")
    assert module.rows("places")[0] == ["Fold", f"{count:,} voxels"]
    assert not any(module[name].isEnabled() for name in ("fade", "mismatch", "outlines"))
    assert not module["use"].isVisible()
    module.click("log_jacobian")
    desktop.views[0].colourAt((40, 40, -20))
    module.clickRow("places", 0)
    for view in desktop.views:
        assert np.linalg.norm(view.centre - fold * scans.FLIP) < 1.5
    assert list(desktop.views[0].colourAt(fold * scans.FLIP)) == [255, 0, 0]
    assert np.ptp(desktop.views[0].colourAt((fold + 12) * scans.FLIP)) == 0

    # With its moving scan, which the user has put under it already, the fold is also where they fail to match.
    moving = scans.addUnsaved(sitk.TransformGeometry(fixedImage, turn.GetInverse()), "second")
    moving.SetAndObserveTransformNodeID(transform.GetID())
    module.pick("moving", "second")
    module.run("check")
    assert latest().report["quality"]["correlation"] > 0.98
    worst = next(place for place in latest().report["places"] if place["kind"] == "mismatch")
    assert np.linalg.norm(worst["point_lps"] - fold) < 12
    module.click("side_by_side")
    assert module["side_by_side"].isChecked()


def test_the_self_test_passes_and_a_corrected_outline_is_used(desktop, module, register, latest, tmp_path):
    module.source.CICTMRegistrationTest().runTest()
    first = latest()
    assert first.report["moving"]["mask"] == "network"
    assert not module["difference"].isVisible()

    module.click("outlines")
    module.click("correctMoving")
    voxels = scans.eraseLowest(first.node("moving_outline"), 12)
    module.pick("method", "Move and turn")
    second = register()
    assert second.report["moving"]["mask"] == "given"
    assert second.report["settings"]["method"] == "rigid"
    assert slicer.util.arrayFromVolume(second.node("moving_mask")).sum() == voxels
    assert slicer.util.arrayFromVolume(first.node("moving_mask")).sum() > voxels
    assert module["fade"].isChecked()
    assert second.node("forward").IsLinear()
    desktop.folder = tmp_path / "rigid"
    module.run("export")
    field = sitk.DisplacementFieldTransform(sitk.ReadImage(desktop.folder / "forward.nii.gz", sitk.sitkVectorFloat64))
    np.testing.assert_allclose(
        scans.follow(second.node("forward"), [SWELLING])[0], field.TransformPoint(SWELLING), atol=1e-3
    )
