"""Scripts/train.py inside Slicer, where it hands over to PythonSlicer and must end the application."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from cictm.networks.weights import load_weights
from SlicerHost.launcher import writeLauncher

PROJECT = Path(__file__).parents[2]
SCRIPT = PROJECT / "CICTMTraining/Scripts/train.py"
# Like `Slicer --no-main-window --python-script`, this keeps running unless the script tells it to exit.
SLICER = """
import runpy, sys
sys.path.insert(0, sys.argv[1])
sys.modules.update(torch=None, lightning=None)  # the application itself must not need them
from SlicerHost import application, desktop
desktop.Desktop()
sys.argv = sys.argv[2:]
runpy.run_path(sys.argv[0], run_name="__main__")
import CICTMTraining
CICTMTraining.CICTMTraining(declaration := application.qSlicerScriptedLoadableModule())
print("hidden:", declaration.hidden, flush=True)
sys.exit(99)
"""


@pytest.fixture
def in_slicer(tmp_path):
    def run(*arguments):
        command = [sys.executable, "-c", SLICER, PROJECT / "Testing", SCRIPT, *map(str, arguments)]
        path = os.pathsep.join([str(tmp_path), os.environ["PATH"]])
        return subprocess.run(command, env=os.environ | {"PATH": path}, capture_output=True, text=True)

    return run


def test_training_in_slicer_shows_its_log_and_exits_with_0(a_cohort, tiny, tmp_path, in_slicer):
    writeLauncher(tmp_path)
    done = in_slicer("--data", a_cohort.folder, "--output", tmp_path / "run", "--config", tiny(), "--max-steps", 1)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "Finished at step 1" in done.stdout
    assert done.stdout.endswith("hidden: True\n")
    assert load_weights(tmp_path / "run/weights.safetensors").step == 1


def test_slicer_exits_with_the_status_of_a_refusal_or_a_missing_interpreter(tmp_path, in_slicer):
    arguments = "prepare", "--scans", tmp_path / "absent.csv", "--output", tmp_path
    done = in_slicer(*arguments)
    assert done.returncode == 1
    assert "PythonSlicer, was not found" in done.stderr
    writeLauncher(tmp_path)
    done = in_slicer(*arguments)
    assert done.returncode == 2
    assert "does not exist" in done.stdout


def test_the_script_is_ascii():
    assert SCRIPT.read_bytes().isascii()
