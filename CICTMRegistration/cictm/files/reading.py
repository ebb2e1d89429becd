"""Reading a scan and refusing one that cannot be registered."""

import os
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TypeAlias, cast

import nibabel as nib
import numpy as np
import SimpleITK as sitk
from nibabel.arrayproxy import ArrayProxy
from nibabel.filebasedimages import ImageFileError
from nibabel.openers import ImageOpener
from nibabel.spatialimages import HeaderDataError

from cictm import resources
from cictm.errors import InputError
from cictm.files import itk
from cictm.files.paths import as_path
from cictm.geometry import Grid, Volume
from cictm.geometry.affines import RAS_TO_LPS, affine

Source: TypeAlias = str | os.PathLike[str] | sitk.Image

MOST_VOXELS = 2**30
LONGEST_SIDE_MM = 600
FEWEST_SLICES = 4
SHORTEST_SIDE_MM = 16

# SimpleITK reads a truncated NIfTI without complaint and refuses a slightly sheared one.
_NIBABEL_SUFFIXES = (".nii", ".nii.gz", ".mgz", ".mgh", ".hdr", ".img", ".img.gz")
# ITK's other formats, such as VTK and TIFF, lose the orientation, and a brain does not show which side is left.
_ITK_READERS = {".nrrd": "NrrdImageIO", ".nhdr": "NrrdImageIO", ".mha": "MetaImageIO", ".mhd": "MetaImageIO"}
_MM_PER_UNIT = {1: 1000.0, 3: 0.001}  # NIfTI's codes for metres and microns
_DAMAGE = (
    OSError,
    EOFError,
    ValueError,
    RuntimeError,
    KeyError,
    TypeError,
    zlib.error,
    ImageFileError,
    HeaderDataError,
)


def path_of(source: Source | sitk.Transform | None) -> Path | None:
    """The file behind a source, if it has one. `mni152` names the bundled template."""
    if source is None or isinstance(source, sitk.Image | sitk.Transform):
        return None
    return resources.TEMPLATE if str(source).lower() == resources.TEMPLATE_ALIAS else as_path(source)


def read_image(source: Source, role: str, *, is_mask: bool = False) -> Volume:
    """One 3D image from a file or a SimpleITK image: its own voxels and intensities, placed in LPS mm.

    Voxels that are NaN or infinite take the image's lowest value, or 0 in a mask. `role`, such as "fixed scan", names
    the image in errors.
    """
    array, grid = read_voxels(source, role)
    with _naming(source, role):
        voxels = array.astype(np.float32, order="C")
        if array.dtype.kind == "f" and not (finite := np.isfinite(voxels)).all():
            voxels[~finite] = voxels[finite].min() if finite.any() and not is_mask else 0
        if not is_mask and voxels.min() == voxels.max():
            raise InputError("is empty: every voxel has the same value")
    return Volume.from_array(voxels, grid)


def read_voxels(source: Source, role: str) -> tuple[np.ndarray, Grid]:
    """The same as a [z, y, x] array of the stored type, with nothing replaced, and its grid."""
    with _naming(source, role):
        array, grid = (
            _from_itk(source) if isinstance(source, sitk.Image) else _from_file(path_of(source) or Path(source))
        )
        if array.dtype.kind not in "buif":
            raise InputError("holds colours or complex numbers; one real number per voxel is needed")
    return array, grid


@contextmanager
def _naming(source: Source, role: str) -> Iterator[None]:
    """Turn what goes wrong into one line about the source. Libraries' own words may quote headers, so they stay out."""
    subject = f"The {role}" if isinstance(source, sitk.Image) else f"The {role} {str(source)!r}"
    try:
        yield
    except InputError as error:
        raise InputError(f"{subject} {error}.") from None
    except PermissionError:
        raise InputError(f"{subject} cannot be opened: permission denied.") from None
    except _DAMAGE:
        raise InputError(
            f"{subject} cannot be read: it is damaged, cut short, or not a NIfTI, NRRD, MHA or MGZ image."
        ) from None


def _from_file(path: Path) -> tuple[np.ndarray, Grid]:
    if path.is_dir():
        raise InputError("is a folder; give one image file, such as a .nii.gz")
    if not path.exists():
        raise InputError("does not exist")
    with path.open("rb") as file:
        if not file.read(1):
            raise InputError("is an empty file")
    if path.name.lower().endswith(_NIBABEL_SUFFIXES):
        return _from_nibabel(path)
    if path.suffix.lower() not in _ITK_READERS:
        raise InputError("is not a NIfTI, NRRD, MHA or MGZ file, by its name")
    reader = sitk.ImageFileReader()
    reader.SetImageIO(_ITK_READERS[path.suffix.lower()])
    reader.SetFileName(str(path).encode().decode())  # raises on a name that is not Unicode, where ITK would abort
    reader.ReadImageInformation()
    _check_size(reader.GetSize(), reader.GetNumberOfComponents())
    if reader.GetImageIO() == "NrrdImageIO" and not reader.HasMetaDataKey("NRRD_space"):
        raise InputError("does not say which side is left (its header names no space); export it again")
    return _from_itk(reader.Execute())


def _from_itk(image: sitk.Image) -> tuple[np.ndarray, Grid]:
    _check_size(image.GetSize(), image.GetNumberOfComponentsPerPixel())
    if image.GetDimension() == 4:
        image = image[:, :, :, 0]
    grid = _checked(itk.grid_of(image))
    return sitk.GetArrayFromImage(image).reshape(grid.shape), grid


def _from_nibabel(path: Path) -> tuple[np.ndarray, Grid]:
    image = nib.load(path)
    if not isinstance(image, nib.Nifti1Pair | nib.MGHImage):
        raise InputError("does not say which side is left; save it as NIfTI or NRRD with its orientation")
    size = [int(length) for length in image.shape]
    _check_size(size)
    to_ras = _nifti_matrix(image.header, size) if isinstance(image, nib.Nifti1Pair) else image.affine
    grid = _checked(Grid(tuple(size[2::-1]), RAS_TO_LPS @ to_ras))
    stored = cast(ArrayProxy, image.dataobj)
    with ImageOpener(stored.file_like) as file:
        array = np.asarray(
            ArrayProxy(
                file.fobj, (tuple(size[:3]), stored.dtype, stored.offset, stored.slope, stored.inter), mmap=False
            )
        )
        file.read()  # gzip compares its checksum only at the end
    return array.T, grid


def _nifti_matrix(header: nib.Nifti1Header, size: Sequence[int]) -> np.ndarray:
    """Index (x, y, z) to RAS mm. Readers choose differently between the two stored forms, so they must agree."""
    forms = [matrix for matrix, code in (header.get_sform(coded=True), header.get_qform(coded=True)) if code]
    if not forms:
        raise InputError("does not say which side is left (its qform and sform are both unset); export it again")
    to_mm = affine(_MM_PER_UNIT.get(int(header["xyzt_units"]) % 8, 1.0))
    chosen, other = (Grid(tuple(size[2::-1]), to_mm @ matrix) for matrix in (forms[0], forms[-1]))
    shear = np.abs(chosen.corners - _checked(chosen).without_shear().corners).max()  # which a qform cannot hold
    if np.abs(chosen.corners - other.corners).max() > 1.0 + 2.5 * shear:
        raise InputError("has two orientations that disagree (its qform and sform); keep only the right one")
    return chosen.matrix


def _check_size(size: Sequence[int], components: int = 1) -> None:
    described = " x ".join(map(str, size))
    if components > 1:
        raise InputError(f"has {components} values per voxel (colours, vectors or a 4D series); one is needed")
    if any(length != 1 for length in size[3:]):
        raise InputError(f"is a {len(size)}D series ({described}); save the one volume to register as a 3D image")
    if len(size) < 3 or min(size[:3]) < FEWEST_SLICES:
        raise InputError(f"has too few slices ({described}); a 3D image with at least {FEWEST_SLICES} is needed")
    if np.prod(size, dtype=float) > MOST_VOXELS:
        raise InputError(f"is too large ({described}); the limit is {MOST_VOXELS:,} voxels")


def _checked(grid: Grid) -> Grid:
    if not np.isfinite(grid.matrix).all() or grid.voxel_volume <= 0.1 * grid.spacing.prod():
        raise InputError("has an impossible voxel size or orientation in its header")
    sides = grid.size * grid.spacing
    if sides.min() < SHORTEST_SIDE_MM or sides.max() > LONGEST_SIDE_MM:
        raise InputError(
            f"measures {' x '.join(f'{side:.3g}' for side in sides)} mm by its header; "
            f"each side must be {SHORTEST_SIDE_MM} to {LONGEST_SIDE_MM} mm"
        )
    return grid
