"""Transform nodes whose FromParent direction, as in `sitk.Resample`, is x ↦ affine·(x + residual(x)) in RAS mm.

The residual is zero at its edges, so the node holds everywhere, and is smaller than one field over the whole scan.
"""

from typing import Any

import numpy as np
import slicer
import vtk

from CICTMRegistrationLib.Scene.Images import Image, addNode, fromVtk, toVtk


def addTransform(affine: np.ndarray | None, residual: Image | None, name: str) -> Any:
    """A linear, a grid or a composite transform node, according to the parts given."""
    if residual is None:
        node = addNode("vtkMRMLLinearTransformNode", name)
        node.SetMatrixTransformFromParent(slicer.util.vtkMatrixFromArray(affine))
        return node
    transform = _grid(residual)
    if affine is not None:
        linear, grid, transform = vtk.vtkTransform(), transform, vtk.vtkGeneralTransform()
        linear.SetMatrix(slicer.util.vtkMatrixFromArray(affine))
        transform.Concatenate(linear)
        transform.Concatenate(grid)  # the last to be joined is the first to act
    node = addNode("vtkMRMLGridTransformNode" if affine is None else "vtkMRMLTransformNode", name)
    node.SetAndObserveTransformFromParent(transform)
    return node


def partsOf(node: Any) -> tuple[np.ndarray, Image | None] | None:
    """The affine and a view of the residual, if any. None once the node has another form, as after Invert."""
    parts, affine = _flattened(node), np.eye(4)
    grid = parts.pop(0) if parts and parts[0].IsA("vtkOrientedGridTransform") else None
    if (grid is not None and grid.GetInverseFlag()) or not all(part.IsA("vtkLinearTransform") for part in parts):
        return None
    for part in parts:
        affine = slicer.util.arrayFromVTKMatrix(part.GetMatrix()) @ affine
    if grid is None:
        return affine, None
    vectors, toRas = grid.GetDisplacementGrid(), slicer.util.arrayFromVTKMatrix(grid.GetGridDirectionMatrix())
    toRas[:3, :3] *= vectors.GetSpacing()
    toRas[:3, 3] = vectors.GetOrigin()
    return affine, Image(fromVtk(vectors), toRas)


def interpolateLinearly(node: Any) -> None:
    """As ITK does, and as the test for folds assumes. Slicer loads every grid as cubic."""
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
    spacing = np.linalg.norm(field.toRas[:3, :3], axis=0)
    axes = np.eye(4)
    axes[:3, :3] = field.toRas[:3, :3] / spacing
    vectors = toVtk(field.voxels, copy=True)
    vectors.SetSpacing(spacing)
    vectors.SetOrigin(field.toRas[:3, 3])
    grid = slicer.vtkOrientedGridTransform()
    grid.SetDisplacementGridData(vectors)
    grid.SetGridDirectionMatrix(slicer.util.vtkMatrixFromArray(axes))
    grid.SetInterpolationModeToLinear()
    return grid
