"""Images that a Python program holds: SimpleITK's, nibabel's and ANTsPy's. Each is checked as its file would be."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Protocol, TypeAlias, TypeGuard, runtime_checkable

import nibabel as nib
import numpy as np
import SimpleITK as sitk
from nibabel.arrayproxy import ArrayProxy
from nibabel.spatialimages import SpatialImage

from cictm.errors import InputError
from cictm.geometry.grid import AVERAGE, SCANNER
from cictm.io import itk, limits, mgh, nifti
from cictm.io.lazy_image import Block, Compression, LazyImage


@runtime_checkable
class AntsImage(Protocol):
    """What is used of `ants.ANTsImage`, so that ANTsPy need not be imported. Its geometry is ITK's: LPS mm."""

    origin: tuple[float, ...]
    spacing: tuple[float, ...]
    direction: np.ndarray
    has_components: bool

    def view(self) -> np.ndarray:
        """The voxels as [x, y, z], or as [component, x, y, z]."""


Image: TypeAlias = sitk.Image | SpatialImage | AntsImage

PATIENT_ID = "0010|0020"  # the key under which ITK keeps that DICOM element
KINDS = "a SimpleITK, nibabel or ANTs image"


@dataclass(frozen=True)
class _Array:
    """A `VoxelStorage` that is loaded already, as [..., z, y, x]. True and false count as 1 and 0."""

    array: np.ndarray

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(np.uint8) if self.array.dtype == bool else self.array.dtype

    def planes(self, shape: tuple[int, ...]) -> Iterator[np.ndarray]:
        return (self.array[index] for index in np.ndindex(shape[:-2]))


def is_image(given: object) -> TypeGuard[Image]:
    """Whether this is an image in memory, rather than a path, points or anything else."""
    return isinstance(given, sitk.Image | SpatialImage | AntsImage)


def read(image: Image) -> LazyImage:
    """One 3D image within the limits of a scan, placed in LPS mm."""
    return as_nifti(image).as_scan() if isinstance(image, SpatialImage) else _from_itk(as_itk(image))


def as_itk(image: sitk.Image | AntsImage) -> sitk.Image:
    """A SimpleITK image itself, or a copy of an ANTs image with the same voxels on the same grid."""
    if isinstance(image, sitk.Image):
        return image
    copy = sitk.GetImageFromArray(image.view().T, isVector=image.has_components)
    copy.SetOrigin(image.origin)
    copy.SetSpacing(image.spacing)
    copy.SetDirection(np.ravel(image.direction).tolist())
    return copy


def as_nifti(image: Any) -> nifti.Nifti:
    """A nibabel image as the NIfTI that holds the same.

    Voxels that nibabel has not loaded are read from their file here, because it would take all the memory that a
    header claims, and would not compare the checksum.
    """
    header = _header_of(image)
    proxy = image.dataobj
    path = _file_behind(proxy)
    if path is None:
        return nifti.Nifti(header, _Array(np.asanyarray(proxy).T))
    if isinstance(image, nib.MGHImage) and path.name.lower().endswith(mgh.SUFFIXES):
        mgh.read(path)  # only the file still says whether its orientation was set
    skip = proxy.offset
    if path.name.lower().endswith(nifti.SINGLE_SUFFIXES):
        skip = skip or header.single_vox_offset
    compression: Compression = "gzip" if path.suffix.lower() in (".gz", ".mgz") else None
    return nifti.Nifti(header, Block(path, proxy.dtype, compression, skip=skip), proxy.slope, proxy.inter)


def _header_of(image: Any) -> nib.Nifti1Header:
    """A copy of a nibabel image's header. As when nibabel saves, an affine that differs from it replaces both forms."""
    if isinstance(image, nib.Nifti1Pair):
        return type(image)(image.dataobj, image.affine, image.header).header
    if isinstance(image, nib.AnalyzeImage):
        raise limits.no_orientation(nifti.ANALYZE)
    if not isinstance(image, nib.MGHImage):
        raise InputError(f"is a {type(image).__name__}; convert it with nibabel.Nifti1Image.from_image")
    if image.affine is None:
        raise limits.no_orientation("it has no affine")
    header = nib.Nifti2Header()
    header.set_data_shape(image.shape)
    header.set_sform(image.affine, SCANNER.sform)
    return header


def _file_behind(voxels: object) -> Path | None:
    """The NIfTI or MGH file from which nibabel would load these voxels, if they are not loaded yet."""
    if not isinstance(voxels, ArrayProxy) or not isinstance(voxels.file_like, str | os.PathLike):
        return None
    path = Path(voxels.file_like)
    return path if path.name.lower().endswith(nifti.SINGLE_SUFFIXES + nifti.PAIR_SUFFIXES + mgh.SUFFIXES) else None


def _from_itk(image: sitk.Image) -> LazyImage:
    limits.check_size(image.GetSize(), image.GetNumberOfComponentsPerPixel())
    kept_from_its_file = ("sform_code", "qform_code", "intent_name", PATIENT_ID)
    fields = {key: image.GetMetaData(key) for key in kept_from_its_file if image.HasMetaDataKey(key)}
    codes = nifti.form_codes(int(fields.get("sform_code", 0)), int(fields.get("qform_code", 0)))
    grid = replace(itk.grid_of(image), codes=codes or SCANNER)
    limits.check_grid(grid)
    view = sitk.GetArrayViewFromImage(image)
    if view.dtype.kind not in "uif":
        raise InputError(limits.NOT_REAL)

    def slices() -> Iterator[np.ndarray]:
        yield from sitk.GetArrayViewFromImage(image).reshape(grid.shape)  # a view does not keep its image alive

    is_average = fields.get("intent_name") == AVERAGE
    return LazyImage(grid, view.dtype, slices(), is_average, patient=fields.get(PATIENT_ID, "").strip())
