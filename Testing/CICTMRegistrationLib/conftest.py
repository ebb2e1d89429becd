"""Every test here gets an empty scene, and fails on an exception in a callback or a temporary file left behind."""

import json
import os
import sys
from pathlib import Path

import numpy as np
import pytest
import slicer

import SlicerHost
from SlicerHost import scans
from SlicerHost.desktop import Desktop, OpenModule
from SlicerHost.launcher import writeLauncher


@pytest.fixture(scope="session")
def host():
    return Desktop()


@pytest.fixture
def temporary(tmp_path):
    """Slicer's temporary folder."""
    folder = tmp_path / "Slicer temp é"
    folder.mkdir()
    return folder


@pytest.fixture
def escaped(monkeypatch):
    """Exceptions from callbacks, which Qt and VTK hand to a hook and not to the caller."""
    errors = []
    monkeypatch.setattr(sys, "excepthook", lambda _kind, error, _trace: errors.append(error))
    return errors


@pytest.fixture(autouse=True)
def desktop(host, temporary, escaped):
    slicer.app.temporaryPath = str(temporary)
    host.questions, host.agrees, host.folder, host.openedModule = [], True, "", None
    slicer.app.extensionsManagerModel().installedExtensions.clear()
    yield host
    host.restart()
    if escaped:
        raise escaped[0]
    assert not list(temporary.iterdir())


@pytest.fixture
def stage(tmp_path, monkeypatch):
    """A folder on PATH with a PythonSlicer that runs the real worker and the real library."""
    folder = tmp_path / "stage"
    folder.mkdir()
    monkeypatch.setenv("PATH", str(folder), prepend=os.pathsep)
    writeLauncher(folder)
    return folder


@pytest.fixture
def script(stage):
    """Call it to put a behaviour of scripted_jobs.py, and a made-up result, in place of the library."""

    def use(behaviour="succeed", device=None, **report):
        scans.writeAnswer(stage / "result", **report)
        (stage / "script.json").write_text(json.dumps({"behaviour": behaviour, "device": device}))
        writeLauncher(stage, Path(SlicerHost.__file__).with_name("scripted_jobs.py"), stage)

    return use


@pytest.fixture
def given(stage):
    """Call it for the last job that the scripted worker got, with each image as its voxels and its matrix."""

    def read():
        job = json.loads((stage / "given" / "job.json").read_text())
        images = {name: (np.load(stage / "given" / f"{name}.npy"), toRas) for name, toRas in job["images"].items()}
        return job | {"images": images}

    return read


@pytest.fixture
def module(desktop, stage):
    opened = OpenModule(desktop)
    yield opened
    opened.close()


@pytest.fixture
def pair(module):
    """Two unsaved volumes, chosen in the panel."""
    fixed = scans.addUnsaved(scans.blob(scans.FIXED_GRID), "Doe^Jane 1970")
    moving = scans.addUnsaved(scans.blob(scans.MOVING_GRID), "<b>Roe</b> {0} é")
    module.pick("fixed", fixed.GetName())
    module.pick("moving", moving.GetName())
    return fixed, moving


@pytest.fixture
def latest():
    """Call it for the scene's newest result, or None."""
    from CICTMRegistrationLib.Scene.RegistrationResult import RegistrationResult

    return lambda: next(reversed(RegistrationResult.all()), None)


@pytest.fixture
def register(module, latest):
    """Call it to click Register and wait. It returns the scene's newest result."""

    def click():
        module.run("register")
        return latest()

    return click


@pytest.fixture
def result(pair, script, register):
    """The made-up result, loaded by a click on Register."""
    script()
    return register()


@pytest.fixture
def reopen(desktop, latest, tmp_path_factory):
    """Call it to save the scene, close it and open it again. It returns the newest result."""

    def again():
        desktop.reopenScene(tmp_path_factory.mktemp("scene"))
        return latest()

    return again
