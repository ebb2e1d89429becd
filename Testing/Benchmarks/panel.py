"""Times the panel beside `cictm.register()`, by clicking its widgets. Needs the test extra and the shared scans."""

import sys
import tempfile
import time
from pathlib import Path

import measuring
import numpy as np
from measuring import PROJECT, print_header, print_row
from PyQt5 import QtCore

sys.path[:0] = [str(PROJECT / "CICTMRegistration"), str(PROJECT / "Testing")]

import cictm  # noqa: E402
from SlicerHost import scans  # noqa: E402
from SlicerHost.desktop import inUse  # noqa: E402

VIEWS = ("fade", "checkerboard", "log_jacobian", "grid", "mismatch", "folds", "outlines", "side_by_side")


def timed(action, *arguments):
    """The seconds that it takes, and the longest for which the window could not respond."""
    ticks, timer = [time.perf_counter()], QtCore.QTimer()
    timer.timeout.connect(lambda: ticks.append(time.perf_counter()))
    timer.start(10)
    action(*arguments)
    ticks.append(time.perf_counter())
    return ticks[-1] - ticks[0], np.diff(ticks).max()


def measure(desktop, module, fixed, moving):
    for role, image in (("fixed", fixed), ("moving", moving)):
        module.pick(role, scans.addUnsaved(image, role).GetName())
    linear = []
    for method in ("Move and turn", "Move, turn and stretch"):
        module.pick("method", method)
        linear.append(timed(module.run, "register")[0])
    module.pick("method", "Reshape (most")
    pairs = [(timed(cictm.register, fixed, moving)[0], *timed(module.run, "register")) for _ in range(2)]
    python, panel, _ = np.mean(pairs, axis=0)
    view = max(timed(module.click, name)[0] for name in VIEWS)
    module.pick("carried", "moving")
    module.pick("checked", "CICTM moving to fixed")
    with tempfile.TemporaryDirectory() as desktop.folder:
        others = [timed(module.run, name) for name in ("toFixed", "export", "check")]
        assert module["result"].isVisible()
        assert Path(desktop.folder, "report.json").exists()
    pause = max(each[-1] for each in (*pairs, *others))
    desktop.closeScene()
    return python, panel, *linear, view, *(seconds for seconds, _ in others), pause


def main():
    measuring.skip_without_data()
    started = time.perf_counter()
    with inUse() as (desktop, module):
        print(f"Opening the panel, with the stand-in's scene: {time.perf_counter() - started:.2f} s")
        measure(desktop, module, *(measuring.at_size(name, 2) for name in measuring.HEADS))  # starts the worker
        columns = "Python", "Register", "Rigid", "Affine", "Slowest view", "Carry", "Export", "Check", "Longest pause"
        print_header("Seconds", *columns)
        for title, (names, mm) in measuring.SIZES.items():
            print_row(title, *measure(desktop, module, *(measuring.at_size(name, mm) for name in names)))


if __name__ == "__main__":
    main()
