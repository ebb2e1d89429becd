"""Applying a result to a volume, a segmentation or a markup, which the panel calls carrying it across."""

from typing import Any, NamedTuple

import numpy as np
from slicer.i18n import tr as _

from cictm.geometry.affines import apply_affine
from cictm.geometry.grid import Grid
from cictm.io.fill_value import default_fill
from cictm.io.input_space import MOST_OUTSIDE, ScanMask, fits_target_better
from cictm.io.labels import looks_like_labels, restore_labels
from CICTMRegistrationLib.Scene import Images, Spaces, Transforms
from CICTMRegistrationLib.Scene.Images import Image, addNode, addVolume, imageOf, windowOf
from CICTMRegistrationLib.Scene.RegistrationResult import RegistrationResult
from CICTMRegistrationLib.Scene.Transforms import between, resample, transformPoints
from CICTMRegistrationLib.Tasks import Steps, UserError

# A region of interest or a plane cannot be bent.
MARKUPS = tuple(f"vtkMRMLMarkups{kind}Node" for kind in ("Fiducial", "Line", "Angle", "Curve", "ClosedCurve"))
KINDS = ("vtkMRMLScalarVolumeNode", "vtkMRMLLabelMapVolumeNode", "vtkMRMLSegmentationNode", *MARKUPS)
_SAMPLES = 50_000
_OTHER = {"fixed": "moving", "moving": "fixed"}


class TransformedCopy(NamedTuple):
    """A new node on the other scan, and what the user should know about it."""

    node: Any
    notices: list[str]


class _DirectedResult:
    """A result from the source scan's world to the target's, in RAS mm. Each direction has its own field."""

    def __init__(self, result: RegistrationResult, onto: str) -> None:
        images = result.essentials()
        result.restoreInterpolation()
        toScan = {"moving": result.need("forward"), "fixed": result.need("inverse")}
        self.toSource = toScan[_OTHER[onto]].GetTransformFromParent()
        self.toTarget = toScan[onto].GetTransformFromParent()
        self.target = images[f"{onto}_mask"].grid
        self.sourceBrain = ScanMask(*images[f"{_OTHER[onto]}_mask"])
        self.targetBrain = ScanMask(*images[f"{onto}_mask"])


def applyTransform(result: RegistrationResult, node: Any, onto: str) -> Steps[TransformedCopy]:
    """Copy a node, from where Slicer shows it, onto the fixed or the moving scan. The copy goes into the result."""
    if (scan := result.node(onto)) and Spaces.liesOn(node, scan, result.node(_OTHER[onto])):
        raise UserError(_("That lies on this scan already. Did you mean the other direction?"))
    if {result.node("forward"), result.node("inverse")} & set(Transforms.ancestors(node)):
        raise UserError(_("That is under this result's transform, and would be moved twice. Take it out first."))
    for role in filter(result.node, _OTHER):
        result.scan(role)
    directed = _DirectedResult(result, onto)
    name = (_("{name} on fixed") if onto == "fixed" else _("{name} on moving")).format(name=node.GetName())
    if node.IsA("vtkMRMLMarkupsNode"):
        copy, notices = _markups(node, directed, name)
    elif node.IsA("vtkMRMLSegmentationNode"):
        copy, notices = yield from _segmentation(node, directed, name, result.node(onto) or result.node(f"{onto}_mask"))
    else:
        copy, notices = yield from _volume(node, directed, name)
    if result.report["verdict"] == "fail":
        notices.insert(0, _("This result failed its checks, so do not trust the copy."))
    if result.hidesChange:
        notices.append(
            _("The scans appear to be of one person, and the copy is reshaped: do not measure change on it.")
        )
    return TransformedCopy(result.add(copy, on=onto), notices)


def _markups(node: Any, directed: _DirectedResult, name: str) -> TransformedCopy:
    numbers = range(node.GetNumberOfControlPoints())
    placed = [n for n in numbers if node.GetNthControlPointPositionStatus(n) == node.PositionDefined]
    if not placed:
        raise UserError(_("That has no points."))
    points = np.array([node.GetNthControlPointPositionWorld(n) for n in placed])
    copy = addNode(node.GetClassName(), name)
    _drawAs(copy, node)
    before = copy.StartModify()
    copy.CopyContent(node)
    for n, point in zip(placed, transformPoints(directed.toTarget, points), strict=True):
        copy.SetNthControlPointPosition(n, *point)
    copy.EndModify(before)
    outside = np.count_nonzero(~directed.sourceBrain.holds(points))
    notice = _("{count} of {total} points lie outside the registered brain, where positions are only approximate.")
    return TransformedCopy(copy, [notice.format(count=outside, total=len(points))] if outside else [])


def _volume(node: Any, directed: _DirectedResult, name: str) -> Steps[TransformedCopy]:
    if node.GetImageData() is None or node.GetImageData().GetNumberOfScalarComponents() != 1:
        raise UserError(_("That volume must have one value per voxel."))
    image = imageOf(node)
    parent = node.GetParentTransformNode()
    isLabelMap = node.IsA("vtkMRMLLabelMapVolumeNode")
    labels = isLabelMap or looks_like_labels(image.voxels)
    if labels:
        image = Image(restore_labels(image.voxels), image.toRas)
    notices = _whereItLies([image], parent, directed, labels)
    toImage = directed.toSource, between(None, parent)
    if labels or np.isfinite(image.voxels).all():
        fill = 0 if isLabelMap else default_fill(image.voxels, is_label_map=labels)
        resampled = yield from resample(image, directed.target, *toImage, smooth=not labels, fill=fill)
    else:
        resampled = yield from Transforms.resampleWithGaps(image, directed.target, *toImage)
    if np.isnan(resampled.voxels).any():
        notices.append(_("Where it has no data, the copy holds NaN, which was not blended into the rest."))
    if labels:
        notices += _whatWasLost([image], [resampled])
    if labels and not isLabelMap:
        notices.append(_("It looks like a label map, so its values were kept as they are, without blending."))
    copy = addVolume(resampled, name, node.GetClassName(), None if isLabelMap else windowOf(node))
    if node.GetDisplayNode() is not None:
        copy.GetDisplayNode().SetAndObserveColorNodeID(node.GetDisplayNode().GetColorNodeID())
    return TransformedCopy(copy, notices)


def _segmentation(node: Any, directed: _DirectedResult, name: str, scan: Any) -> Steps[TransformedCopy]:
    segmentation = Images.asLabelmaps(node)
    parent = node.GetParentTransformNode()
    layers = [layer for layer, _values in Images.layersOf(segmentation)]
    if not layers:
        raise UserError(_("That segmentation is empty."))
    before = [Image(image.voxels.copy(), image.toRas) for image in map(Images.imageOfLayer, layers)]
    for layer, image in zip(layers, before, strict=True):
        resampled = yield from resample(image, directed.target, directed.toSource, between(None, parent), smooth=False)
        Images.fillLayer(layer, resampled)
    copy = addNode(node.GetClassName(), name)
    copy.GetSegmentation().DeepCopy(segmentation)  # this announces each segment, which the Data module waits for
    copy.SetReferenceImageGeometryParameterFromVolumeNode(scan)
    _drawAs(copy, node)
    after = list(map(Images.imageOfLayer, layers))
    return TransformedCopy(copy, _whereItLies(before, parent, directed, labels=True) + _whatWasLost(before, after))


def _drawAs(copy: Any, node: Any) -> None:
    """Give a copy the look of `node`, in every view."""
    copy.CreateDefaultDisplayNodes()
    if node.GetDisplayNode() is not None:
        copy.GetDisplayNode().CopyContent(node.GetDisplayNode())
        copy.GetDisplayNode().RemoveAllViewNodeIDs()
        copy.GetDisplayNode().SetVisibility(True)


def _whereItLies(images: list[Image], parent: Any, directed: _DirectedResult, labels: bool) -> list[str]:
    """Notices on images below the transform node `parent`. Of a scan only the brain counts: every head has a neck."""
    points = _markedPoints(images, parent)
    toWorld = Transforms.matrixOf(between(parent, None))
    grid = None if toWorld is None else Grid(images[0].voxels.shape, toWorld @ images[0].toRas)
    notices = []
    if fits_target_better(grid, points, directed.sourceBrain, directed.targetBrain):
        notices.append(_("This is probably the wrong direction: it seems to lie on that scan already. Try the other."))
    near = directed.sourceBrain.is_near(points)
    if labels or not near.any():
        if np.count_nonzero(~near) > MOST_OUTSIDE * len(points):
            outside = _("{share} % of it lies outside the registered brain, where positions are only approximate.")
            notices.append(outside.format(share=_percent(~near)))
        cutOff = _("{share} % of it falls beyond the other scan, and was cut off.")
    else:
        points = points[directed.sourceBrain.holds(points)]
        cutOff = _("{share} % of the brain in it falls beyond the other scan, and was cut off.")
    inside = directed.target.contains(transformPoints(directed.toTarget, points))
    if not inside.all():
        notices.append(cutOff.format(share=_percent(~inside)))
    return notices


def _markedPoints(images: list[Image], parent: Any) -> np.ndarray:
    """[n, 3] in the world's RAS mm: an even sample of the voxels that are neither zero nor missing."""
    marked = [np.flatnonzero(_isMarked(image)) for image in images]
    stride = 1 + sum(map(len, marked)) // _SAMPLES
    own = [
        apply_affine(image.toRas, np.column_stack(np.unravel_index(indices[::stride], image.voxels.shape)[::-1]))
        for image, indices in zip(images, marked, strict=True)
    ]
    return transformPoints(between(parent, None), np.concatenate(own))


def _isMarked(image: Image) -> np.ndarray:
    return (image.voxels != 0) & np.isfinite(image.voxels)


def _percent(where: np.ndarray) -> int:
    return max(1, round(100 * where.mean()))


def _whatWasLost(before: list[Image], after: list[Image]) -> list[str]:
    total, kept = (sum(len(np.unique(each.voxels[_isMarked(each)])) for each in images) for images in (before, after))
    notice = _("{count} of {total} labels are missing from the copy: too small for its voxels, or cut off.")
    return [notice.format(count=total - kept, total=total)] if kept < total else []
