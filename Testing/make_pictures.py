"""Draws the pictures in docs/pictures by running the demo through the panel, as the tests do. Needs the test extra."""

import sys
from pathlib import Path

import numpy as np
from PIL import Image
from PyQt5 import QtGui, QtTest

PROJECT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(PROJECT / "CICTMRegistration"))

from SlicerHost.desktop import inUse  # noqa: E402

PICTURES = PROJECT / "docs/pictures"
GALLERY = (("checkerboard", "displacement", "log_jacobian"), ("grid", "mismatch", "outlines"))


def pixelsOf(image):
    image = image.convertToFormat(QtGui.QImage.Format_RGBA8888)
    return np.frombuffer(image.bits().asstring(image.byteCount()), np.uint8).reshape(image.height(), -1, 4)


def save(pixels, name):
    Image.fromarray(pixels).save(PICTURES / f"{name}.png", optimize=True)


def draw(view, width, height):
    view.size = width, height
    view.reset()
    view.logic.FitSliceToBackground()
    return view.picture()


def main():
    PICTURES.mkdir(exist_ok=True)
    with inUse() as (desktop, module):
        module.click("demo")
        module.run("register")
        QtTest.QTest.qWait(100)
        panel = pixelsOf(module.window.grab().toImage())[: module["notice"].geometry().bottom() + 20, :, :3]
        views = np.vstack([draw(view, 460, len(panel) // 2) for view in desktop.views[:2]])
        save(np.hstack([panel[: len(views)], views]), "panel")

        def show(name):
            module.click(name)
            return draw(desktop.views[0], 400, 340)

        save(np.vstack([np.hstack(list(map(show, row))) for row in GALLERY]), "views")
        module.click("side_by_side")
        for view in desktop.views:
            draw(view, 300, 420)
        module.click("side_by_side")  # which fits the brain to views of that size
        save(np.hstack([view.picture() for view in desktop.views]), "side-by-side")
    icon = QtGui.QImage(str(PROJECT / "CICTMRegistration/Resources/Icons/CICTMRegistration.svg"))
    icon.save(str(PICTURES / "icon.png"))


if __name__ == "__main__":
    main()
