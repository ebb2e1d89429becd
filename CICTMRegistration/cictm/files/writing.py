"""Writing images and displacement fields under headers that hold only their grid, and reading NIfTI back."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any, BinaryIO

import nibabel as nib
import numpy as np
import torch
from isal import igzip, isal_zlib
from nibabel.spatialimages import HeaderDataError
from nibabel.wrapstruct import WrapStructError

from cictm.geometry import Grid, Volume
from cictm.geometry.affines import RAS_TO_LPS

IMAGE_SUFFIXES = (".nii.gz", ".nii", ".nrrd", ".mha")

_META_TYPES = {"i1": "CHAR", "i2": "SHORT", "i4": "INT", "i8": "LONG_LONG", "f4": "FLOAT", "f8": "DOUBLE"}
_NRRD_TYPES = {"float32": "float", "float64": "double"}
_DAMAGE: tuple[Any, ...] = (EOFError, ValueError, IndexError, isal_zlib.error, HeaderDataError, WrapStructError)


def write_nifti(volume: Volume, path: Path, dtype: type = np.float32) -> None:
    """Write an image, or a field as ITK does (LPS mm, vector intent), under a header that holds only the grid."""
    with path.open("wb") as file:
        _write_nifti(volume.data.numpy().astype(dtype, copy=False), volume.grid, file, path.name)


def write_image(
    voxels: np.ndarray, grid: Grid, file: BinaryIO, name: str, fields: Mapping[str, str] | None = None, intent: str = ""
) -> None:
    """Write [z, y, x] voxels in their own type, on a grid without shear (LPS mm), in the format that `name` ends in.

    A NRRD also takes [z, y, x, layer] voxels, and `fields` for its header; a NIfTI takes the name of an `intent`.
    ITK's writers are not used, because they take only a path, and cannot open every one.
    """
    voxels = np.ascontiguousarray(voxels, voxels.dtype.newbyteorder("<"))
    if name.lower().endswith(".nrrd"):
        file.write(_nrrd_header(voxels, grid, fields or {}).encode(errors="replace"))
        with _gzip(file, "wb") as stream:
            stream.writelines(plane.tobytes() for plane in voxels)
    elif name.lower().endswith(".mha"):
        file.write(_meta_header(voxels, grid).encode())
        file.write(voxels.data)
    else:
        _write_nifti(voxels[None], grid, file, name, intent)


def read_written(path: Path) -> Volume:
    """Undo `write_nifti`."""
    array, header = read_nifti(path)
    return Volume(torch.from_numpy(array), _grid_in(header))


def written_grid(path: Path) -> Grid:
    """The grid of what `write_nifti` wrote, from its header alone."""
    with _reading(path) as stream:
        return _grid_in(nib.Nifti1Header.from_fileobj(stream))


def read_nifti(path: Path) -> tuple[np.ndarray, nib.Nifti1Header]:
    """The stored values as float32 [channel, z, y, x], and the header. Damage raises an OSError."""
    with _reading(path) as stream:
        header = nib.Nifti1Header.from_fileobj(stream)
        size = header.get_data_shape()
        array = np.empty((int(np.prod(size[3:])), *size[2::-1]), np.float32)
        stream.seek(header.get_data_offset())
        for plane in array.reshape(-1, size[1] * size[0]):  # so that nothing else as large is in memory
            plane[:] = np.frombuffer(
                stream.read(plane.size * header.get_data_dtype().itemsize), header.get_data_dtype(), plane.size
            )
        stream.read(1)  # gzip compares its checksum only at the end
        slope, intercept = header.get_slope_inter()
    if slope is not None and (slope, intercept) != (1, 0):
        array *= slope
        array += intercept
    return array, header


@contextmanager
def _reading(path: Path) -> Iterator[Any]:
    try:
        with path.open("rb") as file, _as_named(file, path.name, "rb") as stream:
            yield stream
    except _DAMAGE as error:
        raise OSError(f"{path.name} is damaged") from error


def _grid_in(header: nib.Nifti1Header) -> Grid:
    return Grid(header.get_data_shape()[2::-1], RAS_TO_LPS @ header.get_best_affine())


def _gzip(file: BinaryIO, mode: str) -> Any:
    """ISA-L compresses fields about ten times faster than zlib. The stream holds no name and no time."""
    return igzip.IGzipFile("", mode, compresslevel=1, fileobj=file, mtime=0)


def _as_named(file: BinaryIO, name: str, mode: str) -> AbstractContextManager[Any]:
    return _gzip(file, mode) if name.lower().endswith(".gz") else nullcontext(file)


def _write_nifti(channels: np.ndarray, grid: Grid, file: BinaryIO, name: str, intent: str = "") -> None:
    array = channels.T
    image = nib.Nifti1Image(array[..., 0] if len(channels) == 1 else array[..., None, :], None, dtype=array.dtype)
    image.header.set_intent("vector" if len(channels) > 1 else "none", name=intent)
    image.set_qform(RAS_TO_LPS @ grid.matrix, code="scanner")
    image.set_sform(RAS_TO_LPS @ grid.matrix, code="scanner")
    image.header.set_xyzt_units("mm")
    with _as_named(file, name, "wb") as stream:
        image.to_stream(stream)


def _listed(numbers: Iterable[Any], separator: str = " ") -> str:
    return separator.join(map(str, numbers))


def _nrrd_header(voxels: np.ndarray, grid: Grid, fields: Mapping[str, str]) -> str:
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


def _meta_header(voxels: np.ndarray, grid: Grid) -> str:
    code = voxels.dtype.str[1:]
    entries = {
        "ObjectType": "Image",
        "NDims": 3,
        "BinaryData": True,
        "BinaryDataByteOrderMSB": False,
        "TransformMatrix": _listed(grid.direction.T.ravel()),
        "Offset": _listed(grid.matrix[:3, 3]),
        "ElementSpacing": _listed(grid.spacing),
        "DimSize": _listed(grid.size),
        "ElementType": f"MET_{'U' * code.startswith('u')}{_META_TYPES[code.replace('u', 'i')]}",
        "ElementDataFile": "LOCAL",
    }
    return "".join(f"{key} = {value}\n" for key, value in entries.items())
