"""Reading a user's transform."""

import io
import math
import os
import re
import struct
from pathlib import Path
from typing import NamedTuple, TypeAlias

import numpy as np
import SimpleITK as sitk

from cictm.errors import InputError
from cictm.geometry.affines import affine
from cictm.io.paths import as_path, is_path, itk_safe_path, plain_folder, subject_of

TransformSource: TypeAlias = str | os.PathLike[str] | sitk.Transform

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


def from_file(path: Path) -> sitk.Transform:
    """The transform in an ITK file.

    Raises an InputError, whose message lacks its subject, for a whole transform that cannot be used, and an OSError,
    a RuntimeError or a ValueError for a damaged one.
    """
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


def read_initial_transform(source: TransformSource) -> np.ndarray:
    """The 4×4 matrix, in LPS mm, of a linear ITK transform or its file. It moves points as the transform does."""
    subject = subject_of(source, "starting transform")
    if is_path(source):
        path = as_path(source)
        if not path.is_file():
            raise InputError(f"{subject} does not exist.")
        try:
            source = from_file(path)
        except InputError as error:
            raise InputError(f"{subject} {error}.") from None
        except (OSError, RuntimeError, ValueError):
            raise InputError(
                f"{subject} cannot be read; a whole ITK .tfm, .txt, .mat or .h5 file is needed, "
                "with an end to its last line."
            ) from None
    if not isinstance(source, sitk.Transform):
        raise InputError(f"{subject} is of the type {type(source).__name__}; give a path or a SimpleITK transform.")
    if source.GetDimension() != 3 or not source.IsLinear():
        raise InputError(f"{subject} must be a rigid or affine transform in 3D.")
    origin, *ends = np.array([source.TransformPoint(point) for point in np.eye(4, 3, -1).tolist()])
    linear = (ends - origin).T
    if not np.isfinite(linear).all() or np.linalg.det(linear) <= 0:
        raise InputError(f"{subject} mirrors or flattens the scan.")
    stretches = np.linalg.svd(linear, compute_uv=False)
    if stretches.max() > 2 or stretches.min() < 0.5:
        raise InputError(f"{subject} stretches or shrinks the scan by more than a factor of 2.")
    return affine(linear, target=origin)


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
    """MATLAB's version 4, in which each transform is a vector of its name, followed by one called "fixed"."""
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
    """The same mapping as a class that SimpleITK has."""
    name = entry.name.replace(entry.kind, _EQUIVALENTS.get(entry.kind, entry.kind))
    if not entry.kind.startswith("Centered"):
        return entry._replace(name=name)
    linear, centre, translation = np.split(entry.parameters, [-6, -3])
    return _Entry(name, np.concatenate([linear, translation]), np.concatenate([centre, entry.fixed_parameters[3:]]))


def _from_entries(entries: list[_Entry]) -> sitk.Transform:
    """Through a text file, which is the one way to make a transform of any class from its name and numbers."""
    lines = ["#Insight Transform File V1.0"]
    for entry in entries:
        lines.append(f"Transform: {entry.name}")
        if entry.kind != "CompositeTransform":
            lines.append(f"Parameters: {' '.join(map(repr, entry.parameters.tolist()))}")
            lines.append(f"FixedParameters: {' '.join(map(repr, entry.fixed_parameters.tolist()))}")
    with plain_folder() as folder:
        (folder / "transform.tfm").write_text("\n".join(lines) + "\n", encoding="ascii")
        return sitk.ReadTransform(str(folder / "transform.tfm"))
