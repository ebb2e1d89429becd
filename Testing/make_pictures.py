"""Draws the pictures in docs/pictures by running the demo through the panel, as the tests do. Needs the test extra."""

import sys
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from PIL import Image
from PyQt5 import QtGui, QtTest

PROJECT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(PROJECT / "CICTMRegistration"))

import synthetic  # noqa: E402
from cictm import resources  # noqa: E402
from SlicerHost import scans  # noqa: E402
from SlicerHost.desktop import inUse  # noqa: E402

PICTURES = PROJECT / "docs/pictures"
GALLERY = (("checkerboard", "displacement", "log_jacobian"), ("grid", "mismatch", "outlines"))


def pixelsOf(image):
    image = image.convertToFormat(QtGui.QImage.Format_RGBA8888)
    return np.frombuffer(image.bits().asstring(image.byteCount()), np.uint8).reshape(image.height(), -1, 4)


def save(pixels, name):
    Image.fromarray(pixels).save(PICTURES / f"{name}.png", optimize=True)


def draw(desktop, width, height):
    """Pictures of the layout's first two views, in a window that gives each this size."""
    viewport, views = desktop.screen.viewport, desktop.views[:2]
    columns = round(viewport.width() / views[0].size[0])
    rows = round(viewport.height() / views[0].size[1])
    viewport.setFixedSize(columns * width, rows * height)
    for view in views:
        view.logic.FitSliceToBackground()
    return [view.picture() for view in views]


def panelAndViews(desktop, module):
    QtTest.QTest.qWait(100)
    panel = pixelsOf(module.window.grab().toImage())[: module["notice"].geometry().bottom() + 20, :, :3]
    views = np.vstack(draw(desktop, 460, len(panel) // 2))
    return np.hstack([panel[: len(views)], views])


def chooseTwoDates(module):
    """The demo head, and a copy that has moved and in which the left temporal lobe has shrunk."""

    def inwards(points):
        offsets = points - (38, 17, -5)
        return 0.04 * offsets * np.exp(-np.square(offsets).sum(axis=-1, keepdims=True) / (2 * 18**2))

    head, motion = (
        sitk.ReadImage(resources.DEMO_SCAN, sitk.sitkFloat32),
        synthetic.linear_map(synthetic.rotation(2, 1, 3)),
    )
    later = synthetic.moved(sitk.CompositeTransform([synthetic.field_transform(inwards), motion]), head, head)
    module.click("twoDates")
    for role, image, name in (("fixed", head, "Colin27"), ("moving", later, "Colin27, made to shrink")):
        module.pick(role, scans.addUnsaved(image, name).GetName())


def main():
    PICTURES.mkdir(exist_ok=True)
    with inUse() as (desktop, module):
        module.click("demo")
        module.run("register")
        save(panelAndViews(desktop, module), "panel")

        def show(name):
            module.click(name)
            return draw(desktop, 400, 340)[0]

        save(np.vstack([np.hstack(list(map(show, row))) for row in GALLERY]), "views")
        desktop.screen.viewport.setFixedSize(1500, 420)
        module.click("side_by_side")
        save(np.hstack([view.picture() for view in desktop.views]), "side-by-side")

        desktop.closeScene()
        chooseTwoDates(module)
        module.run("register")
        save(panelAndViews(desktop, module), "two-dates")
    icon = QtGui.QImage(str(PROJECT / "CICTMRegistration/Resources/Icons/CICTMRegistration.svg"))
    icon.save(str(PICTURES / "icon.png"))


if __name__ == "__main__":
    main()
