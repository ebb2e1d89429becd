"""NIfTI-1 and NIfTI-2, as one file or as a .hdr and .img pair: scans, displacement fields and CICTM's own outputs.

nibabel decodes the header, but does not load the image: it would repair the header on a guess, and log what it found.
"""

import math
import os
import shlex
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import nibabel as nib
import numpy as np
import torch

from cictm.errors import InputError
from cictm.geometry.affines import RAS_TO_LPS, affine
from cictm.geometry.grid import AVERAGE, Grid, XformCodes
from cictm.geometry.volume import Volume
from cictm.io import limits
from cictm.io.lazy_image import DAMAGE, Block, LazyImage, VoxelStorage, filled, rescaled_type, start_of

ANALYZE = "it is in the old Analyze format"
SINGLE_SUFFIXES = (".nii", ".nii.gz")
PAIR_SUFFIXES = (".hdr", ".hdr.gz", ".img", ".img.gz")

_MM_PER_UNIT = {1: 1000.0, 3: 0.001}  # NIfTI's codes for metres and microns
_LAST_FORM_CODE = 5
_QUATERNION_ROUNDING = 1e-3  # how far a unit quaternion's squared length may exceed 1
_HALF_TURN = 3 * np.finfo(np.float32).eps  # a squared real part below this is rounding


@dataclass(frozen=True)
class Nifti:
    """A NIfTI header, and voxels that have not been read yet.

    The real values are the stored ones times `slope`, plus `intercept`. `path` is None for an image in memory.
    """

    header: nib.Nifti1Header
    storage: VoxelStorage
    slope: float = 1.0
    intercept: float = 0.0
    path: Path | None = None

    @property
    def size(self) -> list[int]:
        """Voxels along (x, y, z, ...). Some writers give an unused axis after z the length 0."""
        axes, *lengths = self.header["dim"].tolist()
        if not 1 <= axes <= len(lengths):
            raise ValueError
        return lengths[: min(axes, 3)] + [length or 1 for length in lengths[3:axes]]

    @property
    def grid(self) -> Grid:
        """The grid in LPS mm, from the sform or else the qform. Nothing is checked but that one of them is set."""
        codes = form_codes(int(self.header["sform_code"]), int(self.header["qform_code"]))
        if codes is None:
            raise limits.no_orientation("its qform and sform are both unset")
        if self._has("sform"):
            to_ras = self.header.get_sform()
        elif (self.header["pixdim"][1:4] < 0).any():  # a flip to some readers, and not to others
            raise InputError(limits.IMPOSSIBLE)
        else:
            to_ras = _qform(self.header)
        return Grid(tuple(self.size[2::-1]), self._to_lps @ to_ras, codes)

    def check_forms_agree(self) -> None:
        """Readers choose differently between the sform and the qform, so refuse an image in which they differ."""
        if not (self._has("sform") and self._has("qform")):
            return
        by_sform = self.grid
        by_qform = Grid(by_sform.shape, self._to_lps @ _qform(self.header))
        shear = np.abs(by_sform.corners - by_sform.without_shear().corners).max()  # which a qform cannot hold
        if not np.abs(by_sform.corners - by_qform.corners).max() <= 1.0 + 2.5 * shear:
            raise InputError(f"has two orientations that disagree (its qform and sform). {_how_to_keep_one(self.path)}")

    def as_scan(self) -> LazyImage:
        """One 3D image within the limits of a scan, placed in LPS mm."""
        limits.check_size(self.size)
        dtype = self.storage.dtype.newbyteorder("=")
        if dtype.kind not in "uif":
            raise InputError(limits.NOT_REAL)
        grid = self.grid
        limits.check_grid(grid)
        self.check_forms_agree()
        if self._is_rescaled:
            dtype = rescaled_type(dtype)
        return LazyImage(grid, dtype, self._real_planes(), self.header["intent_name"].item() == AVERAGE.encode())

    def as_volume(self) -> Volume:
        """All values as [channel, z, y, x] on a grid in LPS mm. The components of vectors stay as they are stored."""
        if len(self.size) < 3 or self.storage.dtype.kind not in "uif":
            raise ValueError
        grid = self.grid
        channels = math.prod(self.size[3:])
        values = filled(self._real_planes(), (channels, *grid.shape), np.dtype(np.float32))
        return Volume(torch.from_numpy(values), grid)

    def stored_planes(self) -> Iterator[np.ndarray]:
        """A [y, x] array for each z of each channel, before any rescaling."""
        return self.storage.planes(tuple(self.size[::-1]))

    def _real_planes(self) -> Iterator[np.ndarray]:
        planes = self.stored_planes()
        if not self._is_rescaled:
            return planes
        return (plane.astype(np.float64) * self.slope + self.intercept for plane in planes)

    @property
    def _is_rescaled(self) -> bool:
        return self.slope != 1 or self.intercept != 0

    @property
    def _to_lps(self) -> np.ndarray:
        """4×4 from RAS in the header's unit to LPS mm."""
        return RAS_TO_LPS @ affine(_MM_PER_UNIT.get(int(self.header["xyzt_units"]) % 8, 1.0))

    def _has(self, form: str) -> bool:
        return _is_set(int(self.header[f"{form}_code"]))


def read(path: Path) -> LazyImage:
    """The scan in a NIfTI file, placed in LPS mm."""
    return open_file(path).as_scan()


def read_volume(path: Path) -> Volume:
    """An image or a field that CICTM wrote, as float32 and without a scan's limits. Damage raises an OSError."""
    try:
        return open_file(path).as_volume()
    except OSError:
        raise
    except DAMAGE as error:
        raise OSError(f"{path.name} is damaged") from error


def open_file(path: Path) -> Nifti:
    """A .nii or .nii.gz file, or either file of a .hdr and .img pair. Only the header is read."""
    is_pair = path.name.lower().endswith(PAIR_SUFFIXES)
    start, compression = start_of(_partner(path, ".hdr") if is_pair else path, nib.Nifti2Header.sizeof_hdr)
    header = _decode(start)
    skip = header.get_data_offset()
    if is_pair:
        voxels = _partner(path, ".img")
        compression = "gzip" if voxels.suffix.lower() == ".gz" else None
    else:
        voxels = path
        skip = max(skip, header.single_vox_offset)  # some writers leave it at 0
    block = Block(voxels, header.get_data_dtype(), compression, skip=skip)
    # As in NIfTI's reference library, a number that is not finite counts as 0, and a slope of 0 means no rescaling.
    slope, intercept = np.nan_to_num([float(header["scl_slope"]), float(header["scl_inter"])], posinf=0, neginf=0)
    return Nifti(header, block, slope, intercept, path) if slope else Nifti(header, block, path=path)


def form_codes(sform: int, qform: int) -> XformCodes | None:
    """A header's two codes, with one that is unset taking the other's value; None if both are unset."""
    codes = list(filter(_is_set, (sform, qform)))
    return XformCodes(sform=codes[0], qform=codes[-1]) if codes else None


def _is_set(code: int) -> bool:
    return 0 < code <= _LAST_FORM_CODE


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
                    raise limits.no_orientation(ANALYZE)
                return header
    raise ValueError


def _qform(header: nib.Nifti1Header) -> np.ndarray:
    """4×4 from index (x, y, z) to RAS in the header's unit, or NaN if the quaternion is no rotation.

    nibabel's own raises on a quaternion that rounding has left slightly too long.
    """
    imaginary = np.array([header[f"quatern_{part}"] for part in "bcd"], float)
    real_squared = 1 - imaginary @ imaginary
    if not real_squared > -_QUATERNION_ROUNDING:
        return np.full((4, 4), np.nan)
    real = math.sqrt(real_squared) if real_squared > _HALF_TURN else 0
    spacing = np.abs(header["pixdim"][1:4], dtype=float)
    if header["pixdim"][0] < 0:
        spacing[2] *= -1
    origin = np.array([header[f"qoffset_{axis}"] for axis in "xyz"], float)
    return affine(nib.quaternions.quat2mat([real, *imaginary]) * spacing, target=origin)


def _how_to_keep_one(path: Path | None) -> str:
    start = "To keep the sform, which SPM and nibabel go by,"
    if path is None:
        return f"{start} call `set_qform(None)` on the image; to keep the qform, call `set_sform(None)`"
    copy = f"{path.name.partition('.')[0]}_one_form.nii.gz"
    words = [sys.executable, "-m", f"{__package__}.keep_form", "sform", str(path.absolute()), copy]
    return f"{start} run `{_command_line(words)}` and give that copy; to keep the qform, type qform for sform"


def _command_line(words: list[str]) -> str:
    """A command for the user's shell. PowerShell takes a quoted program for text, so that is quoted only if needed."""
    if os.name != "nt":
        return shlex.join(words)
    program, *arguments = words
    return " ".join([f'"{program}"' if " " in program else program, *(f'"{word}"' for word in arguments)])
