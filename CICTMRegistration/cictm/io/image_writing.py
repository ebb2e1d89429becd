"""Writing images and displacement fields under headers that hold only their grid, and reading NIfTI back."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any, BinaryIO

import nibabel as nib
import numpy as np
from isal import igzip

from cictm.geometry.affines import RAS_TO_LPS
from cictm.geometry.grid import ALIGNED, Grid
from cictm.geometry.volume import Volume
from cictm.io import nifti
from cictm.io.lazy_image import DAMAGE

IMAGE_SUFFIXES = (".nii.gz", ".nii", ".nrrd", ".mha")

_META_TYPES = {"i1": "CHAR", "i2": "SHORT", "i4": "INT", "i8": "LONG_LONG", "f4": "FLOAT", "f8": "DOUBLE"}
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
    ITK's writers are not used, because they take only a path, and cannot open every one.
    """
    voxels = np.ascontiguousarray(voxels, voxels.dtype.newbyteorder("<"))
    if name.lower().endswith(".nrrd"):
        file.write(_nrrd_header(voxels, grid, fields or {}).encode(errors="replace"))
        with _gzip(file) as stream:
            stream.writelines(plane.tobytes() for plane in voxels)
    elif name.lower().endswith(".mha"):
        file.write(_meta_header(voxels, grid).encode())
        file.write(voxels.data)
    else:
        _write_nifti(voxels[None], grid, file, name, intent)


def read_volume(path: Path) -> Volume:
    """Undo `write_nifti`. Damage raises an OSError."""
    with _damage_as_os_error(path):
        return nifti.open_file(path).as_volume()


def written_grid(path: Path) -> Grid:
    """The grid (LPS mm) of what `write_nifti` wrote, from its header alone. Damage raises an OSError."""
    with _damage_as_os_error(path):
        return nifti.open_file(path).grid


def compressed_as_named(file: BinaryIO, name: str) -> AbstractContextManager[Any]:
    """A stream that writes to `file`, through gzip if `name` ends in .gz."""
    return _gzip(file) if name.lower().endswith(".gz") else nullcontext(file)


@contextmanager
def _damage_as_os_error(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError:
        raise
    except DAMAGE as error:
        raise OSError(f"{path.name} is damaged") from error


def _gzip(file: BinaryIO) -> Any:
    """ISA-L compresses fields about ten times faster than zlib. The stream holds no name and no time."""
    return igzip.IGzipFile("", "wb", compresslevel=1, fileobj=file, mtime=0)


def _write_nifti(channels: np.ndarray, grid: Grid, file: BinaryIO, name: str, intent: str = "") -> None:
    array = channels.T
    image = nib.Nifti1Image(array[..., 0] if len(channels) == 1 else array[..., None, :], None, dtype=array.dtype)
    image.header.set_intent("vector" if len(channels) > 1 else "none", name=intent)
    codes = ALIGNED if intent == nifti.AVERAGE else grid.codes  # a study's template is only aligned to MNI152
    image.set_qform(RAS_TO_LPS @ grid.matrix, code=codes.qform)
    image.set_sform(RAS_TO_LPS @ grid.matrix, code=codes.sform)
    image.header.set_xyzt_units("mm")
    with compressed_as_named(file, name) as stream:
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
