"""Times the panel beside `cictm.register()`, by clicking its widgets. Needs the test extra and the shared scans."""

import sys
import tempfile
import time
from pathlib import Path

import nibabel
import numpy as np
import SimpleITK as sitk
from PyQt5 import QtCore

PROJECT = Path(__file__).resolve().parents[2]
sys.path[:0] = [str(PROJECT / "CICTMRegistration"), str(PROJECT / "Testing")]

import cictm  # noqa: E402
from SlicerHost import scans  # noqa: E402
from SlicerHost.desktop import inUse  # noqa: E402

DATA = PROJECT.parent / "shared/data"
OASIS = [DATA / f"oasis/{number}_t1.nii.gz" for number in (1006, 1110)]
PAIRS = {
    "Whole heads, 2 mm": (sorted(DATA.glob("train/ixi/*t1.nii.gz"))[:2], 1),
    "Stripped, 1 mm": (OASIS, 1),
    "Whole heads, 1 mm": ([DATA / f"heads/{name}_t1.mgz" for name in ("aomic1", "omega2")], 1),
    "Stripped, 0.5 mm": (OASIS, 2),
}
VIEWS = ("fade", "checkerboard", "log_jacobian", "grid", "mismatch", "folds", "outlines", "side_by_side")


def read(path, zoom):
    with tempfile.TemporaryDirectory() as folder:
        nibabel.save(nibabel.load(path), f"{folder}/scan.nii")
        image = sitk.ReadImage(f"{folder}/scan.nii")
    return sitk.Expand(image, [zoom] * 3) if zoom > 1 else image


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
    cictm.register(fixed, moving)
    module.run("register")
    pairs = [(timed(cictm.register, fixed, moving)[0], *timed(module.run, "register")) for _ in range(3)]
    python, panel, _ = np.median(pairs, axis=0)
    view = max(timed(module.click, name)[0] for name in VIEWS)
    module.pick("carried", "moving")
    module.pick("checked", "CICTM moving to fixed")
    with tempfile.TemporaryDirectory() as desktop.folder:
        others = [timed(module.run, name) for name in ("toFixed", "export", "check")]
        assert module["result"].isVisible()
        assert Path(desktop.folder, "report.json").exists()
    pause = max(each[-1] for each in (*pairs, *others))
    desktop.closeScene()
    return python, panel, panel - python, view, *(seconds for seconds, _ in others), pause


def main():
    print("| Both scans | Python | Panel | More | Slowest view | Carry | Export | Check | Longest pause |")
    print("|---" * 9 + "|")
    with inUse() as (desktop, module):
        for title, (paths, zoom) in PAIRS.items():
            seconds = measure(desktop, module, *(read(path, zoom) for path in paths))
            print(f"| {title} | {' | '.join(f'{each:.1f}' for each in seconds)} |", flush=True)


if __name__ == "__main__":
    main()
