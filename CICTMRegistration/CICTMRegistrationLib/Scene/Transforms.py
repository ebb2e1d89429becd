"""Slicer's transforms: chaining them, taking points and images through them, and a result's transform nodes."""

from typing import Any, NamedTuple

import numpy as np
import slicer
import vtk
from slicer.i18n import tr as _
from vtk.util.numpy_support import numpy_to_vtk, vtk_to_numpy

from cictm.geometry.grid import Grid
from CICTMRegistrationLib.Scene.Images import Image, addNode, fromVtk, toVtk
from CICTMRegistrationLib.Tasks import Progress, Steps

_VOXELS_PER_SLAB = 500_000


class TransformParts(NamedTuple):
    """A node's FromParent direction, which resamples an image, as x ↦ affine·(x + residual(x)) in RAS mm.

    The residual is zero at its edges, so the node holds everywhere, and is smaller than one field over the whole scan.
    """

    affine: np.ndarray
    residual: Image | None


def between(source: Any, target: Any) -> Any:
    """The transform of points from below one transform node to below another. None stands for the world."""
    transform = vtk.vtkGeneralTransform()
    slicer.vtkMRMLTransformNode.GetTransformBetweenNodes(source, target, transform)
    return transform


def chain(*steps: Any) -> Any:
    """VTK transforms and 4×4 arrays, applied to a point from first to last. It is a `vtkTransform` if it is linear."""
    general = vtk.vtkGeneralTransform()
    general.PostMultiply()
    for step in steps:
        general.Concatenate(slicer.util.vtkMatrixFromArray(step) if isinstance(step, np.ndarray) else step)
    linear = vtk.vtkTransform()
    return linear if slicer.vtkMRMLTransformNode.IsGeneralTransformLinear(general, linear) else general


def matrixOf(transform: Any) -> np.ndarray | None:
    """A VTK transform's 4×4 matrix, or None if it is not linear."""
    simplest = chain(transform)
    return slicer.util.arrayFromVTKMatrix(simplest.GetMatrix()) if simplest.IsA("vtkTransform") else None


def ancestors(node: Any) -> list[Any]:
    """The transform nodes above a node, nearest first."""
    parent = node.GetParentTransformNode()
    return [] if parent is None else [parent, *ancestors(parent)]


def transformPoints(transform: Any, points: np.ndarray) -> np.ndarray:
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
    reslice.SetResliceTransform(chain(target.matrix, *toImage, np.linalg.inv(image.toRas)))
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
    return Image(voxels, target.matrix)


def resampleWithGaps(image: Image, target: Grid, *toImage: Any) -> Steps[Image]:
    """`image` on `target` by normalised convolution: trilinear among the finite voxels alone, as float32.

    A result is NaN exactly where its nearest voxel is not finite or lies beyond the image, so gaps keep their size.
    """
    present = np.isfinite(image.voxels)
    marks = Image(present.view(np.uint8), image.toRas)
    sums = yield from resample(Image(np.where(present, image.voxels, 0), image.toRas), target, *toImage, smooth=True)
    weights = yield from resample(marks, target, *toImage, smooth=True)
    known = yield from resample(marks, target, *toImage, smooth=False)
    voxels = np.full(target.shape, np.nan, np.float32)
    np.divide(sums.voxels, weights.voxels, out=voxels, where=known.voxels > 0)
    return Image(voxels, target.matrix)


def sampleTransform(node: Any, scan: Grid) -> Steps[Image]:
    """The displacements from the world to below a transform node, which is the direction that resamples an image.

    They are taken on the `fold_test_grid` of a scan.
    """
    grid = scan.fold_test_grid()
    transform = chain(between(None, node))
    plane = Grid((1, *grid.shape[1:]), grid.matrix).voxel_centres().reshape(-1, 3)
    field = np.empty((*grid.shape, 3), np.float32)
    for k, vectors in enumerate(field):
        points = plane + k * grid.matrix[:3, 2]
        vectors[:] = (transformPoints(transform, points) - points).reshape(vectors.shape)
        yield Progress(_("Reading the transform"), 0.7 * k / len(field))
    return Image(field, grid.matrix)


def addTransform(affine: np.ndarray | None, residual: Image | None, name: str) -> Any:
    """A linear, a grid or a composite transform node, according to which `TransformParts` are given."""
    if residual is None:
        node = addNode("vtkMRMLLinearTransformNode", name)
        node.SetMatrixTransformFromParent(slicer.util.vtkMatrixFromArray(affine))
        return node
    transform = grid = _grid(residual)
    if affine is not None:
        linear = vtk.vtkTransform()
        linear.SetMatrix(slicer.util.vtkMatrixFromArray(affine))
        transform = vtk.vtkGeneralTransform()
        transform.Concatenate(linear)
        transform.Concatenate(grid)  # the last to be joined is the first to act
    node = addNode("vtkMRMLGridTransformNode" if affine is None else "vtkMRMLTransformNode", name)
    node.SetAndObserveTransformFromParent(transform)
    return node


def partsOf(node: Any) -> TransformParts | None:
    """The affine and a view of the residual, if any. None once the node has another form, as after Invert."""
    parts = _flattened(node)
    grid = parts.pop(0) if parts and parts[0].IsA("vtkOrientedGridTransform") else None
    if (grid is not None and grid.GetInverseFlag()) or not all(part.IsA("vtkLinearTransform") for part in parts):
        return None
    affine = np.eye(4)
    for part in parts:
        affine = slicer.util.arrayFromVTKMatrix(part.GetMatrix()) @ affine
    if grid is None:
        return TransformParts(affine, None)
    vectors = grid.GetDisplacementGrid()
    toRas = slicer.util.arrayFromVTKMatrix(grid.GetGridDirectionMatrix())
    toRas[:3, :3] *= vectors.GetSpacing()
    toRas[:3, 3] = vectors.GetOrigin()
    return TransformParts(affine, Image(fromVtk(vectors), toRas))


def interpolateLinearly(node: Any) -> None:
    """Make a node's fields trilinear, as in ITK and in the test for folds. Slicer loads every one as cubic."""
    for part in _flattened(node):
        if part.IsA("vtkOrientedGridTransform"):
            part.SetInterpolationModeToLinear()


def _flattened(node: Any) -> list[Any]:
    """The parts of the FromParent direction, in the order in which they act."""
    collection = vtk.vtkCollection()
    slicer.vtkMRMLTransformNode.FlattenGeneralTransform(collection, node.GetTransformFromParent())
    parts = [collection.GetItemAsObject(index) for index in range(collection.GetNumberOfItems())]
    for part in parts:
        part.Update()
    return parts


def _grid(field: Image) -> Any:
    axes = np.eye(4)
    axes[:3, :3] = field.grid.direction
    vectors = toVtk(field.voxels, copy=True)
    vectors.SetSpacing(field.grid.spacing)
    vectors.SetOrigin(field.toRas[:3, 3])
    grid = slicer.vtkOrientedGridTransform()
    grid.SetDisplacementGridData(vectors)
    grid.SetGridDirectionMatrix(slicer.util.vtkMatrixFromArray(axes))
    grid.SetInterpolationModeToLinear()
    return grid
