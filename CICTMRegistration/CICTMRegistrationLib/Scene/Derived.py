"""Nodes that only one view needs. Each is made when first asked for, and then stays with the result."""

from typing import Any

import numpy as np
import slicer
from slicer.i18n import tr as _

from CICTMRegistrationLib.Scene import Segments
from CICTMRegistrationLib.Scene.Images import Image, addNode, addVolume, imageOf, windowOf
from CICTMRegistrationLib.Scene.Overlays import brainRange
from CICTMRegistrationLib.Scene.Result import Result
from CICTMRegistrationLib.Scene.Sampling import resample
from CICTMRegistrationLib.Steps import atOnce

_SQUARE_MM = 24


def checkerboard(result: Result) -> Any:
    """A volume on the fixed grid that takes blocks from the fixed and the warped scan in turn, at like brightness."""
    if node := result.node("checkerboard"):
        return node
    warped, fixed = result.unchanged("warped"), result.scan("fixed")
    if not (fixed.voxels.shape == warped.voxels.shape and np.allclose(fixed.toRas, warped.toRas, atol=1e-4)):
        fixed = atOnce(resample(fixed, warped.grid, smooth=True))
    ranges = [brainRange(image, imageOf(result.need("displacement"))) for image in (fixed, warped)]
    spacing = np.linalg.norm(warped.toRas[:3, :3], axis=0)[::-1]
    # A block's middle lies at the middle of the grid, where the views open.
    k, j, i = (
        np.round((np.arange(size) - size / 2) * step / _SQUARE_MM) % 2 == 1
        for size, step in zip(warped.voxels.shape, spacing, strict=True)
    )
    board, odd = np.empty(warped.voxels.shape, np.float32), j[:, None] ^ i
    for index, plane in enumerate(board):
        first, second = (
            (image.voxels[index] - np.float32(dark)) / (bright - dark)
            for image, (dark, bright) in zip((fixed, warped), ranges, strict=True)
        )
        plane[:] = np.where(odd ^ k[index], second, first)
    return result.add(addVolume(Image(board, warped.toRas), _("CICTM checkerboard"), window=(0, 1.15)), "checkerboard")


def aligned(result: Result) -> Any:
    """The moving scan on the fixed grid after the affine alone, so that its view can be linked with the others."""
    if node := result.node("aligned"):
        return node
    image = atOnce(resample(result.scan("moving"), result.unchanged("warped").grid, result.affine, smooth=True))
    window = windowOf(result.node("warped"))
    return result.add(addVolume(image, _("CICTM moving after the affine"), window=window), "aligned")


def outline(result: Result, role: str) -> Any:
    """The fixed or moving brain mask as a segmentation. It is a copy, so correcting it leaves the result whole."""
    if node := result.node(f"{role}_outline"):
        return node
    mask = result.unchanged(f"{role}_mask")
    name = _("CICTM fixed brain outline") if role == "fixed" else _("CICTM moving brain outline")
    layer, segment = slicer.vtkOrientedImageData(), slicer.vtkSegment()
    Segments.fillLayer(layer, mask)
    segment.AddRepresentation(Segments.LABELMAP, layer)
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
