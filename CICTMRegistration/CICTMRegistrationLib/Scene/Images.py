"""Arrays as nodes and nodes as arrays. No storage node is involved, so no node points at a file."""

from itertools import product
from typing import Any, NamedTuple

import numpy as np
import slicer
import vtk
from vtk.util.numpy_support import numpy_to_vtk, vtk_to_numpy


class Grid(NamedTuple):
    """A shape [k, j, i], and the 4×4 matrix from (i, j, k) to RAS mm."""

    shape: tuple[int, ...]
    toRas: np.ndarray

    def footprint(self) -> list[float]:
        """Where it lies, in mm, whatever the order of its slices, which Slicer may reverse on loading."""
        corners = move(self.toRas, np.array(list(product((0, 1), repeat=3))) * self.shape[::-1] - 0.5)
        return np.sort(corners, axis=0).ravel().tolist()

    def nearest(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For [n, 3] RAS points: the nearest voxels' indices as [n, 3] (k, j, i), and whether each is in the grid."""
        indices = np.round(move(np.linalg.inv(self.toRas), points)).astype(int)[:, ::-1]
        return indices, np.asarray(((indices >= 0) & (indices < self.shape)).all(axis=1))


class Image(NamedTuple):
    """Voxels indexed [k, j, i], with a last axis of RAS mm in a field, and the matrix from (i, j, k) to RAS mm."""

    voxels: np.ndarray
    toRas: np.ndarray

    @property
    def grid(self) -> Grid:
        return Grid(self.voxels.shape[:3], self.toRas)


def move(matrix: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Apply a 4×4 matrix to [n, 3] points."""
    return points @ matrix[:3, :3].T + matrix[:3, 3]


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
