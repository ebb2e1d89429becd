"""Reading any ITK transform, and refusing one that is cut short, which ITK would read without a word."""

import math
import os
from pathlib import Path
from typing import TypeAlias

import numpy as np
import SimpleITK as sitk
import torch
from nibabel.spatialimages import SpatialImage

from cictm.errors import InputError
from cictm.geometry.affines import RAS_TO_LPS
from cictm.geometry.grid import Grid
from cictm.geometry.volume import Volume
from cictm.io import in_memory, itk, limits, nifti, nrrd_metaimage
from cictm.io.lazy_image import DAMAGE
from cictm.io.paths import as_path, is_path, itk_safe_path, subject_of
from cictm.io.transforms import from_file

MappingSource: TypeAlias = str | os.PathLike[str] | sitk.Transform | in_memory.Image

MOST_VECTORS = 2**27

_ITK_READERS = {".nrrd": "NrrdImageIO", ".nhdr": "NrrdImageIO", ".mha": "MetaImageIO", ".mhd": "MetaImageIO"}
_TRANSFORM_SUFFIXES = (".tfm", ".txt", ".mat", ".h5", ".hdf5")
_RAS_INTENT = 1006  # NIfTI's displacement vector
_LPS_INTENT = 1007  # NIfTI's plain vector, as ITK writes a field
_NOT_A_FIELD = "is not an ITK displacement field, which is a 3D image of vectors (in NIfTI: X x Y x Z x 1 x 3)"


def read_mapping(source: MappingSource) -> Volume | sitk.Transform:
    """A displacement field on its own grid, in LPS mm, or any other 3D transform. It moves points as in ITK."""
    subject = subject_of(source, "transform")
    try:
        with np.errstate(all="ignore"):  # a header's infinities are refused, not warned about
            return _from_file(as_path(source)) if is_path(source) else _from_memory(source)
    except InputError as error:
        raise InputError(f"{subject} {error}.") from None
    except PermissionError:
        raise InputError(f"{subject} cannot be opened: permission denied.") from None
    except (*DAMAGE, RuntimeError):
        raise InputError(f"{subject} cannot be read: it is damaged, cut short, or not in ITK's format.") from None


def field_of(image: sitk.Image) -> Volume:
    """An image of displacements in LPS mm as a [3, z, y, x] volume."""
    grid = _itk_field_grid(image, image.GetNumberOfComponentsPerPixel())
    vectors = np.moveaxis(sitk.GetArrayViewFromImage(image), -1, 0)
    return Volume(torch.from_numpy(np.array(vectors, np.float32, order="C")), grid)


def _from_memory(given: object) -> Volume | sitk.Transform:
    if isinstance(given, SpatialImage):
        return _nifti_field(in_memory.as_nifti(given))
    if in_memory.is_image(given):
        return field_of(in_memory.as_itk(given))
    if not isinstance(given, sitk.Transform):
        raise InputError(
            f"is of the type {type(given).__name__}; give a path, a SimpleITK transform, "
            f"or {in_memory.KINDS} of displacements"
        )
    if given.GetDimension() != 3:
        raise InputError("is not a 3D transform")
    if given.GetTransformEnum() == sitk.sitkDisplacementField:
        return field_of(sitk.DisplacementFieldTransform(given).GetDisplacementField())
    return given


def _from_file(path: Path) -> Volume | sitk.Transform:
    if not path.is_file():
        raise InputError(
            "is a folder; give one file, such as its forward.nii.gz" if path.is_dir() else "does not exist"
        )
    path.open("rb").close()  # ITK does not tell a file that it may not open from a damaged one
    if path.suffix.lower() in _TRANSFORM_SUFFIXES:
        return _from_memory(from_file(path))
    if path.name.lower().endswith(nifti.SINGLE_SUFFIXES):
        return _nifti_field(nifti.open_file(path))
    if path.suffix.lower() not in _ITK_READERS:
        raise InputError("is neither a .tfm, .txt, .mat or .h5 file nor a NIfTI, NRRD or MHA field, by its name")
    reader = sitk.ImageFileReader()
    reader.SetImageIO(_ITK_READERS[path.suffix.lower()])
    with itk_safe_path(path) as name:
        reader.SetFileName(name)
        reader.ReadImageInformation()
        _itk_field_grid(reader, reader.GetNumberOfComponents())
        nrrd_metaimage.check_whole(path)
        return field_of(reader.Execute())


def _nifti_field(image: nifti.Nifti) -> Volume:
    """[3, z, y, x] displacements in LPS mm. ITK's reader would put zeros in the place of NaN and of a missing end."""
    intent = int(image.header["intent_code"])
    if image.size[3:] != [1, 3] or intent not in (_RAS_INTENT, _LPS_INTENT):
        raise InputError(_NOT_A_FIELD)
    _check_field_grid(image.grid)
    image.check_forms_agree()
    field = image.as_volume()
    if intent == _RAS_INTENT:
        field.data.mul_(torch.tensor(np.diag(RAS_TO_LPS)[:3], dtype=torch.float32).view(3, 1, 1, 1))
    return field


def _itk_field_grid(header: sitk.Image | sitk.ImageFileReader, components: int) -> Grid:
    is_real = header.GetPixelID() in (sitk.sitkVectorFloat32, sitk.sitkVectorFloat64)
    if header.GetDimension() != 3 or components != 3 or not is_real:
        raise InputError(_NOT_A_FIELD)
    grid = itk.grid_of(header)
    _check_field_grid(grid)
    return grid


def _check_field_grid(grid: Grid) -> None:
    if min(grid.shape) < 3 or math.prod(grid.shape) > MOST_VECTORS:
        described = " x ".join(map(str, grid.size))
        raise InputError(f"has {described} vectors; at least 3 each way and at most {MOST_VECTORS:,} can be tested")
    if not np.isfinite(grid.matrix).all() or grid.voxel_volume < 1e-6:
        raise InputError(limits.IMPOSSIBLE)
