"""What the slice views show for each way of looking at a result.

A node that only one view needs is made when it is first shown, and then stays with the result.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import slicer
from slicer.i18n import tr as _

from CICTMRegistrationLib.Scene import Images, Layouts
from CICTMRegistrationLib.Scene.Images import Image, addNode, addVolume, imageOf, windowOf
from CICTMRegistrationLib.Scene.Inputs import ROLES
from CICTMRegistrationLib.Scene.Overlays import brainRange
from CICTMRegistrationLib.Scene.RegistrationResult import RegistrationResult
from CICTMRegistrationLib.Scene.Transforms import resample
from CICTMRegistrationLib.Tasks import atOnce

MAPS = ("displacement", "log_jacobian", "mismatch")
INTRA_SUBJECT = ("difference", "rigid")
_ROOM_FOR_LEGENDS = 1.25
_SQUARE_MM = 24
_CHOSEN = "CICTM.View"
_OWN_CROSSHAIR = "CICTM.Crosshair"


def show(result: RegistrationResult, view: str, opacity: float, fit: bool = False) -> None:
    """Put a result in the slice views. Raises `UserError`, with the views as they were, if a node is gone."""
    if view == "side_by_side":
        _sideBySide(result, opacity)
    elif view == "outlines":
        _outlines(result)
    else:
        _inEveryView(result, view, opacity, fit)
    result.anchor.SetAttribute(_CHOSEN, view)


def chosen(result: RegistrationResult) -> str | None:
    """The view in which a result was last shown, unless something else has been since."""
    return result.anchor.GetAttribute(_CHOSEN)


def showLayers(background: Any, overlay: Any = None, opacity: float = 0.5, label: Any = None, fit: bool = True) -> None:
    """Put volumes in every slice view of the user's own layout, and take away whatever else a result had drawn."""
    _clear()
    changed = Layouts.leave()
    slicer.util.setSliceViewerLayers(background, overlay, label, opacity, fit=fit or changed)
    Layouts.refreshLegends()


def setOpacity(opacity: float) -> None:
    """Set the upper layer's opacity in every view."""
    slicer.util.setSliceViewerLayers(foregroundOpacity=opacity)


def jumpTo(ras: Sequence[float]) -> None:
    """Centre every slice view on a point in RAS mm, and mark it until another view is chosen."""
    slicer.vtkMRMLSliceNode.JumpAllSlices(slicer.mrmlScene, *ras, slicer.vtkMRMLSliceNode.CenteredJumpSlice)
    crosshair = _crosshair()
    crosshair.SetCrosshairRAS(*ras)
    if crosshair.GetCrosshairMode() == crosshair.NoCrosshair:
        crosshair.SetCrosshairMode(crosshair.ShowSmallBasic)
        crosshair.SetAttribute(_OWN_CROSSHAIR, "shown")


def correctOutline(result: RegistrationResult, role: str) -> Any:
    """Open the fixed or moving brain's outline in the Segment Editor, over its scan. Gives the segmentation."""
    return _edit(result.shown(role), _outline(result, role))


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


def _inEveryView(result: RegistrationResult, view: str, opacity: float, fit: bool) -> None:
    base = result.shown("warped" if result.node("warped") else "fixed")
    if view in ("fade", "flicker"):
        showLayers(result.shown("fixed"), result.shown("warped"), opacity, fit=fit)
    elif view in INTRA_SUBJECT:
        showLayers(result.shown("fixed"), result.shown(view), opacity, fit=fit)
    elif view in MAPS:
        showLayers(base, result.shown(view), opacity, fit=fit)
    elif view == "checkerboard":
        showLayers(_checkerboard(result), fit=fit)
    elif view == "folds":
        folds = result.shown("folds") if result.report["quality"]["folded_voxels"] else None
        showLayers(base, label=folds, fit=fit)
        slicer.util.setSliceViewerLayers(labelOpacity=1.0)
    else:
        grid = result.need("grid")
        showLayers(base, fit=fit)
        grid.GetDisplayNode().SetVisibility(True)


def _sideBySide(result: RegistrationResult, opacity: float) -> None:
    warped = result.shown("warped")
    layers = {column: (warped, result.shown(column)) for column in ("log_jacobian", "displacement")}
    layers |= {
        "moving": (_aligned(result), None),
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


def _outlines(result: RegistrationResult) -> None:
    for role in ROLES:
        result.shown(role)
    outlines = {role: _outline(result, role).GetDisplayNode() for role in ROLES}
    _clear()
    Layouts.enter(Layouts.TWO_SCANS)
    for role, display in outlines.items():
        excluded = result.node(f"{role}_excluded")
        views = [_fill(role + plane, result.shown(role), None, 0, label=excluded) for plane in Layouts.PLANES]
        display.RemoveAllViewNodeIDs()
        for view in views:
            display.AddViewNodeID(view.GetSliceNode().GetID())
        display.SetVisibility(True)
    Layouts.refreshLegends()


def _fill(name: str, background: Any, overlay: Any, opacity: float, label: Any = None) -> Any:
    view = Layouts.view(name)
    layers = view.GetSliceCompositeNode()
    layers.SetBackgroundVolumeID(background.GetID())
    layers.SetForegroundVolumeID(overlay and overlay.GetID())
    layers.SetLabelVolumeID(label and label.GetID())
    view.GetSliceNode().SetUseLabelOutline(label is not None)
    layers.SetForegroundOpacity(opacity)
    view.FitSliceToBackground()
    return view


def _clear() -> None:
    for result in RegistrationResult.all():
        result.anchor.RemoveAttribute(_CHOSEN)
        for node in filter(None, map(result.node, ("grid", "fixed_outline", "moving_outline"))):
            node.GetDisplayNode().SetVisibility(False)
    if (crosshair := _crosshair()).GetAttribute(_OWN_CROSSHAIR):
        crosshair.RemoveAttribute(_OWN_CROSSHAIR)
        crosshair.SetCrosshairMode(crosshair.NoCrosshair)


def _crosshair() -> Any:
    return slicer.mrmlScene.GetFirstNodeByClass("vtkMRMLCrosshairNode")


def _checkerboard(result: RegistrationResult) -> Any:
    """A volume on the fixed grid that takes blocks from the fixed and the warped scan in turn, at like brightness."""
    if node := result.node("checkerboard"):
        return node
    warped = result.unchanged("warped")
    fixed = result.scan("fixed")
    if not (fixed.voxels.shape == warped.voxels.shape and np.allclose(fixed.toRas, warped.toRas, atol=1e-4)):
        fixed = atOnce(resample(fixed, warped.grid, smooth=True))
    ranges = [brainRange(image, imageOf(result.need("displacement"))) for image in (fixed, warped)]
    # A block's middle lies at the middle of the grid, where the views open.
    k, j, i = (
        np.round((np.arange(size) - size / 2) * step / _SQUARE_MM) % 2 == 1
        for size, step in zip(warped.voxels.shape, warped.grid.spacing[::-1], strict=True)
    )
    odd = j[:, None] ^ i
    board = np.empty(warped.voxels.shape, np.float32)
    for index, plane in enumerate(board):
        first, second = (
            (image.voxels[index] - np.float32(dark)) / (bright - dark)
            for image, (dark, bright) in zip((fixed, warped), ranges, strict=True)
        )
        plane[:] = np.where(odd ^ k[index], second, first)
    return result.add(addVolume(Image(board, warped.toRas), _("CICTM checkerboard"), window=(0, 1.15)), "checkerboard")


def _aligned(result: RegistrationResult) -> Any:
    """The moving scan on the fixed grid after the affine alone, so that its view can be linked with the others."""
    if node := result.node("aligned"):
        return node
    image = atOnce(resample(result.scan("moving"), result.unchanged("warped").grid, result.affine, smooth=True))
    window = windowOf(result.node("warped"))
    return result.add(addVolume(image, _("CICTM moving after the affine"), window=window), "aligned")


def _outline(result: RegistrationResult, role: str) -> Any:
    """The fixed or moving brain mask as a segmentation. It is a copy, so correcting it leaves the result intact."""
    if node := result.node(f"{role}_outline"):
        return node
    mask = result.unchanged(f"{role}_mask")
    name = _("CICTM fixed brain outline") if role == "fixed" else _("CICTM moving brain outline")
    layer = slicer.vtkOrientedImageData()
    Images.fillLayer(layer, mask)
    segment = slicer.vtkSegment()
    segment.AddRepresentation(Images.LABELMAP, layer)
    segment.SetName(_("Brain"))
    segment.SetColor(0.2, 1.0, 0.4)
    node = addNode("vtkMRMLSegmentationNode", name)
    node.CreateDefaultDisplayNodes()
    node.SetReferenceImageGeometryParameterFromVolumeNode(result.need(role))
    node.GetSegmentation().AddSegment(segment)
    display = node.GetDisplayNode()
    display.SetOpacity2DFill(0.15)
    display.SetSliceIntersectionThickness(2)
    return result.add(node, f"{role}_outline", on=role)
