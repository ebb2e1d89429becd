"""The extension as it is shipped: the archives, CMake's package and the catalogue entry."""

import json
import os
import shutil
import site
import subprocess
import sys
from pathlib import Path

import pytest

import SlicerHost

HOST = Path(SlicerHost.__file__).parent
PROJECT = HOST.parents[1]
MODULES = "lib/Slicer-5.12/qt-scripted-modules"


def succeeds(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def contentOf(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def archives(tmp_path_factory):
    """By system. The script runs without any installed package."""
    script, output = PROJECT / "Resources/Packaging/build_archive.py", tmp_path_factory.mktemp("archives")
    written = succeeds(sys.executable, "-S", script, "--output", output, "--macos-revision", "34567").splitlines()
    return dict(zip(("windows", "linux", "macos"), written, strict=True))


def unpack(archive, folder):
    shutil.unpack_archive(archive, folder)
    (top,) = folder.iterdir()
    return top


def test_the_archives_and_cmakes_package_hold_the_same_files(archives, tmp_path):
    windows, linux, macos = (unpack(archive, tmp_path / system) for system, archive in archives.items())
    assert contentOf(windows) == contentOf(linux) == contentOf(macos / "Slicer.app/Contents/Extensions-34567/CICTM")
    cmake = shutil.which("cmake", path=os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]))
    succeeds(cmake, "-S", PROJECT, "-B", tmp_path / "build", f"-DSlicer_DIR={HOST}")
    succeeds(cmake, "--install", tmp_path / "build", "--prefix", tmp_path / "package")
    assert contentOf(tmp_path / "package" / MODULES) == contentOf(linux / MODULES)


def test_everything_in_the_modules_is_shipped(archives, tmp_path):
    shipped = contentOf(unpack(archives["linux"], tmp_path / "linux") / MODULES)
    for module in ("CICTMRegistration", "CICTMTraining"):
        own = {name for name in contentOf(PROJECT / module) if "__pycache__" not in name} - {"CMakeLists.txt"}
        assert own <= shipped.keys()
    # Slicer takes each of these for a module.
    assert {name for name in shipped if "/" not in name} == {"CICTMRegistration.py", "CICTMTraining.py"}
    assert {"Resources/LICENSE", "Resources/NOTICE"} <= shipped.keys()


def test_the_description_and_the_catalogue_entry_agree(archives, tmp_path):
    lines = (unpack(archives["windows"], tmp_path / "windows") / "share/Slicer-5.12/CICTM.s4ext").read_text()
    description = dict(line.split(" ", 1) for line in lines.splitlines())
    entry = json.loads((PROJECT / "Resources/Packaging/CICTM.json").read_text())
    assert entry["category"] == description["category"]
    assert entry["build_dependencies"] == [description["depends"]]
    assert "research use" in description["description"]


def test_the_whole_journey_from_the_unpacked_archive_alone(archives, tmp_path):
    """See journey.py. Without `site`, no editable installation can put this checkout on the path."""
    installed = unpack(archives["windows"], tmp_path / "Extensions é") / MODULES
    tests = shutil.copytree(HOST, tmp_path / "tests" / "SlicerHost").parent
    for name in ("conftest.py", "journey.py"):
        shutil.copy(Path(__file__).with_name(name), tests)
    path = os.pathsep.join(map(str, [installed, tests, *site.getsitepackages()]))
    environment = os.environ | {"PYTHONPATH": path, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTEST_ADDOPTS": ""}
    command = [sys.executable, "-S", "-m", "pytest", "journey.py", "--tb=short", f"--basetemp={tmp_path / 'inner'}"]
    assert "skipped" not in succeeds(*command, cwd=tests, env=environment)
