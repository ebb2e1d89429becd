"""NIfTI-1 and NIfTI-2, as one file or as a .hdr and .img pair.

nibabel decodes the header, but does not load the image: it would repair the header on a guess, and log what it found.
"""

from dataclasses import replace
from pathlib import Path

import nibabel as nib
import numpy as np

from cictm.errors import InputError
from cictm.files import limits
from cictm.files.stored import Stored, from_block, rescaled_type, start_of
from cictm.geometry import Grid
from cictm.geometry.affines import RAS_TO_LPS, affine

AVERAGE = "CICTM average"  # the intent name of a study's template
_MM_PER_UNIT = {1: 1000.0, 3: 0.001}  # NIfTI's codes for metres and microns
_LAST_FORM_CODE = 5


def read_single(path: Path) -> Stored:
    """The image in a .nii or .nii.gz file, placed in LPS mm."""
    start, compression = start_of(path, nib.Nifti2Header.sizeof_hdr)
    header = _decode(start)
    grid, dtype = _describe(header)
    skip = max(header.get_data_offset(), header.single_vox_offset)  # some writers leave it at 0
    stored = _rescaled(from_block(path, 0, dtype, grid, compression, skip), header)
    return replace(stored, is_average=header["intent_name"].item() == AVERAGE.encode())


def read_pair(path: Path) -> Stored:
    """The image in a .hdr and an .img file, given either, placed in LPS mm."""
    header = _decode(start_of(_partner(path, ".hdr"), nib.Nifti2Header.sizeof_hdr)[0])
    grid, dtype = _describe(header)
    voxels = _partner(path, ".img")
    zipped = voxels.suffix.lower() == ".gz"
    return _rescaled(from_block(voxels, 0, dtype, grid, "gzip" if zipped else None, header.get_data_offset()), header)


def _partner(path: Path, suffix: str) -> Path:
    plain = path.with_suffix("") if path.suffix.lower() == ".gz" else path
    if plain.suffix.lower() == suffix:
        return path
    for ending in (suffix, f"{suffix}.gz", suffix.upper(), f"{suffix}.gz".upper()):
        if (partner := plain.with_name(plain.stem + ending)).is_file():
            return partner
    raise InputError(f"is one of a pair of files, and its {suffix} file is not beside it")


def _decode(start: bytes) -> nib.Nifti1Header:
    for kind in (nib.Nifti1Header, nib.Nifti2Header):
        for order, name in (("<", "little"), (">", "big")):
            if int.from_bytes(start[:4], name) == kind.sizeof_hdr:  # type: ignore[arg-type]
                header = kind(start[: kind.sizeof_hdr], order, check=False)
                if header["magic"].item() not in (kind.single_magic, kind.pair_magic):
                    raise limits.no_orientation("it is in the old Analyze format")
                return header
    raise ValueError


def _describe(header: nib.Nifti1Header) -> tuple[Grid, np.dtype]:
    axes, *lengths = header["dim"].tolist()
    if not 1 <= axes <= len(lengths):
        raise ValueError
    size, dtype = lengths[:axes], header.get_data_dtype()
    limits.check_size(size)
    if dtype.kind not in "uif":
        raise InputError(limits.NOT_REAL)
    return _grid(header, size), dtype


def _grid(header: nib.Nifti1Header, size: list[int]) -> Grid:
    """Readers choose differently between the two stored forms, so they must agree."""
    has_sform, has_qform = (0 < header[f"{form}_code"] <= _LAST_FORM_CODE for form in ("sform", "qform"))
    if not has_sform and not has_qform:
        raise limits.no_orientation("its qform and sform are both unset")
    to_lps = RAS_TO_LPS @ affine(_MM_PER_UNIT.get(int(header["xyzt_units"]) % 8, 1.0))
    pixdim = header["pixdim"]
    pixdim[0] = -1 if pixdim[0] < 0 else 1
    if not has_sform:
        if (pixdim[1:4] < 0).any():  # a flip to some readers, and not to others
            raise InputError(limits.IMPOSSIBLE)
        return limits.checked_grid(size, to_lps @ header.get_qform())
    grid = limits.checked_grid(size, to_lps @ header.get_sform())
    if has_qform:
        pixdim[1:4] = np.abs(pixdim[1:4])
        other = Grid(grid.shape, to_lps @ header.get_qform())
        shear = np.abs(grid.corners - grid.without_shear().corners).max()  # which a qform cannot hold
        if not np.abs(grid.corners - other.corners).max() <= 1.0 + 2.5 * shear:
            raise InputError("has two orientations that disagree (its qform and sform); keep only the right one")
    return grid


def _rescaled(stored: Stored, header: nib.Nifti1Header) -> Stored:
    slope, intercept = header.get_slope_inter()
    if slope is None or (slope, intercept) == (1, 0):
        return stored
    slices = (each.astype(np.float64) * slope + intercept for each in stored.slices)
    return Stored(stored.grid, rescaled_type(stored.dtype), slices)
