"""Conversions between CICTM's geometry and SimpleITK's. Both are LPS mm, with arrays indexed [z, y, x]."""

from pathlib import Path

import numpy as np
import SimpleITK as sitk

from cictm.geometry.affines import affine
from cictm.geometry.grid import Grid
from cictm.geometry.transform import Transform
from cictm.geometry.volume import Volume


def grid_of(image: sitk.Image | sitk.ImageFileReader) -> Grid:
    """The grid of the first three axes of an image, or of a header that has been read."""
    steps = np.reshape(image.GetDirection(), (image.GetDimension(), -1)) * image.GetSpacing()
    return Grid(image.GetSize()[2::-1], affine(steps[:3, :3], target=image.GetOrigin()[:3]))


def to_image(array: np.ndarray, grid: Grid) -> sitk.Image:
    """A copy of a [z, y, x] or [z, y, x, 3] array as an image on a grid without shear."""
    image = sitk.GetImageFromArray(array, isVector=array.ndim == 4)
    image.SetOrigin(grid.matrix[:3, 3].tolist())
    image.SetSpacing(grid.spacing.tolist())
    image.SetDirection(grid.direction.ravel().tolist())
    return image


def to_affine(matrix: np.ndarray) -> sitk.AffineTransform:
    """A 4×4 matrix in LPS mm as a transform that moves points the same way."""
    return sitk.AffineTransform(matrix[:3, :3].ravel().tolist(), matrix[:3, 3].tolist())


def affine_text(matrix: np.ndarray) -> str:
    """A 4×4 matrix in LPS mm as the content of an ITK .tfm file. ITK's own writer cannot open every path."""
    parameters = " ".join(map(repr, to_affine(matrix).GetParameters()))
    header = "#Insight Transform File V1.0\n#Transform 0\nTransform: AffineTransform_double_3_3"
    return f"{header}\nParameters: {parameters}\nFixedParameters: 0 0 0\n"


def read_affine(path: Path) -> np.ndarray:
    """The 4×4 matrix, in LPS mm, in a file that holds `affine_text`. Damage raises a ValueError."""
    parameters = np.array(path.read_text(encoding="ascii").partition("Parameters:")[2].split()[:12], float)
    rows = np.asarray_chkfinite(parameters).reshape(4, 3)
    return affine(rows[:3], target=rows[3])


def to_transform(transform: Transform) -> sitk.Transform:
    """A transform that moves points as `transform` does, everywhere in space."""
    return sitk.CompositeTransform([to_affine(transform.affine), _to_field(transform.residual)])


def _to_field(field: Volume) -> sitk.DisplacementFieldTransform:
    vectors = np.empty((*field.grid.shape, 3))
    for target, plane in zip(vectors, field.data.numpy().swapaxes(0, 1), strict=True):
        np.stack(plane, axis=-1, out=target)
    return sitk.DisplacementFieldTransform(to_image(vectors, field.grid))
