"""Volumes and segmentations as arrays, and back. No storage node is involved, so no node points at a file."""

from typing import Any, NamedTuple

import numpy as np
import slicer
import vtk
from vtk.util.numpy_support import numpy_to_vtk, vtk_to_numpy

from cictm.geometry.grid import Grid

LABELMAP = "Binary labelmap"


class Image(NamedTuple):
    """Voxels indexed [k, j, i], with a last axis of RAS mm in a field, and the matrix from (i, j, k) to RAS mm."""

    voxels: np.ndarray
    toRas: np.ndarray

    @property
    def grid(self) -> Grid:
        """Its voxels' positions. Unlike in the library, the world is RAS."""
        return Grid(self.voxels.shape[:3], self.toRas)


def footprint(grid: Grid) -> list[float]:
    """Where a grid lies, in mm, whatever the order of its slices, which Slicer may reverse on loading."""
    return np.sort(grid.corners, axis=0).ravel().tolist()


def hasFootprint(grid: Grid, expected: list[float]) -> bool:
    """Whether a grid's `footprint` is this one, to the precision that a saved scene keeps."""
    return np.allclose(footprint(grid), expected, rtol=0, atol=0.01)


def toVtk(voxels: np.ndarray, *, copy: bool = False) -> Any:
    """An image whose coordinates are its indices. Without `copy`, it is valid only while the array lives."""
    image = vtk.vtkImageData()
    image.SetDimensions(voxels.shape[2::-1])
    image.GetPointData().SetScalars(numpy_to_vtk(voxels.reshape(np.prod(voxels.shape[:3]), -1), deep=copy))
    return image


def fromVtk(image: Any) -> np.ndarray:
    """A view of an image's voxels."""
    values = vtk_to_numpy(image.GetPointData().GetScalars())
    return values.reshape(*image.GetDimensions()[::-1], *values.shape[1:])


def imageOf(volume: Any) -> Image:
    """A view of a volume node's voxels, placed in its own space: parent transforms are left out."""
    toRas = vtk.vtkMatrix4x4()
    volume.GetIJKToRASMatrix(toRas)
    return Image(fromVtk(volume.GetImageData()), slicer.util.arrayFromVTKMatrix(toRas))


def addNode(kind: str, name: str) -> Any:
    """A new node, under a name that no other node has."""
    return slicer.mrmlScene.AddNewNodeByClass(kind, slicer.mrmlScene.GenerateUniqueName(name))


def addVolume(
    image: Image, name: str, kind: str = "vtkMRMLScalarVolumeNode", window: tuple[float, float] | None = None
) -> Any:
    """A volume node with a copy of the voxels. A `window`, from black to white, saves Slicer the search for one."""
    volume = addNode(kind, name)
    volume.SetIJKToRASMatrix(slicer.util.vtkMatrixFromArray(image.toRas))
    volume.CreateDefaultDisplayNodes()
    if window is not None:
        volume.GetDisplayNode().AutoWindowLevelOff()
        volume.GetDisplayNode().SetWindowLevelMinMax(*window)
    volume.SetAndObserveImageData(toVtk(image.voxels, copy=True))
    return volume


def windowOf(volume: Any) -> tuple[float, float] | None:
    """The intensities that a scalar volume shows as black and as white, if it has been given a display."""
    display = volume and volume.GetDisplayNode()
    return display and (display.GetWindowLevelMin(), display.GetWindowLevelMax())


def asLabelmaps(node: Any) -> Any:
    """A copy of a node's `vtkSegmentation`, held as label images even if it was drawn as surfaces."""
    segmentation = slicer.vtkSegmentation()
    segmentation.DeepCopy(node.GetSegmentation())
    segmentation.CreateRepresentation(LABELMAP)
    segmentation.SetSourceRepresentationName(LABELMAP)
    segmentation.InvalidateNonSourceRepresentations()
    return segmentation


def shownSegments(node: Any) -> list[Image]:
    """Boolean images, in a node's own space, that together mark every segment which is not switched off."""
    # The copy must outlive the loop: as it is freed, it erases segments from the layers that they share.
    segmentation = asLabelmaps(node)
    display = node.GetDisplayNode()
    images = []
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
