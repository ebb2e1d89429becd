"""Reading any ITK transform, and refusing one that is cut short, which ITK would read without a word."""

import os
from pathlib import Path
from typing import TypeAlias

import numpy as np
import SimpleITK as sitk
import torch

from cictm.errors import InputError
from cictm.files import itk
from cictm.files.paths import as_path, plainly_named
from cictm.files.points import SIGNS
from cictm.files.transforms import from_file
from cictm.files.writing import read_nifti
from cictm.geometry import Grid, Volume

MappingSource: TypeAlias = str | os.PathLike[str] | sitk.Transform | sitk.Image

MOST_VECTORS = 2**27

_FIELD_READERS = {
    **dict.fromkeys((".nii", ".nii.gz"), "NiftiImageIO"),
    **dict.fromkeys((".nrrd", ".nhdr"), "NrrdImageIO"),
    **dict.fromkeys((".mha", ".mhd"), "MetaImageIO"),
}
_TRANSFORM_SUFFIXES = (".tfm", ".txt", ".mat", ".h5", ".hdf5")
_FRAME_BY_INTENT = {1006: "RAS", 1007: "LPS"}
_NOT_A_FIELD = "is not an ITK displacement field, which is a 3D image of vectors (in NIfTI: X x Y x Z x 1 x 3)"


def read_mapping(source: MappingSource) -> Volume | sitk.Transform:
    """A displacement field on its own grid, in LPS mm, or any other 3D transform. It moves points as in ITK."""
    subject = "The transform" if isinstance(source, sitk.Transform | sitk.Image) else f"The transform {str(source)!r}"
    try:
        mapping = source if isinstance(source, sitk.Transform | sitk.Image) else _from_file(as_path(source))
        if isinstance(mapping, sitk.Transform):
            if mapping.GetDimension() != 3:
                raise InputError("is not a 3D transform")
            if mapping.GetTransformEnum() == sitk.sitkDisplacementField:
                mapping = sitk.DisplacementFieldTransform(mapping).GetDisplacementField()
        return field_of(mapping) if isinstance(mapping, sitk.Image) else mapping
    except InputError as error:
        raise InputError(f"{subject} {error}.") from None
    except PermissionError:
        raise InputError(f"{subject} cannot be opened: permission denied.") from None
    except (OSError, ValueError, RuntimeError):
        raise InputError(f"{subject} cannot be read: it is damaged, cut short, or not in ITK's format.") from None


def field_of(image: sitk.Image) -> Volume:
    """An image of displacements in LPS mm as a [3, z, y, x] volume."""
    grid = _field_grid(image, image.GetNumberOfComponentsPerPixel())
    vectors = np.moveaxis(sitk.GetArrayViewFromImage(image), -1, 0)
    return Volume(torch.from_numpy(np.array(vectors, np.float32, order="C")), grid)


def _from_file(path: Path) -> Volume | sitk.Image | sitk.Transform:
    if not path.is_file():
        raise InputError(
            "is a folder; give one file, such as its forward.nii.gz" if path.is_dir() else "does not exist"
        )
    path.open("rb").close()  # ITK does not tell a file that it may not open from a damaged one
    if path.suffix.lower() in _TRANSFORM_SUFFIXES:
        return from_file(path)
    kind = next((kind for suffix, kind in _FIELD_READERS.items() if path.name.lower().endswith(suffix)), None)
    if kind is None:
        raise InputError("is neither a .tfm, .txt, .mat or .h5 file nor a NIfTI, NRRD or MHA field, by its name")
    reader = sitk.ImageFileReader()
    reader.SetImageIO(kind)
    with plainly_named(path) as name:
        reader.SetFileName(name)
        reader.ReadImageInformation()
        grid = _field_grid(reader, reader.GetNumberOfComponents())
        if kind != "NiftiImageIO":
            return reader.Execute()
    vectors, header = read_nifti(path)  # ITK would put zeros in the place of NaN and of a missing end
    if (intent := int(header["intent_code"])) not in _FRAME_BY_INTENT or vectors.shape != (3, *grid.shape):
        raise InputError(_NOT_A_FIELD)
    vectors *= SIGNS[_FRAME_BY_INTENT[intent]].astype(np.float32)[:, None, None, None]
    return Volume(torch.from_numpy(vectors), grid)


def _field_grid(header: sitk.Image | sitk.ImageFileReader, components: int) -> Grid:
    size = header.GetSize()
    if len(size) != 3 or components != 3 or header.GetPixelID() not in (sitk.sitkVectorFloat32, sitk.sitkVectorFloat64):
        raise InputError(_NOT_A_FIELD)
    if min(size) < 3 or np.prod(size, dtype=float) > MOST_VECTORS:
        described = " x ".join(map(str, size))
        raise InputError(f"has {described} vectors; at least 3 each way and at most {MOST_VECTORS:,} can be tested")
    grid = itk.grid_of(header)
    if not np.isfinite(grid.matrix).all() or grid.voxel_volume < 1e-6:
        raise InputError("has an impossible voxel size or orientation in its header")
    return grid
