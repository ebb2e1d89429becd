"""The demo, from the panel's own buttons to every view: what Reload and Test runs in desktop Slicer."""

import time
from collections.abc import Callable

import numpy as np
import slicer

from CICTMRegistrationLib.Scene import ApplyTransform, Views
from CICTMRegistrationLib.Tasks import atOnce
from CICTMRegistrationLib.Widgets.Panel import Panel

_PATIENCE_SECONDS = 600
_POINT_RAS = (-30.0, 40.0, 20.0)  # in white matter of the demo head that moves by several mm


def run(panel: Panel, show: Callable[[str], None]) -> None:
    """Adds the demo scans and one result to the scene, and removes nothing. `show` gets a line for each step."""
    before = panel.results.result and panel.results.result.anchor
    panel.loadDemo()
    panel.register()
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while panel.runner.busy and time.monotonic() < deadline:
        slicer.app.processEvents()
        time.sleep(0.01)
    panel.runner.cancel()
    result = panel.results.result
    if result is None or result.anchor is before:
        raise AssertionError(f"There is no result: {panel.runner.status.text}")
    assert result.report["verdict"] == "pass", result.report["reasons"]

    for view in panel.results.views.names:
        panel.results.views.show(view)
        assert Views.chosen(result) == view, panel.results.views.meaning.text
        show(f"View: {view}")
    panel.results.views.show("displacement")

    points = [slicer.mrmlScene.AddNewNodeByClass("vtkMRMLMarkupsFiducialNode", "CICTM test point")]
    points[0].AddControlPoint(*_POINT_RAS)
    for onto in ("fixed", "moving"):
        points.append(atOnce(ApplyTransform.applyTransform(result, points[-1], onto)).node)
    there, back = (np.linalg.norm(np.subtract(each.GetNthControlPointPosition(0), _POINT_RAS)) for each in points[1:])
    for each in points:
        slicer.mrmlScene.RemoveNode(each)
    assert there > 0.5, "The point was not moved"
    assert back < 0.2, f"The point came back {back:.2f} mm from where it was"
    show("The test passed")
