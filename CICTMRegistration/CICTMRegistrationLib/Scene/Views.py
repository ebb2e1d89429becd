"""What the slice views show for each way of looking at a result."""

from collections.abc import Sequence
from typing import Any

import slicer

from CICTMRegistrationLib.Scene import Derived, Layouts
from CICTMRegistrationLib.Scene.Images import addNode
from CICTMRegistrationLib.Scene.Inputs import ROLES
from CICTMRegistrationLib.Scene.Result import Result

MAPS = ("displacement", "log_jacobian", "mismatch")
ONE_PERSON = ("difference", "rigid")
_ROOM_FOR_LEGENDS = 1.25
_CHOSEN = "CICTM.View"
_OWN_CROSSHAIR = "CICTM.Crosshair"


def show(result: Result, view: str, opacity: float, fit: bool = False) -> None:
    """Raises `Refusal`, with the views as they were, if a node that it needs is gone."""
    if view == "side_by_side":
        _sideBySide(result, opacity)
    elif view == "outlines":
        _outlines(result)
    else:
        _inEveryView(result, view, opacity, fit)
    result.anchor.SetAttribute(_CHOSEN, view)


def chosen(result: Result) -> str | None:
    """The view in which a result was last shown, unless something else has been since."""
    return result.anchor.GetAttribute(_CHOSEN)


def showLayers(background: Any, overlay: Any = None, opacity: float = 0.5, label: Any = None, fit: bool = True) -> None:
    """Put volumes in every slice view of the user's own layout, and take away whatever else a result had drawn."""
    _clear()
    changed = Layouts.leave()
    slicer.util.setSliceViewerLayers(background, overlay, label, opacity, fit=fit or changed)
    Layouts.refreshLegends()


def setOpacity(opacity: float) -> None:
    """Of the upper layer, in every view."""
    slicer.util.setSliceViewerLayers(foregroundOpacity=opacity)


def jumpTo(ras: Sequence[float]) -> None:
    """Centre every slice view on a point in RAS mm, and mark it until another view is chosen."""
    slicer.vtkMRMLSliceNode.JumpAllSlices(slicer.mrmlScene, *ras, slicer.vtkMRMLSliceNode.CenteredJumpSlice)
    crosshair = _crosshair()
    crosshair.SetCrosshairRAS(*ras)
    if crosshair.GetCrosshairMode() == crosshair.NoCrosshair:
        crosshair.SetCrosshairMode(crosshair.ShowSmallBasic)
        crosshair.SetAttribute(_OWN_CROSSHAIR, "shown")


def correctOutline(result: Result, role: str) -> Any:
    """Open the fixed or moving brain's outline in the Segment Editor, over its scan. Gives the segmentation."""
    return _edit(result.shown(role), Derived.outline(result, role))


def drawOn(scan: Any, name: str) -> Any:
    """Open a new segmentation with one empty segment in the Segment Editor, over a scan. Gives the segmentation."""
    node = addNode("vtkMRMLSegmentationNode", name)
    node.CreateDefaultDisplayNodes()
    node.SetAndObserveTransformNodeID(scan.GetTransformNodeID())
    node.SetReferenceImageGeometryParameterFromVolumeNode(scan)
    node.GetSegmentation().AddEmptySegment()
    return _edit(scan, node)


def _edit(scan: Any, segmentation: Any) -> Any:
    showLayers(scan)
    segmentation.GetDisplayNode().RemoveAllViewNodeIDs()
    segmentation.GetDisplayNode().SetVisibility(True)
    slicer.util.selectModule("SegmentEditor")
    editor = slicer.mrmlScene.GetSingletonNode("SegmentEditor", "vtkMRMLSegmentEditorNode")
    editor.SetAndObserveSegmentationNode(segmentation)
    editor.SetAndObserveSourceVolumeNode(scan)
    editor.SetSelectedSegmentID(segmentation.GetSegmentation().GetNthSegmentID(0))
    return segmentation


def _inEveryView(result: Result, view: str, opacity: float, fit: bool) -> None:
    base = result.shown("warped" if result.node("warped") else "fixed")
    if view in ("fade", "flicker"):
        showLayers(result.shown("fixed"), result.shown("warped"), opacity, fit=fit)
    elif view in ONE_PERSON:
        showLayers(result.shown("fixed"), result.shown(view), opacity, fit=fit)
    elif view in MAPS:
        showLayers(base, result.shown(view), opacity, fit=fit)
    elif view == "checkerboard":
        showLayers(Derived.checkerboard(result), fit=fit)
    elif view == "folds":
        folds = result.shown("folds") if result.report["quality"]["folded_voxels"] else None
        showLayers(base, label=folds, fit=fit)
        slicer.util.setSliceViewerLayers(labelOpacity=1.0)
    else:
        grid = result.need("grid")
        showLayers(base, fit=fit)
        grid.GetDisplayNode().SetVisibility(True)


def _sideBySide(result: Result, opacity: float) -> None:
    warped = result.shown("warped")
    layers = {column: (warped, result.shown(column)) for column in ("log_jacobian", "displacement")}
    layers |= {
        "moving": (Derived.aligned(result), None),
        "fixed": (result.shown("fixed"), None),
        "warped": (warped, None),
    }
    _clear()
    Layouts.enter(Layouts.SIDE_BY_SIDE)
    views = [_fill(column, *layers[column], opacity) for column in Layouts.COLUMNS]
    first = views[0].GetSliceNode()
    width, height, depth = first.GetFieldOfView()
    for view in views:
        view.GetSliceNode().GetSliceToRAS().DeepCopy(first.GetSliceToRAS())
        view.GetSliceNode().SetFieldOfView(_ROOM_FOR_LEGENDS * width, _ROOM_FOR_LEGENDS * height, depth)
        view.GetSliceNode().UpdateMatrices()
        view.GetSliceCompositeNode().SetLinkedControl(True)  # not hot, which Slicer would pass on to the user's views
    Layouts.refreshLegends()


def _outlines(result: Result) -> None:
    for role in ROLES:
        result.shown(role)
    outlines = {role: Derived.outline(result, role).GetDisplayNode() for role in ROLES}
    _clear()
    Layouts.enter(Layouts.TWO_SCANS)
    for role, display in outlines.items():
        views = [_fill(role + plane, result.shown(role), None, 0) for plane in Layouts.PLANES]
        display.RemoveAllViewNodeIDs()
        for view in views:
            display.AddViewNodeID(view.GetSliceNode().GetID())
        display.SetVisibility(True)
    Layouts.refreshLegends()


def _fill(name: str, background: Any, overlay: Any, opacity: float) -> Any:
    view = Layouts.view(name)
    layers = view.GetSliceCompositeNode()
    layers.SetBackgroundVolumeID(background.GetID())
    layers.SetForegroundVolumeID(overlay and overlay.GetID())
    layers.SetLabelVolumeID(None)
    layers.SetForegroundOpacity(opacity)
    view.FitSliceToBackground()
    return view


def _clear() -> None:
    for result in Result.all():
        result.anchor.RemoveAttribute(_CHOSEN)
        for node in filter(None, map(result.node, ("grid", "fixed_outline", "moving_outline"))):
            node.GetDisplayNode().SetVisibility(False)
    if (crosshair := _crosshair()).GetAttribute(_OWN_CROSSHAIR):
        crosshair.RemoveAttribute(_OWN_CROSSHAIR)
        crosshair.SetCrosshairMode(crosshair.NoCrosshair)


def _crosshair() -> Any:
    return slicer.mrmlScene.GetFirstNodeByClass("vtkMRMLCrosshairNode")
