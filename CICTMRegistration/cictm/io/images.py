"""Reading a scan and refusing one that cannot be registered. docs/input.md has the rules."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, TypeAlias

import numpy as np

from cictm import resources
from cictm.errors import InputError
from cictm.geometry.grid import MNI152, Grid
from cictm.geometry.volume import Volume
from cictm.io import dicom, in_memory, mgh, nifti, nrrd_metaimage
from cictm.io.lazy_image import DAMAGE, LazyImage, filled
from cictm.io.paths import as_path, is_path, subject_of

Source: TypeAlias = str | os.PathLike[str] | in_memory.Image

# Other formats, such as VTK and TIFF, lose the orientation, and a brain does not show which side is left.
_READERS = {
    nifti.SINGLE_SUFFIXES + nifti.PAIR_SUFFIXES: nifti.read,
    mgh.SUFFIXES: mgh.read,
    nrrd_metaimage.NRRD_SUFFIXES: nrrd_metaimage.read_nrrd,
    nrrd_metaimage.METAIMAGE_SUFFIXES: nrrd_metaimage.read_metaimage,
}
_FORMATS = "NIfTI, NRRD, MHA, MGZ or DICOM"
_DAMAGED = f"cannot be read: it is damaged, cut short, or not a {_FORMATS} image"


class ReadScan(NamedTuple):
    """A scan's voxels in LPS mm. `is_average` and `patient` are as in `LazyImage`."""

    volume: Volume
    is_average: bool
    patient: str


def path_of(source: object) -> Path | None:
    """The file or folder behind a source, if it has one. `mni152` names the bundled template."""
    if not is_path(source):
        return None
    return resources.TEMPLATE if str(source).lower() == resources.TEMPLATE_ALIAS else as_path(source)


def read_image(source: Source, role: str, *, is_mask: bool = False) -> Volume:
    """One 3D image from a file, a DICOM folder or an image in memory: its own voxels and intensities, in LPS mm.

    Voxels that are NaN or infinite take the image's lowest value, or 0 in a mask. `role`, such as "fixed scan", names
    the image in errors.
    """
    return read_scan(source, role, is_mask=is_mask).volume


def read_scan(source: Source, role: str, *, is_mask: bool = False) -> ReadScan:
    """One 3D image as `read_image` gives it, with what its header says about who it shows."""
    with naming(source, role):
        image = _open(source)
        voxels = filled(image.slices, image.grid.shape, np.dtype(np.float32))
        if image.dtype.kind == "f":
            _replace_non_finite(voxels, is_mask)
        if not is_mask and voxels.min() == voxels.max():
            raise InputError("is empty: every voxel has the same value")
    return ReadScan(Volume.from_array(voxels, image.grid), image.is_average, image.patient)


def read_voxels(source: Source, role: str) -> tuple[np.ndarray, Grid]:
    """One 3D image as a [z, y, x] array of the stored type, with nothing replaced, and its grid (LPS mm).

    Values that the header rescales come as floats.
    """
    with naming(source, role):
        image = _open(source)
        return filled(image.slices, image.grid.shape, image.dtype), image.grid


def read_grid(source: Source, role: str) -> Grid:
    """Where an image's voxels lie (LPS mm), from its header."""
    with naming(source, role):
        return _open(source).grid


@contextmanager
def naming(
    source: object, role: str, damaged: str = _DAMAGED, damage: tuple[type[Exception], ...] = DAMAGE
) -> Iterator[None]:
    """Turn what goes wrong while a source is read into one line that starts with its `role` and its path.

    A reader's `InputError` is the rest of that line. The errors that mean `damage` get the words `damaged` instead,
    because libraries' own words may quote headers.
    """
    subject = subject_of(source, role)
    try:
        with np.errstate(all="ignore"):  # a header's infinities are refused, not warned about
            yield
    except InputError as error:
        raise InputError(f"{subject} {error}.") from None
    except PermissionError:
        raise InputError(f"{subject} cannot be opened: permission denied.") from None
    except damage:
        raise InputError(f"{subject} {damaged}.") from None


def _open(source: Source) -> LazyImage:
    if in_memory.is_image(source):
        return in_memory.read(source)
    path = path_of(source)
    if path is None:
        raise InputError(f"is of the type {type(source).__name__}; give a path, or {in_memory.KINDS}")
    if not source or not path.exists():  # an empty name would mean the current folder
        raise InputError("does not exist")
    if path == resources.TEMPLATE:  # its header says only that it is aligned to something
        template = nifti.read(path)
        return replace(template, grid=replace(template.grid, codes=MNI152))
    if path.is_dir():
        return _read_dicom(path)
    if not path.is_file() or not path.stat().st_size:
        raise InputError("is an empty file")
    reader = next((reader for endings, reader in _READERS.items() if path.name.lower().endswith(endings)), None)
    if dicom.has_signature(path) or (reader is None and dicom.may_be(path)):  # a DICOM file can have any name
        return _read_dicom(path)
    if reader is None:
        raise InputError(f"is not a {_FORMATS} file")
    return reader(path)


def _read_dicom(path: Path) -> LazyImage:
    from cictm.io.dicom import series  # this loads pydicom, which takes long

    return series.read(path)


def _replace_non_finite(voxels: np.ndarray, is_mask: bool) -> None:
    """Replace NaN and infinity in a [z, y, x] array, a slice at a time, which spares a mask of its size."""
    spoiled = [each for each in voxels if not np.isfinite(each).all()]
    lowest = np.inf
    if spoiled and not is_mask:
        lowest = min(each.min(where=np.isfinite(each), initial=np.inf) for each in voxels)
    for each in spoiled:
        each[~np.isfinite(each)] = lowest if np.isfinite(lowest) else 0
