"""Points and images through Slicer's own transforms, a slab at a time."""

from typing import Any

import numpy as np
import slicer
import vtk
from slicer.i18n import tr as _
from vtk.util.numpy_support import numpy_to_vtk, vtk_to_numpy

from cictm.geometry.grid import fold_test_lattice
from CICTMRegistrationLib.Scene.Images import Grid, Image, fromVtk, move, toVtk
from CICTMRegistrationLib.Steps import Progress, Steps

_VOXELS_PER_SLAB = 500_000


def between(source: Any, target: Any) -> Any:
    """The transform of points from below one transform node to below another. None stands for the world."""
    transform = vtk.vtkGeneralTransform()
    slicer.vtkMRMLTransformNode.GetTransformBetweenNodes(source, target, transform)
    return transform


def chain(*steps: Any) -> Any:
    """VTK transforms and 4×4 arrays, applied to a point from first to last. It is a `vtkTransform` if it is linear."""
    general, linear = vtk.vtkGeneralTransform(), vtk.vtkTransform()
    general.PostMultiply()
    for step in steps:
        general.Concatenate(slicer.util.vtkMatrixFromArray(step) if isinstance(step, np.ndarray) else step)
    return linear if slicer.vtkMRMLTransformNode.IsGeneralTransformLinear(general, linear) else general


def matrixOf(transform: Any) -> np.ndarray | None:
    """4×4, or None if the transform warps."""
    simplest = chain(transform)
    return slicer.util.arrayFromVTKMatrix(simplest.GetMatrix()) if simplest.IsA("vtkTransform") else None


def ancestors(node: Any) -> list[Any]:
    """The transform nodes above a node, nearest first."""
    parent = node.GetParentTransformNode()
    return [] if parent is None else [parent, *ancestors(parent)]


def follow(transform: Any, points: np.ndarray) -> np.ndarray:
    """Where a VTK transform takes [n, 3] points."""
    before, after = vtk.vtkPoints(), vtk.vtkPoints()
    before.SetData(numpy_to_vtk(np.ascontiguousarray(points, float), deep=True))
    after.SetDataTypeToDouble()
    transform.TransformPoints(before, after)
    return vtk_to_numpy(after.GetData()).reshape(-1, 3).copy()


def resample(image: Image, target: Grid, *toImage: Any, smooth: bool, fill: float = 0) -> Steps[Image]:
    """`image` on `target`, and `fill` beyond its own extent. `toImage` takes the target's RAS points to the image's.

    With `smooth` it is trilinear and gives float32. Otherwise each voxel takes the nearest one's value and type.
    """
    reslice = vtk.vtkImageReslice()
    reslice.SetInputData(toVtk(image.voxels))
    reslice.SetResliceTransform(chain(target.toRas, *toImage, np.linalg.inv(image.toRas)))
    reslice.SetOutputOrigin(0, 0, 0)
    reslice.SetOutputSpacing(1, 1, 1)
    reslice.SetBackgroundLevel(fill)
    if smooth:
        reslice.SetInterpolationModeToLinear()
        reslice.SetOutputScalarType(vtk.VTK_FLOAT)
    depth, height, width = target.shape
    voxels = np.empty(target.shape, np.float32 if smooth else image.voxels.dtype)
    slices = max(1, _VOXELS_PER_SLAB // (height * width))
    for first in range(0, depth, slices):
        reslice.SetOutputExtent(0, width - 1, 0, height - 1, first, min(first + slices, depth) - 1)
        reslice.UpdateWholeExtent()
        voxels[first : first + slices] = fromVtk(reslice.GetOutput())
        yield Progress(_("Resampling"), first / depth)
    return Image(voxels, target.toRas)


def resampleWithGaps(image: Image, target: Grid, *toImage: Any) -> Steps[Image]:
    """The same by normalised convolution: trilinear among the finite voxels alone, as float32.

    A result is NaN exactly where its nearest voxel is not finite or lies beyond the image, so gaps keep their size.
    """
    present = np.isfinite(image.voxels)
    marks = Image(present.view(np.uint8), image.toRas)
    sums = yield from resample(Image(np.where(present, image.voxels, 0), image.toRas), target, *toImage, smooth=True)
    weights = yield from resample(marks, target, *toImage, smooth=True)
    known = yield from resample(marks, target, *toImage, smooth=False)
    voxels = np.full(target.shape, np.nan, np.float32)
    np.divide(sums.voxels, weights.voxels, out=voxels, where=known.voxels > 0)
    return Image(voxels, target.toRas)


def sampleTransform(node: Any, scan: Grid) -> Steps[Image]:
    """The displacements from the world to below a transform node, which is the direction that resamples an image.

    They are taken on the `fold_test_lattice` of a scan.
    """
    (shape, toRas), transform = fold_test_lattice(*scan), chain(between(None, node))
    plane = move(toRas, np.indices((1, *shape[1:])).reshape(3, -1).T[:, ::-1])
    field = np.empty((*shape, 3), np.float32)
    for k, vectors in enumerate(field):
        points = plane + k * toRas[:3, 2]
        vectors[:] = (follow(transform, points) - points).reshape(vectors.shape)
        yield Progress(_("Reading the transform"), 0.7 * k / len(field))
    return Image(field, toRas)
