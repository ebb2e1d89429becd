"""Copies of volumes, segmentations and markups, taken from one scan of a result to the other."""

from typing import Any, NamedTuple

import numpy as np
from slicer.i18n import tr as _

from cictm.io.fill_value import default_fill
from cictm.io.input_space import MOST_OUTSIDE, Lattice, ScanMask, fits_target_better
from cictm.io.labels import looks_like_labels, restore_labels
from CICTMRegistrationLib.Errors import Refusal
from CICTMRegistrationLib.Scene import Segments, Spaces
from CICTMRegistrationLib.Scene.Images import Image, addNode, addVolume, imageOf, move, windowOf
from CICTMRegistrationLib.Scene.Result import Result
from CICTMRegistrationLib.Scene.Sampling import ancestors, between, follow, matrixOf, resample, resampleWithGaps
from CICTMRegistrationLib.Steps import Steps

# A region of interest or a plane cannot be bent.
MARKUPS = tuple(f"vtkMRMLMarkups{kind}Node" for kind in ("Fiducial", "Line", "Angle", "Curve", "ClosedCurve"))
KINDS = ("vtkMRMLScalarVolumeNode", "vtkMRMLLabelMapVolumeNode", "vtkMRMLSegmentationNode", *MARKUPS)
_SAMPLES = 50_000


class Carried(NamedTuple):
    """The copy, the role of the scan that it now lies on, and what the user should know about it."""

    node: Any
    onto: str
    notices: list[str]


class _Way:
    """From one scan's world to the other's, in RAS mm. Each direction has its own field, so none is solved for."""

    def __init__(self, result: Result, onto: str) -> None:
        source, pulling, pushing = (
            ("moving", "forward", "inverse") if onto == "fixed" else ("fixed", "inverse", "forward")
        )
        images = result.essentials()
        result.restoreInterpolation()
        self.backwards, self._onwards = (result.need(role).GetTransformFromParent() for role in (pulling, pushing))
        self.target = images[f"{onto}_mask"].grid
        self.sourceBrain = ScanMask(*images[f"{source}_mask"])
        self.targetBrain = ScanMask(*images[f"{onto}_mask"])

    def onwards(self, points: np.ndarray) -> np.ndarray:
        """Where [n, 3] points land."""
        return follow(self._onwards, points)


def carry(result: Result, node: Any, onto: str) -> Steps[Carried]:
    """Copy a node, from where Slicer shows it, onto the fixed or the moving scan. The copy goes into the result."""
    other = "moving" if onto == "fixed" else "fixed"
    if (scan := result.node(onto)) and Spaces.liesOn(node, scan, result.node(other)):
        raise Refusal(_("That lies on this scan already. Did you mean the other direction?"))
    if {result.node("forward"), result.node("inverse")} & set(ancestors(node)):
        raise Refusal(_("That is under this result's transform, and would be moved twice. Take it out first."))
    for role in filter(result.node, (onto, other)):
        result.scan(role)
    way = _Way(result, onto)
    name = (_("{name} on fixed") if onto == "fixed" else _("{name} on moving")).format(name=node.GetName())
    if node.IsA("vtkMRMLMarkupsNode"):
        copy, notices = _markups(node, way, name)
    elif node.IsA("vtkMRMLSegmentationNode"):
        copy, notices = yield from _segmentation(node, way, name, result.node(onto) or result.node(f"{onto}_mask"))
    else:
        copy, notices = yield from _volume(node, way, name)
    if result.report["verdict"] == "fail":
        notices.insert(0, _("This result failed its checks, so do not trust the copy."))
    if result.report.get("same_person") and result.report["reshaped"]:
        notices.append(
            _("The scans appear to be of one person, and the copy is reshaped: do not measure change on it.")
        )
    return Carried(result.add(copy, on=onto), onto, notices)


def _markups(node: Any, way: _Way, name: str) -> tuple[Any, list[str]]:
    placed = [
        n
        for n in range(node.GetNumberOfControlPoints())
        if node.GetNthControlPointPositionStatus(n) == node.PositionDefined
    ]
    if not placed:
        raise Refusal(_("That has no points."))
    points = np.array([node.GetNthControlPointPositionWorld(n) for n in placed])
    copy = addNode(node.GetClassName(), name)
    _drawAs(copy, node)
    before = copy.StartModify()
    copy.CopyContent(node)
    for n, point in zip(placed, way.onwards(points), strict=True):
        copy.SetNthControlPointPosition(n, *point)
    copy.EndModify(before)
    outside = np.count_nonzero(~way.sourceBrain.holds(points))
    notice = _("{count} of {total} points lie outside the registered brain, where positions are only approximate.")
    return copy, [notice.format(count=outside, total=len(points))] if outside else []


def _volume(node: Any, way: _Way, name: str) -> Steps[tuple[Any, list[str]]]:
    if node.GetImageData() is None or node.GetImageData().GetNumberOfScalarComponents() != 1:
        raise Refusal(_("That volume must have one value per voxel."))
    image = imageOf(node)
    parent = node.GetParentTransformNode()
    isLabelMap = node.IsA("vtkMRMLLabelMapVolumeNode")
    labels = isLabelMap or looks_like_labels(image.voxels)
    if labels:
        image = Image(restore_labels(image.voxels), image.toRas)
    notices = _whereItLies([image], parent, way, labels)
    toImage = way.backwards, between(None, parent)
    if labels or np.isfinite(image.voxels).all():
        fill = 0 if isLabelMap else default_fill(image.voxels, is_label_map=labels)
        carried = yield from resample(image, way.target, *toImage, smooth=not labels, fill=fill)
    else:
        carried = yield from resampleWithGaps(image, way.target, *toImage)
    if np.isnan(carried.voxels).any():
        notices.append(_("Where it has no data, the copy holds NaN, which was not blended into the rest."))
    if labels:
        notices += _whatWasLost([image], [carried])
    if labels and not isLabelMap:
        notices.append(_("It looks like a label map, so its values were kept as they are, without blending."))
    copy = addVolume(carried, name, node.GetClassName(), None if isLabelMap else windowOf(node))
    if node.GetDisplayNode() is not None:
        copy.GetDisplayNode().SetAndObserveColorNodeID(node.GetDisplayNode().GetColorNodeID())
    return copy, notices


def _segmentation(node: Any, way: _Way, name: str, scan: Any) -> Steps[tuple[Any, list[str]]]:
    segmentation, parent = Segments.asLabelmaps(node), node.GetParentTransformNode()
    layers = [layer for layer, _values in Segments.layersOf(segmentation)]
    if not layers:
        raise Refusal(_("That segmentation is empty."))
    before = [Image(image.voxels.copy(), image.toRas) for image in map(Segments.imageOfLayer, layers)]
    for layer, image in zip(layers, before, strict=True):
        carried = yield from resample(image, way.target, way.backwards, between(None, parent), smooth=False)
        Segments.fillLayer(layer, carried)
    copy = addNode(node.GetClassName(), name)
    copy.GetSegmentation().DeepCopy(segmentation)  # this announces each segment, which the Data module waits for
    copy.SetReferenceImageGeometryParameterFromVolumeNode(scan)
    _drawAs(copy, node)
    after = list(map(Segments.imageOfLayer, layers))
    return copy, _whereItLies(before, parent, way, labels=True) + _whatWasLost(before, after)


def _drawAs(copy: Any, node: Any) -> None:
    """Give a copy the look of `node`, in every view."""
    copy.CreateDefaultDisplayNodes()
    if node.GetDisplayNode() is not None:
        copy.GetDisplayNode().CopyContent(node.GetDisplayNode())
        copy.GetDisplayNode().RemoveAllViewNodeIDs()
        copy.GetDisplayNode().SetVisibility(True)


def _whereItLies(images: list[Image], parent: Any, way: _Way, labels: bool) -> list[str]:
    """Notices on images below the transform node `parent`. Of a scan only the brain counts: every head has a neck."""
    points = _markedPoints(images, parent)
    toWorld = matrixOf(between(parent, None))
    lattice = None if toWorld is None else Lattice(images[0].voxels.shape, toWorld @ images[0].toRas)
    notices = []
    if fits_target_better(lattice, points, way.sourceBrain, way.targetBrain):
        notices.append(_("This is probably the wrong direction: it seems to lie on that scan already. Try the other."))
    near = way.sourceBrain.is_near(points)
    if labels or not near.any():
        if np.count_nonzero(~near) > MOST_OUTSIDE * len(points):
            outside = _("{share} % of it lies outside the registered brain, where positions are only approximate.")
            notices.append(outside.format(share=_percent(~near)))
        cutOff = _("{share} % of it falls beyond the other scan, and was cut off.")
    else:
        points = points[way.sourceBrain.holds(points)]
        cutOff = _("{share} % of the brain in it falls beyond the other scan, and was cut off.")
    _indices, inside = way.target.nearest(way.onwards(points))
    if not inside.all():
        notices.append(cutOff.format(share=_percent(~inside)))
    return notices


def _markedPoints(images: list[Image], parent: Any) -> np.ndarray:
    """[n, 3] in the world's RAS mm: an even sample of the voxels that are neither zero nor missing."""
    marked = [np.flatnonzero(_isMarked(image)) for image in images]
    stride = 1 + sum(map(len, marked)) // _SAMPLES
    own = [
        move(image.toRas, np.column_stack(np.unravel_index(indices[::stride], image.voxels.shape)[::-1]))
        for image, indices in zip(images, marked, strict=True)
    ]
    return follow(between(parent, None), np.concatenate(own))


def _isMarked(image: Image) -> np.ndarray:
    return (image.voxels != 0) & np.isfinite(image.voxels)


def _percent(where: np.ndarray) -> int:
    return max(1, round(100 * where.mean()))


def _whatWasLost(before: list[Image], after: list[Image]) -> list[str]:
    counts = [sum(len(np.unique(each.voxels[_isMarked(each)])) for each in images) for images in (before, after)]
    notice = _("{count} of {total} labels are missing from the copy: too small for its voxels, or cut off.")
    return [notice.format(count=counts[0] - counts[1], total=counts[0])] if counts[1] < counts[0] else []
