"""The first run after installing says that it compiles, and later ones do not."""

import os
import subprocess
import sys

PROGRAM = """
import torch
from cictm import kernels
from cictm.commands.terminal import running_a_command
from cictm.files.silence import libraries_silenced

with running_a_command(""), libraries_silenced():
    kernels.first_moments(torch.ones(1, 2, 2, 2))
"""


def test_only_the_first_run_says_that_it_compiles(tmp_path):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path), "PYTHONPATH": os.pathsep.join(sys.path)}
    first, second = (
        subprocess.run([sys.executable, "-c", PROGRAM], env=environment, check=True, capture_output=True, text=True)
        for _ in range(2)
    )
    assert first.stdout.count("Compiling for this computer") == 1
    assert second.stdout == ""
