"""What the worker is given, how long it lives, and every way in which a run can end early."""

import logging
import os
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk
import slicer
from PyQt5 import QtCore, QtTest

import SlicerHost
from SlicerHost import scans
from SlicerHost.desktop import waitUntil

CPU = {"kind": "cpu", "note": "a reason", "unused": None}


@pytest.fixture
def listener(stage):
    """A worker connects to this, and stays connected for as long as it lives."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(30)
        (stage / "port").write_text(str(server.getsockname()[1]))
        yield server


@pytest.fixture
def busyWorker(module, pair, script, listener):
    script("hang", device=CPU)
    module.click("register")
    waitUntil(lambda: module.text("status") == "Thinking…")
    with listener.accept()[0] as connection:
        yield connection


def hasEnded(connection):
    connection.settimeout(0.01)
    with suppress(ConnectionResetError):  # as Windows reports it
        try:
            return connection.recv(1) == b""
        except TimeoutError:
            return False
    return True


def pointsMarked(image):
    """[n, 3] in LPS mm, from an image as `given` has it."""
    voxels, toRas = image[0], np.array(image[1])
    return (np.argwhere(voxels)[:, ::-1] @ toRas[:3, :3].T + toRas[:3, 3]) * scans.FLIP


def test_the_worker_gets_the_voxels_where_nested_transforms_put_them(pair, script, register, given):
    inner, first = scans.putUnder(pair[1], (0.3, 0.1, -0.2), (5.0, -7.0, 2.0))
    _, second = scans.putUnder(inner, (-0.1, 0.4, 0.2), (-3.0, 1.0, 8.0))
    script()
    register()
    np.testing.assert_allclose(given()["images"]["fixed"][1], scans.toRas(scans.FIXED_GRID), atol=1e-6)
    voxels, toRas = given()["images"]["moving"]
    np.testing.assert_array_equal(voxels, slicer.util.arrayFromVolume(pair[1]))
    for index in ((0, 0, 0), (29, 0, 0), (0, 43, 0), (0, 0, 37)):
        expected = second.TransformPoint(first.TransformPoint(scans.MOVING_GRID.TransformIndexToPhysicalPoint(index)))
        np.testing.assert_allclose((np.array(toRas) @ [*index, 1])[:3] * scans.FLIP, expected, atol=1e-6)


@pytest.mark.parametrize("kind", ["segmentation", "vtkMRMLLabelMapVolumeNode", "vtkMRMLScalarVolumeNode"])
def test_a_mask_of_any_kind_counts_where_slicer_shows_it(module, pair, script, register, given, kind):
    grid = scans.obliqueGrid((60, 50, 40), (0.9, 1.1, 1.3), (0.5, 0, 0.2))
    lesion = scans.ball(grid, (8, -4, 5), 9)
    if kind == "segmentation":
        core, hidden = lesion * scans.ball(grid, (10, -4, 5), 6), scans.ball(grid, (-14, 4, 0), 6)
        mask = scans.addSegmentation("lesion", core=core, rim=lesion - core, hidden=hidden)
        assert mask.GetSegmentation().GetNumberOfLayers() == 1
        mask.GetDisplayNode().SetSegmentVisibility(mask.GetSegmentation().GetNthSegmentID(2), False)
        mask.GetSegmentation().AddEmptySegment()
    else:
        mask = scans.addUnsaved(sitk.Cast(lesion, sitk.sitkInt16) * 256, "lesion", kind)
    _, move = scans.putUnder(mask, (0.2, 0, 0.3), (-4, 6, 1))
    scans.putUnder(pair[1], (0, 0.3, 0), (5, 0, 0))
    module.pick("movingExclude", "lesion")
    script()
    register()
    points = pointsMarked(given()["images"]["moving_exclude"])
    np.testing.assert_allclose(points.mean(axis=0), move.TransformPoint((8, -4, 5)), atol=0.4)
    assert len(points) * np.prod(scans.MOVING_GRID.GetSpacing()) == pytest.approx(4 / 3 * np.pi * 9**3, rel=0.07)


def test_a_map_of_probabilities_reaches_the_library_as_one(module, pair, script, register, given):
    chances = sitk.Cast(scans.blob(scans.MOVING_GRID, width=15), sitk.sitkFloat32) * 0.001
    scans.addUnsaved(chances, "chances")
    module.pick("movingMask", "chances")
    script()
    register()
    np.testing.assert_array_equal(given()["images"]["moving_mask"][0], sitk.GetArrayViewFromImage(chances))


def test_a_mask_that_marks_nothing_is_refused(module, pair, script, register):
    scans.addSegmentation("empty")
    module.pick("fixedExclude", "empty")
    script()
    assert register() is None
    assert "marks nothing" in module.text("status")


def test_a_region_is_drawn_on_its_own_scan_and_one_drawn_on_the_warped_scan_is_refused(
    desktop, module, pair, result, register
):
    module.click("movingDraw")
    editor = desktop.scene.GetSingletonNode("SegmentEditor", "vtkMRMLSegmentEditorNode")
    assert editor.GetSegmentationNode() is module["movingExclude"].currentNode() is not None
    assert editor.GetSourceVolumeNode() is desktop.views[0].layers[0] is pair[1]

    drawn = scans.addSegmentation("tumour", core=scans.ball(scans.FIXED_GRID, 0, 9))
    drawn.SetReferenceImageGeometryParameterFromVolumeNode(result.node("warped"))
    module.pick("movingExclude", "tumour")
    assert register().anchor is result.anchor
    assert "drawn on a result" in module.text("status")
    assert module["result"].title() == "Earlier result"
    module.pick("carried", "tumour")
    module.run("toMoving")
    module.pick("movingExclude", "tumour on moving")
    module.pick("fixedExclude", "tumour")
    assert register().anchor is not result.anchor
    assert module["result"].title() == "Result"


def test_a_starting_transform_is_applied_once(module, pair, script, register, given):
    parent, move = scans.putUnder(pair[1], (0.3, 0.1, -0.2), (5.0, -7.0, 2.0))
    module.pick("initial", parent.GetName())
    script()
    register()
    np.testing.assert_array_equal(given()["options"]["initial"], np.eye(4))
    pair[1].SetAndObserveTransformNodeID(None)
    register()
    inFixed = move.TransformPoint((10, 20, 30)) * scans.FLIP
    np.testing.assert_allclose(np.array(given()["options"]["initial"]) @ [*inFixed, 1], (-10, -20, 30, 1))


def test_inputs_and_their_storage_are_untouched(module, pair, script, register, tmp_path):
    fixed, moving = pair
    fixed.AddDefaultStorageNode(str(tmp_path / "mine.nrrd"))
    assert fixed.GetStorageNode().WriteData(fixed)
    parent, _ = scans.putUnder(moving, (0.3, 0.1, -0.2), (5.0, -7.0, 2.0))
    parts = [fixed, moving, fixed.GetImageData(), moving.GetImageData(), fixed.GetStorageNode(), parent]
    before = [part.GetMTime() for part in parts]
    script()
    assert register() is not None
    for view in ("checkerboard", "outlines", "side_by_side"):
        module.click(view)
    assert [part.GetMTime() for part in parts] == before
    assert moving.GetStorageNode() is None
    assert not fixed.GetModifiedSinceRead()


def test_the_panel_stays_alive_and_locked_during_a_run(module, busyWorker):
    assert 0 < module["progress"].value() < 100
    assert module.text("deviceInUse") == "Running on the CPU."
    assert not any(module[name].isEnabled() for name in ("register", "moving", "demo", "method", "check"))
    assert "under way" in module["register"].toolTip()


@pytest.mark.parametrize(
    ("unused", "words"),
    [("build", "PyTorch Utils"), ("driver", "Update the NVIDIA driver"), ("memory", "memory"), ("failure", "a reason")],
)
def test_an_unused_nvidia_card_is_explained(module, pair, script, register, unused, words):
    script(device=CPU | {"unused": unused})
    assert register() is not None
    assert module.text("deviceInUse").startswith("Your NVIDIA card is not used.")
    assert words in module.text("deviceInUse")


def test_a_large_answer_does_not_wait_in_the_pipe(pair, script, register, monkeypatch):
    """The desktop's Python reads the pipe only during callbacks, and on Windows a pipe holds 4096 bytes."""
    launch, lines = slicer.util.launchConsoleProcess, []

    def launchAndListen(*arguments, logCallback, **options):
        return launch(*arguments, logCallback=lambda line: (lines.append(line), logCallback(line)), **options)

    monkeypatch.setattr(slicer.util, "launchConsoleProcess", launchAndListen)
    script(notes=["é" * 10_000])
    assert register().report["notes"] == ["é" * 10_000]
    assert sum(map(len, lines)) < 4096


def test_temporary_files_hold_no_names(busyWorker, pair, stage):
    files = list((stage / "given").iterdir())
    assert {path.name for path in files} == {"fixed.npy", "moving.npy", "job.json"}
    assert not any(b"Doe^Jane" in path.read_bytes() or b"Roe</b>" in path.read_bytes() for path in files)


def test_one_worker_serves_run_after_run_with_no_files_in_between(module, result, script, register, given, temporary):
    first = given()["pid"]
    assert not list(temporary.iterdir())
    script("refuse")
    register()
    assert module.text("status") == "The moving scan will not do."
    script()
    assert register().anchor is not result.anchor
    assert given()["pid"] == first


def test_a_worker_that_died_while_idle_is_replaced(module, listener, result, register, given):
    with listener.accept()[0] as connection:
        os.kill(given()["pid"], signal.SIGTERM)
        waitUntil(lambda: hasEnded(connection))
    QtTest.QTest.qWait(200)
    assert register().anchor is not result.anchor


def test_an_idle_worker_ends_after_a_while(module, pair, script, register, listener, monkeypatch):
    from CICTMRegistrationLib.Work import WorkerProcess

    monkeypatch.setattr(WorkerProcess, "IDLE_MINUTES", 0.001)
    script()
    assert register() is not None
    with listener.accept()[0] as connection:
        waitUntil(lambda: hasEnded(connection))


def test_cancel_ends_the_worker_and_register_works_again(module, busyWorker, temporary, script, register):
    assert not hasEnded(busyWorker)
    module.click("cancel")
    assert hasEnded(busyWorker)
    assert not list(temporary.iterdir())
    assert module.text("status") == "Cancelled."
    script()
    assert register() is not None


def test_cancel_before_the_worker_is_up_ends_it_too(module, pair, script, stage, listener):
    script()
    module.click("register")
    waitUntil(lambda: list(Path(slicer.app.temporaryPath).rglob("*.npy")))
    QtTest.QTest.qWait(1)
    module.click("cancel")
    with listener.accept()[0] as connection:
        waitUntil(lambda: hasEnded(connection))
    assert module.text("status") == "Cancelled."


def test_closing_the_scene_ends_the_run(desktop, module, busyWorker):
    desktop.closeScene()
    assert hasEnded(busyWorker)
    QtTest.QTest.qWait(300)
    assert not slicer.util.getNodesByClass("vtkMRMLScalarVolumeNode")
    assert not module["cancel"].isVisible()


def test_closing_the_scene_while_files_are_read_adds_nothing(desktop, module, pair, script, register, monkeypatch):
    def readThenClose(path, load=np.load):
        QtCore.QTimer.singleShot(0, desktop.closeScene)
        return load(path)

    monkeypatch.setattr(np, "load", readThenClose)
    script()
    assert register() is None
    QtTest.QTest.qWait(100)
    assert not slicer.util.getNodesByClass("vtkMRMLScalarVolumeNode")
    assert "Choose a moving and a fixed scan" in module.text("obstacle")


def test_quitting_slicer_ends_the_run(module, busyWorker):
    module.cleanup()
    assert hasEnded(busyWorker)


def test_a_worker_that_outlives_slicer_removes_the_scans_and_exits(stage, temporary):
    from CICTMRegistrationLib.Work import worker

    folder = temporary / "job"
    folder.mkdir()
    np.save(folder / "fixed.npy", np.zeros((4, 4, 4)))
    command = [
        sys.executable,
        Path(SlicerHost.__file__).with_name("scripted_jobs.py"),
        stage,
        "-u",
        worker.__file__,
        folder,
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        assert b"pid" in process.stdout.readline()
        process.stdout.close()
        assert process.wait(10) == 1
    assert not folder.exists()


def test_deleting_the_scans_during_a_run_is_safe(desktop, module, pair, script):
    script()
    module.click("register")
    for scan in pair:
        desktop.scene.RemoveNode(scan)
    waitUntil(module["result"].isVisible)
    assert module.text("pair") == "Matched a deleted node to a deleted node, on the CPU."


@pytest.mark.parametrize(
    ("behaviour", "said", "logged"),
    [
        ("die", "stopped unexpectedly", "status 70"),
        ("raise", "stopped unexpectedly", "ZeroDivisionError: unforeseen"),
        ("succeed", "Something went wrong", "CICTM failed"),
    ],
)
def test_a_failure_ends_in_plain_words_with_the_scene_intact(
    desktop, module, pair, script, register, stage, caplog, capfd, behaviour, said, logged
):
    caplog.set_level(logging.DEBUG)
    script(behaviour)
    (stage / "result" / "inverse.npy").write_bytes(b"damaged")
    before = desktop.scene.GetNumberOfNodes()
    register()
    assert said in module.text("status")
    assert desktop.scene.GetNumberOfNodes() == before
    assert logged in caplog.text
    assert not any(scan.GetName() in log for scan in pair for log in (caplog.text, *capfd.readouterr()))
    script()
    assert register() is not None


def test_a_missing_interpreter_is_reported(module, pair, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    module.click("register")
    assert "PythonSlicer, was not found" in module.text("status")
    assert module["register"].isEnabled()


def test_an_unusable_temporary_folder_is_reported(module, pair, script, tmp_path):
    script()
    slicer.app.temporaryPath = str(tmp_path / "absent")
    module.click("register")
    assert "Check the temporary directory" in module.text("status")
