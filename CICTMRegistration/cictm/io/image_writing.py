"""Writing images and displacement fields under headers that hold only their grid."""

import io
import shutil
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any, BinaryIO

import nibabel as nib
import numpy as np
import SimpleITK as sitk
from isal import igzip

from cictm.errors import RunError
from cictm.geometry.affines import RAS_TO_LPS
from cictm.geometry.grid import ALIGNED, AVERAGE, Grid
from cictm.geometry.volume import Volume
from cictm.io import itk
from cictm.io.paths import plain_folder

IMAGE_SUFFIXES = (".nii.gz", ".nii", ".nrrd", ".mha")

_NRRD_TYPES = {"float32": "float", "float64": "double"}


def write_nifti(volume: Volume, path: Path, dtype: type = np.float32) -> None:
    """Write an image, or a field as ITK does (LPS mm, vector intent), under a header that holds only the grid."""
    with path.open("wb") as file:
        _write_nifti(volume.data.numpy().astype(dtype, copy=False), volume.grid, file, path.name)


def write_image(
    voxels: np.ndarray, grid: Grid, file: BinaryIO, name: str, fields: Mapping[str, str] | None = None, intent: str = ""
) -> None:
    """Write [z, y, x] voxels in their own type, on a grid without shear (LPS mm), in the format that `name` ends in.

    A NRRD also takes [z, y, x, layer] voxels, and `fields` for its header; a NIfTI takes the name of an `intent`.
    """
    voxels = np.ascontiguousarray(voxels, voxels.dtype.newbyteorder("<"))
    if name.lower().endswith(".nrrd"):
        file.write(_nrrd_header(voxels, grid, fields or {}).encode(errors="replace"))
        with _gzip(file) as stream:
            stream.writelines(plane.tobytes() for plane in voxels)
    elif name.lower().endswith(".mha"):
        _write_metaimage(voxels, grid, file)
    else:
        _write_nifti(voxels[None], grid, file, name, intent)


def image_bytes(voxels: np.ndarray, grid: Grid, name: str, intent: str = "") -> bytes:
    """The content of the file that `write_image` makes of [z, y, x] voxels, for a small image."""
    write_image(voxels, grid, content := io.BytesIO(), name, intent=intent)
    return content.getvalue()


def compressed_as_named(file: BinaryIO, name: str) -> AbstractContextManager[Any]:
    """A stream that writes to `file`, through gzip if `name` ends in .gz."""
    return _gzip(file) if name.lower().endswith(".gz") else nullcontext(file)


def _gzip(file: BinaryIO) -> Any:
    """A gzip stream without a name or a time. ISA-L compresses fields about ten times faster than zlib."""
    return igzip.IGzipFile("", "wb", compresslevel=1, fileobj=file, mtime=0)


def _write_nifti(channels: np.ndarray, grid: Grid, file: BinaryIO, name: str, intent: str = "") -> None:
    array = channels.T
    image = nib.Nifti1Image(array[..., 0] if len(channels) == 1 else array[..., None, :], None, dtype=array.dtype)
    image.header.set_intent("vector" if len(channels) > 1 else "none", name=intent)
    codes = ALIGNED if intent == AVERAGE else grid.codes  # a study's template is only aligned to MNI152
    image.set_qform(RAS_TO_LPS @ grid.matrix, code=codes.qform)
    image.set_sform(RAS_TO_LPS @ grid.matrix, code=codes.sform)
    image.header.set_xyzt_units("mm")
    with compressed_as_named(file, name) as stream:
        image.to_stream(stream)


def _listed(numbers: Iterable[Any], separator: str = " ") -> str:
    return separator.join(map(str, numbers))


def _nrrd_header(voxels: np.ndarray, grid: Grid, fields: Mapping[str, str]) -> str:
    """A NRRD header with the grid's exact axes. ITK's writer rounds them, and compresses several times slower."""
    *steps, origin = (f"({_listed(column, ',')})" for column in grid.matrix[:3].T)
    layers = voxels.shape[3:]
    escaped = {key: value.replace("\\", "\\\\").replace("\n", "\\n") for key, value in fields.items()}
    lines = [
        "NRRD0004",
        f"type: {_NRRD_TYPES.get(voxels.dtype.name, voxels.dtype.name)}",
        f"dimension: {voxels.ndim}",
        "space: left-posterior-superior",
        f"sizes: {_listed([*layers, *grid.size])}",
        f"space directions: {_listed(['none'] * len(layers) + steps)}",
        f"kinds: {_listed(['list'] * len(layers) + ['domain'] * 3)}",
        "endian: little",
        "encoding: gzip",
        f"space origin: {origin}",
        *(f"{key}:={value}" for key, value in escaped.items()),
    ]
    return "\n".join(lines) + "\n\n"


def _write_metaimage(voxels: np.ndarray, grid: Grid, file: BinaryIO) -> None:
    """Write a .mha through a temporary file, because ITK takes only a path, and cannot open every one."""
    with plain_folder() as folder:
        try:
            sitk.WriteImage(itk.to_image(voxels, grid), str(folder / "image.mha"))
        except RuntimeError:
            raise RunError("A .mha needs the temporary folder, which is full or cannot be written.") from None
        with (folder / "image.mha").open("rb") as written:
            shutil.copyfileobj(written, file)
