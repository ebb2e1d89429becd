"""Segmentation nodes as label images, and back."""

from typing import Any

import numpy as np
import slicer
import vtk

from CICTMRegistrationLib.Scene.Images import Image, fromVtk, toVtk

LABELMAP = "Binary labelmap"


def asLabelmaps(node: Any) -> Any:
    """A copy of a node's `vtkSegmentation`, held as label images even if it was drawn as surfaces."""
    segmentation = slicer.vtkSegmentation()
    segmentation.DeepCopy(node.GetSegmentation())
    segmentation.CreateRepresentation(LABELMAP)
    segmentation.SetSourceRepresentationName(LABELMAP)
    segmentation.InvalidateNonSourceRepresentations()
    return segmentation


def shownImages(node: Any) -> list[Image]:
    """Boolean images, in a node's own space, that together mark every segment which is not switched off."""
    # The copy must outlive the loop: as it is freed, it erases segments from the layers that they share.
    segmentation, display, images = asLabelmaps(node), node.GetDisplayNode(), []
    for layer, values in layersOf(segmentation):
        shown = [value for name, value in values.items() if display is None or display.GetSegmentVisibility(name)]
        image = imageOfLayer(layer)
        images.append(Image(np.isin(image.voxels, shown), image.toRas))
    return images


def layersOf(segmentation: Any) -> list[tuple[Any, dict[str, int]]]:
    """Each label image that has voxels, with the value of each segment in it by ID. Segments may share one."""
    layers: dict[Any, dict[str, int]] = {}
    for identifier in segmentation.GetSegmentIDs():
        segment = segmentation.GetSegment(identifier)
        layer = segment.GetRepresentation(LABELMAP)
        if layer is not None and not layer.IsEmpty():
            layers.setdefault(layer, {})[identifier] = segment.GetLabelValue()
    return list(layers.items())


def imageOfLayer(layer: Any) -> Image:
    """A view of a label image, placed in the segmentation's own space."""
    matrix = vtk.vtkMatrix4x4()
    layer.GetImageToWorldMatrix(matrix)
    toRas = slicer.util.arrayFromVTKMatrix(matrix)
    toRas[:, 3] = toRas @ [*layer.GetExtent()[::2], 1]
    return Image(fromVtk(layer), toRas)


def fillLayer(layer: Any, image: Image) -> None:
    """Replace a label image's voxels and geometry. Only the box around its labels is kept."""
    box = []
    for others in ((1, 2), (0, 2), (0, 1)):
        used = np.flatnonzero(image.voxels.any(axis=others))
        box.append(slice(used[0], used[-1] + 1) if len(used) else slice(0, 1))
    cropped = toVtk(np.ascontiguousarray(image.voxels[tuple(box)]), copy=True)
    cropped.SetExtent([int(end) for span in box[::-1] for end in (span.start, span.stop - 1)])
    layer.ShallowCopy(cropped)
    layer.SetImageToWorldMatrix(slicer.util.vtkMatrixFromArray(image.toRas))
