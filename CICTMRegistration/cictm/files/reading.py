"""Reading a scan and refusing one that cannot be registered. docs/input.md has the rules."""

import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeAlias, cast

import numpy as np
import SimpleITK as sitk
from isal import isal_zlib
from nibabel.spatialimages import HeaderDataError
from nibabel.wrapstruct import WrapStructError

from cictm import resources
from cictm.errors import InputError
from cictm.files import dicom, limits, mgh, nifti, text_headers
from cictm.files.paths import as_path
from cictm.files.stored import Stored
from cictm.geometry import Grid, Volume
from cictm.geometry.affines import affine

Source: TypeAlias = str | os.PathLike[str] | sitk.Image

# Other formats, such as VTK and TIFF, lose the orientation, and a brain does not show which side is left.
_READERS = {
    (".nii", ".nii.gz"): nifti.read_single,
    (".hdr", ".hdr.gz", ".img", ".img.gz"): nifti.read_pair,
    (".mgz", ".mgh", ".mgh.gz"): mgh.read,
    (".nrrd", ".nhdr"): text_headers.read_nrrd,
    (".mha", ".mhd"): text_headers.read_metaimage,
}
_FORMATS = "NIfTI, NRRD, MHA, MGZ or DICOM"
_DAMAGE = (
    OSError,
    EOFError,
    ValueError,
    KeyError,
    OverflowError,
    zlib.error,
    cast(type[Exception], isal_zlib.error),  # its stub declares an instance
    HeaderDataError,
    WrapStructError,
)


def path_of(source: Source | sitk.Transform | None) -> Path | None:
    """The file or folder behind a source, if it has one. `mni152` names the bundled template."""
    if source is None or isinstance(source, sitk.Image | sitk.Transform):
        return None
    return resources.TEMPLATE if str(source).lower() == resources.TEMPLATE_ALIAS else as_path(source)


def read_image(source: Source, role: str, *, is_mask: bool = False) -> Volume:
    """One 3D image from a file, a DICOM folder or a SimpleITK image: its own voxels and intensities, in LPS mm.

    Voxels that are NaN or infinite take the image's lowest value, or 0 in a mask. `role`, such as "fixed scan", names
    the image in errors.
    """
    return read_scan(source, role, is_mask=is_mask)[0]


def read_scan(source: Source, role: str, *, is_mask: bool = False) -> tuple[Volume, bool]:
    """The same, and whether it is marked as a study's template."""
    with _naming(source, role):
        stored = _open(source)
        voxels = _loaded(stored, np.dtype(np.float32))
        if stored.dtype.kind == "f":
            _replace_non_finite(voxels, is_mask)
        if not is_mask and voxels.min() == voxels.max():
            raise InputError("is empty: every voxel has the same value")
    return Volume.from_array(voxels, stored.grid), stored.is_average


def read_voxels(source: Source, role: str) -> tuple[np.ndarray, Grid]:
    """The same as a [z, y, x] array of the stored type, with nothing replaced, and its grid (LPS mm).

    Values that the header rescales come as floats.
    """
    with _naming(source, role):
        stored = _open(source)
        return _loaded(stored, stored.dtype), stored.grid


def read_grid(source: Source, role: str) -> Grid:
    """Where an image's voxels lie (LPS mm), from its header."""
    with _naming(source, role):
        return _open(source).grid


@contextmanager
def _naming(source: Source, role: str) -> Iterator[None]:
    """Turn what goes wrong into one line about the source. Libraries' own words may quote headers, so they stay out."""
    subject = f"The {role}" if isinstance(source, sitk.Image) else f"The {role} {str(source)!r}"
    try:
        with np.errstate(all="ignore"):  # a header's infinities are refused, not warned about
            yield
    except InputError as error:
        raise InputError(f"{subject} {error}.") from None
    except PermissionError:
        raise InputError(f"{subject} cannot be opened: permission denied.") from None
    except _DAMAGE:
        raise InputError(f"{subject} cannot be read: it is damaged, cut short, or not a {_FORMATS} image.") from None


def _open(source: Source) -> Stored:
    if isinstance(source, sitk.Image):
        return _from_itk(source)
    path = path_of(source)
    if not source or path is None or not path.exists():  # an empty name would mean the current folder
        raise InputError("does not exist")
    if path.is_dir():
        return dicom.read(path)
    if not path.is_file() or not path.stat().st_size:
        raise InputError("is an empty file")
    reader = next((reader for endings, reader in _READERS.items() if path.name.lower().endswith(endings)), None)
    if dicom.has_signature(path) or (reader is None and dicom.may_be(path)):  # a DICOM file can have any name
        return dicom.read(path)
    if reader is None:
        raise InputError(f"is not a {_FORMATS} file")
    return reader(path)


def _from_itk(image: sitk.Image) -> Stored:
    size = image.GetSize()
    limits.check_size(size, image.GetNumberOfComponentsPerPixel())
    steps = (np.reshape(image.GetDirection(), (len(size), len(size))) * image.GetSpacing())[:3, :3]
    grid = limits.checked_grid(size, affine(steps, target=image.GetOrigin()[:3]))
    view = sitk.GetArrayViewFromImage(image)
    if view.dtype.kind not in "uif":
        raise InputError(limits.NOT_REAL)
    marked = image.HasMetaDataKey("intent_name") and image.GetMetaData("intent_name") == nifti.AVERAGE
    return Stored(grid, view.dtype, view.reshape(grid.shape), marked)


def _loaded(stored: Stored, dtype: np.dtype) -> np.ndarray:
    """A new [z, y, x] array. Its pages take memory only as slices arrive."""
    array = np.empty(stored.grid.shape, dtype)
    for target, values in zip(array, stored.slices, strict=True):
        target[:] = values
    return array


def _replace_non_finite(voxels: np.ndarray, is_mask: bool) -> None:
    """In place in a [z, y, x] array, and by slices, which spares a mask of its size."""
    spoiled = [each for each in voxels if not np.isfinite(each).all()]
    lowest = np.inf
    if spoiled and not is_mask:
        lowest = min(each.min(where=np.isfinite(each), initial=np.inf) for each in voxels)
    for each in spoiled:
        each[~np.isfinite(each)] = lowest if np.isfinite(lowest) else 0
