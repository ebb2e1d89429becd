"""Reading a user's ITK transform or displacement field. One that is cut short is refused, which ITK does not do."""

import io
import math
import os
import re
import struct
from pathlib import Path
from typing import NamedTuple, TypeAlias

import numpy as np
import SimpleITK as sitk
import torch
from nibabel.spatialimages import SpatialImage

from cictm.errors import InputError
from cictm.geometry.affines import RAS_TO_LPS, affine
from cictm.geometry.grid import Grid
from cictm.geometry.volume import Volume
from cictm.io import in_memory, itk, limits, nifti, nrrd_metaimage
from cictm.io.images import naming
from cictm.io.lazy_image import ITK_DAMAGE
from cictm.io.paths import as_path, is_path, itk_safe_path, plain_folder

TransformSource: TypeAlias = str | os.PathLike[str] | sitk.Transform
TransformOrField: TypeAlias = TransformSource | in_memory.Image

MOST_VECTORS = 2**27

_TRANSFORM_SUFFIXES = (".tfm", ".txt", ".mat", ".h5", ".hdf5")
_RAS_INTENT = 1006  # NIfTI's displacement vector
_LPS_INTENT = 1007  # NIfTI's plain vector, as ITK writes a field
_NOT_A_FIELD = "is not an ITK displacement field, which is a 3D image of vectors (in NIfTI: X x Y x Z x 1 x 3)"
# ITK's classes that SimpleITK lacks, and those of its own that move points alike.
_EQUIVALENTS = {
    "Rigid3DTransform": "AffineTransform",
    "FixedCenterOfRotationAffineTransform": "AffineTransform",
    "ScalableAffineTransform": "AffineTransform",
    "CenteredAffineTransform": "AffineTransform",
    "CenteredEuler3DTransform": "Euler3DTransform",
    "BSplineDeformableTransform": "BSplineTransform",
}
_UNKNOWN_CLASS = re.compile("Could not create an instance of|Transform is not of type")  # in SimpleITK's errors
_GRID_AXES = {10: 2, 18: 3, 28: 4}  # by the number of fixed parameters: size, origin, spacing and direction
_MATLAB_TYPES = {0: "<f8", 10: "<f4", 1000: ">f8", 1010: ">f4"}


class _Entry(NamedTuple):
    """One transform in a file, in LPS mm. `name` is ITK's, such as AffineTransform_double_3_3."""

    name: str
    parameters: np.ndarray
    fixed_parameters: np.ndarray

    @property
    def kind(self) -> str:
        return self.name.partition("_")[0]


def read_initial_transform(source: TransformSource) -> np.ndarray:
    """The 4×4 matrix, in LPS mm, of a linear ITK transform or its file. It moves points as the transform does."""
    damaged = "cannot be read; a whole ITK .tfm, .txt, .mat or .h5 file is needed, with an end to its last line"
    with naming(source, "starting transform", damaged, ITK_DAMAGE):
        if is_path(source):
            if not as_path(source).is_file():
                raise InputError("does not exist")
            source = _read_itk_file(as_path(source))
        if not isinstance(source, sitk.Transform):
            raise InputError(f"is of the type {type(source).__name__}; give a path or a SimpleITK transform")
        if source.GetDimension() != 3 or not source.IsLinear():
            raise InputError("must be a rigid or affine transform in 3D")
        origin, *ends = np.array([source.TransformPoint(point) for point in np.eye(4, 3, -1).tolist()])
        linear = (ends - origin).T
        if not np.isfinite(linear).all() or np.linalg.det(linear) <= 0:
            raise InputError("mirrors or flattens the scan")
        stretches = np.linalg.svd(linear, compute_uv=False)
        if stretches.max() > 2 or stretches.min() < 0.5:
            raise InputError("stretches or shrinks the scan by more than a factor of 2")
    return affine(linear, target=origin)


def read_transform(source: TransformOrField) -> Volume | sitk.Transform:
    """A displacement field on its own grid, in LPS mm, or any other 3D transform. It moves points as in ITK."""
    with naming(source, "transform", "cannot be read: it is damaged, cut short, or not in ITK's format", ITK_DAMAGE):
        return _from_file(as_path(source)) if is_path(source) else _from_memory(source)


def field_from_image(image: sitk.Image) -> Volume:
    """An image of displacements in LPS mm as a [3, z, y, x] volume."""
    grid = _itk_field_grid(image, image.GetNumberOfComponentsPerPixel())
    vectors = np.moveaxis(sitk.GetArrayViewFromImage(image), -1, 0)
    return Volume(torch.from_numpy(np.array(vectors, np.float32, order="C")), grid)


def tabulated(transform: sitk.Transform, grid: Grid) -> Volume:
    """The [3, z, y, x] field of T(x) − x in LPS mm, on a grid that has no shear."""
    geometry = (part.ravel().tolist() for part in (grid.size, grid.matrix[:3, 3], grid.spacing, grid.direction))
    return field_from_image(sitk.TransformToDisplacementField(transform, sitk.sitkVectorFloat32, *geometry))


def _from_memory(given: object) -> Volume | sitk.Transform:
    if isinstance(given, SpatialImage):
        return _nifti_field(in_memory.as_nifti(given))
    if in_memory.is_image(given):
        return field_from_image(in_memory.as_itk(given))
    if not isinstance(given, sitk.Transform):
        raise InputError(
            f"is of the type {type(given).__name__}; give a path, a SimpleITK transform, "
            f"or {in_memory.KINDS} of displacements"
        )
    if given.GetDimension() != 3:
        raise InputError("is not a 3D transform")
    if given.GetTransformEnum() == sitk.sitkDisplacementField:
        return field_from_image(sitk.DisplacementFieldTransform(given).GetDisplacementField())
    return given


def _from_file(path: Path) -> Volume | sitk.Transform:
    if not path.is_file():
        raise InputError(
            "is a folder; give one file, such as its forward.nii.gz" if path.is_dir() else "does not exist"
        )
    path.open("rb").close()  # ITK does not tell a file that it may not open from a damaged one
    if path.suffix.lower() in _TRANSFORM_SUFFIXES:
        return _from_memory(_read_itk_file(path))
    if path.name.lower().endswith(nifti.SINGLE_SUFFIXES):
        return _nifti_field(nifti.open_file(path))
    if path.suffix.lower() not in nrrd_metaimage.NRRD_SUFFIXES + nrrd_metaimage.METAIMAGE_SUFFIXES:
        raise InputError("is neither a .tfm, .txt, .mat or .h5 file nor a NIfTI, NRRD or MHA field, by its name")
    image = nrrd_metaimage.read_with_itk(path, lambda header: _itk_field_grid(header, header.GetNumberOfComponents()))
    return field_from_image(image)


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


def _read_itk_file(path: Path) -> sitk.Transform:
    """The transform in an ITK .tfm, .txt, .mat or .h5 file."""
    entries = _entries_in(path)
    _check_entries(entries)
    try:
        if any(entry.kind in _EQUIVALENTS for entry in entries):
            return _from_entries([_equivalent(entry) for entry in entries])
        with itk_safe_path(path) as name:
            return sitk.ReadTransform(name)
    except RuntimeError as error:
        if not _UNKNOWN_CLASS.search(str(error)):
            raise
    raise InputError(
        "is of a kind that SimpleITK cannot read, such as a thin-plate spline, a velocity field or one that Slicer "
        "has inverted; save it as an affine transform or a displacement field"
    )


def _entries_in(path: Path) -> list[_Entry]:
    """What a text or MATLAB file holds; a ValueError if it ends early. HDF5 notices that by itself, and gives none."""
    if path.suffix.lower() == ".mat":
        return _matlab_entries(path.read_bytes())
    if path.suffix.lower() in (".tfm", ".txt"):
        return _text_entries(path.read_bytes())
    return []


def _text_entries(text: bytes) -> list[_Entry]:
    def values(key: bytes) -> list[bytes]:
        return re.findall(rb"(?m)^ *" + key + rb" *:(.*)", text)

    def numbers(key: bytes) -> list[np.ndarray]:
        return [np.fromstring(line.strip(), sep=" ") for line in values(key)]

    if not text.endswith(b"\n"):
        raise ValueError
    names = [name.strip().decode("ascii") for name in values(b"Transform")]
    containers = [_Entry(name, np.empty(0), np.empty(0)) for name in names if name.startswith("Composite")]
    members = [name for name in names if not name.startswith("Composite")]
    parts = zip(members, numbers(b"Parameters"), numbers(b"FixedParameters"), strict=True)
    return containers + [_Entry(*each) for each in parts]


def _matlab_entries(content: bytes) -> list[_Entry]:
    """The transforms in a MATLAB 4 file, where each is a vector of its name, followed by one called "fixed"."""
    stream = io.BytesIO(content)
    vectors = []
    while head := stream.read(20):
        if len(head) < 20:
            raise ValueError
        order = "<" if head[2:4] == b"\0\0" else ">"
        code, rows, columns, _, name_length = struct.unpack(f"{order}5I", head)
        if code not in _MATLAB_TYPES or rows * columns > len(content):
            raise ValueError
        name = stream.read(name_length).rstrip(b"\0").decode("ascii")
        dtype = np.dtype(_MATLAB_TYPES[code])
        vectors.append((name, np.frombuffer(stream.read(rows * columns * dtype.itemsize), dtype, rows * columns)))
    pairs = zip(vectors[::2], vectors[1::2], strict=True)
    return [_Entry(name, parameters, fixed) for (name, parameters), (_, fixed) in pairs]


def _check_entries(entries: list[_Entry]) -> None:
    """Refuse what ITK would read in part, and a grid that is not filled, whose memory ITK would take first."""
    if len(entries) > 1 and entries[0].kind != "CompositeTransform":
        raise InputError(f"holds {len(entries)} transforms and does not say how they combine; save them as a composite")
    for entry in entries:
        if "BSpline" in entry.kind or "Field" in entry.kind or "Diffeomorphic" in entry.kind:
            size = entry.fixed_parameters[: _GRID_AXES.get(len(entry.fixed_parameters), 0)].tolist()
            if not size or not all(length >= 1 for length in size) or math.prod(size) > len(entry.parameters):
                raise ValueError


def _equivalent(entry: _Entry) -> _Entry:
    """An entry that moves points as this one does, in a class that SimpleITK has."""
    name = entry.name.replace(entry.kind, _EQUIVALENTS.get(entry.kind, entry.kind))
    if not entry.kind.startswith("Centered"):
        return entry._replace(name=name)
    linear, centre, translation = np.split(entry.parameters, [-6, -3])
    return _Entry(name, np.concatenate([linear, translation]), np.concatenate([centre, entry.fixed_parameters[3:]]))


def _from_entries(entries: list[_Entry]) -> sitk.Transform:
    """The transform with these entries, by way of a text file, from which alone ITK makes a class by its name."""
    lines = ["#Insight Transform File V1.0"]
    for entry in entries:
        lines.append(f"Transform: {entry.name}")
        if entry.kind != "CompositeTransform":
            lines.append(f"Parameters: {' '.join(map(repr, entry.parameters.tolist()))}")
            lines.append(f"FixedParameters: {' '.join(map(repr, entry.fixed_parameters.tolist()))}")
    with plain_folder() as folder:
        (folder / "transform.tfm").write_text("\n".join(lines) + "\n", encoding="ascii")
        return sitk.ReadTransform(str(folder / "transform.tfm"))
