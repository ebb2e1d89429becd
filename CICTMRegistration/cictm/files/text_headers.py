"""NRRD and MetaImage: a text header, with the voxels after it or in a file of their own.

ITK reads both, but not from every path on Windows. It also fills in a missing orientation, ignores units, and takes
the memory that a header claims before it looks whether the voxels are there.
"""

import re
from collections.abc import Callable
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from cictm.errors import InputError
from cictm.files import limits
from cictm.files.paths import plainly_named
from cictm.files.stored import Compression, Stored, from_block
from cictm.geometry import Grid
from cictm.geometry.affines import affine

_LONGEST_HEADER = 2**24
_MM_PER_UNIT = {
    name: factor
    for factor, names in {
        1.0: ("", "?", "mm", "millimeter", "millimetre"),
        10.0: ("cm", "centimeter", "centimetre"),
        1000.0: ("m", "meter", "metre"),
        0.001: ("um", "µm", "μm", "micron", "micrometer", "micrometre"),
    }.items()
    for name in names
}
_NRRD_SPACES = {
    name: signs
    for signs, names in {
        (1, 1, 1): ("lps", "leftposteriorsuperior"),
        (-1, -1, 1): ("ras", "rightanteriorsuperior"),
        (1, -1, 1): ("las", "leftanteriorsuperior"),
    }.items()
    for name in (*names, f"{names[0]}t", f"{names[1]}time")
}
_C_TYPES = {"char": "i1", "short": "i2", "int": "i4", "longlong": "i8", "float": "f4", "double": "f8"}
_C_TYPES |= {f"int{8 * size}": f"i{size}" for size in (1, 2, 4, 8)}
_TYPES = _C_TYPES | {f"u{name}": code.replace("i", "u") for name, code in _C_TYPES.items() if "i" in code}
# MetaImage names the side that an axis comes from.
_META_SIDES = {"R": (1, 0, 0), "L": (-1, 0, 0), "A": (0, 1, 0), "P": (0, -1, 0), "I": (0, 0, 1), "S": (0, 0, -1)}
_FILE_PER_SLICE = re.compile(r"LIST\b|.*%\d*d")


def read_nrrd(path: Path) -> Stored:
    """The image in a .nrrd or .nhdr file, placed in LPS mm."""
    (magic, *lines), offset = _header_lines(path, lambda line: not line)
    fields = {key.lower().replace(" ", ""): value.strip() for key, _, value in (line.partition(": ") for line in lines)}
    if not magic.startswith("NRRD") or not fields.keys() >= {"type", "sizes", "encoding"}:
        raise ValueError
    encodings: dict[str, Compression] = {"raw": None, "gz": "gzip", "gzip": "gzip"}
    grid = _nrrd_grid(fields)
    if fields["encoding"].lower() not in encodings or _FILE_PER_SLICE.match(fields.get("datafile", "")):
        return _left_to_itk(path, grid)
    name = re.sub(r"^signed|_t$|(?<=short)int|(?<=long)int", "", fields["type"].lower().replace(" ", ""))
    dtype = np.dtype(_TYPES[name.replace("unsigned", "u")])
    if dtype.itemsize > 1:
        dtype = dtype.newbyteorder(">" if {"little": False, "big": True}[fields["endian"].lower()] else "<")
    if "datafile" in fields:
        path, offset = _data_file(path, fields["datafile"]), 0
    with path.open("rb") as file:
        file.seek(offset)
        if not all(file.readline(_LONGEST_HEADER) for _ in range(int(fields.get("lineskip", 0)))):
            raise EOFError
        offset = file.tell()
    return from_block(path, offset, dtype, grid, encodings[fields["encoding"].lower()], int(fields.get("byteskip", 0)))


def _nrrd_grid(fields: dict[str, str]) -> Grid:
    lengths = [int(length) for length in fields["sizes"].split()]
    if len(lengths) != int(fields["dimension"]):
        raise ValueError
    if "spacedirections" not in fields:
        limits.check_size(lengths)
        raise limits.no_orientation("its header gives no directions in space")
    # An axis without a direction holds the values of one voxel.
    axes = list(zip(lengths, re.findall(r"\([^()]*\)|none", fields["spacedirections"].lower()), strict=True))
    size = [length for length, step in axes if step != "none"]
    limits.check_size(size, max((length for length, step in axes if step == "none"), default=1))
    space = re.sub(r"[- ]", "", fields.get("space", "").lower())
    if not space and len(size) == 4 and fields.get("spacedimension") == "4":
        space = "lps"  # ITK's form of a 3D image with a trailing axis: it names its space only in three dimensions
    if space not in _NRRD_SPACES:
        raise limits.no_orientation("its header names no anatomical space")
    steps = np.array([_numbers(step)[:3] for _, step in axes if step != "none"][:3]).T
    units = re.findall(r'"([^"]*)"', fields.get("spaceunits", ""))[:3] or fields.get("spaceunits", "").split()[:3]
    to_lps = affine(np.multiply(_NRRD_SPACES[space], [_mm_per(unit) for unit in units or ["mm"]]))
    return limits.checked_grid(size, to_lps @ _matrix(steps, _numbers(fields.get("spaceorigin", "0 0 0"))))


def read_metaimage(path: Path) -> Stored:
    """The image in a .mha or .mhd file, placed in LPS mm."""
    lines, offset = _header_lines(path, lambda line: line.startswith("ElementDataFile"))
    fields = {key.strip(): value.strip() for key, _, value in (line.partition("=") for line in lines)}

    def says(key: str, default: str = "False") -> bool:
        return {"true": True, "t": True, "1": True, "false": False, "f": False, "0": False}[
            fields.get(key, default).lower()
        ]

    name = fields["ElementType"].lower().removeprefix("met").removesuffix("array").replace("_", "")
    dtype = np.dtype(_TYPES[{"long": "int", "ulong": "uint"}.get(name, name)])
    dtype = dtype.newbyteorder(">" if says("BinaryDataByteOrderMSB") or says("ElementByteOrderMSB") else "<")
    grid = _metaimage_grid(fields)
    if not says("BinaryData", "True") or _FILE_PER_SLICE.match(fields["ElementDataFile"]):
        return _left_to_itk(path, grid)
    if fields["ElementDataFile"].upper() != "LOCAL":
        path, offset = _data_file(path, fields["ElementDataFile"]), 0
    start = int(fields.get("HeaderSize", 0))  # from the file's beginning
    return from_block(path, max(start, offset), dtype, grid, "zlib" if says("CompressedData") else None, min(start, 0))


def _metaimage_grid(fields: dict[str, str]) -> Grid:
    def given(*synonyms: str) -> np.ndarray:
        return _numbers(next((fields[key] for key in synonyms if key in fields), ""))

    size = [int(length) for length in fields["DimSize"].split()]
    if len(size) != int(fields["NDims"]):
        raise ValueError
    limits.check_size(size, int(fields.get("ElementNumberOfChannels", 1)))
    numbers, sides = given("TransformMatrix", "Rotation", "Orientation"), fields.get("AnatomicalOrientation", "")
    if not numbers.size:
        raise limits.no_orientation("its header has no TransformMatrix")
    direction = numbers.reshape(len(size), len(size))[:3, :3].T
    if len(size) == 3 and "?" in sides and np.array_equal(direction, np.eye(3)):  # as VTK writes any image
        raise limits.no_orientation("its header marks the orientation as unknown")
    named = [np.dot(_META_SIDES[side], axis) for side, axis in zip(sides, direction.T, strict=False) if side != "?"]
    if any(agreement < 0.1 for agreement in named):
        raise InputError(
            "has two orientations that disagree (its TransformMatrix and AnatomicalOrientation); export it again"
        )
    spacing, origin = given("ElementSpacing", "ElementSize")[:3], given("Offset", "Position", "Origin")
    if spacing.size < 3 or (spacing <= 0).any():
        raise InputError(limits.IMPOSSIBLE)
    matrix = _matrix(direction * spacing, origin if origin.size else np.zeros(3))
    return limits.checked_grid(size, affine(_mm_per(fields.get("DistanceUnits", ""))) @ matrix)


def _left_to_itk(path: Path, grid: Grid) -> Stored:
    """Voxels that are stored as text or as a file per slice, which is rare, on the grid that was checked here."""
    try:
        with plainly_named(path) as name:
            voxels = sitk.GetArrayFromImage(sitk.ReadImage(name))
    except RuntimeError:
        raise ValueError from None
    return Stored(grid, voxels.dtype, voxels.reshape(grid.shape))


def _header_lines(path: Path, is_last: Callable[[str], bool]) -> tuple[list[str], int]:
    """The header's lines, and the number of bytes that they take."""
    lines: list[str] = []
    with path.open("rb") as file:
        while line := file.readline(_LONGEST_HEADER - file.tell()):
            try:
                lines.append(line.decode().strip())
            except UnicodeDecodeError:
                lines.append(line.decode("latin-1").strip())
            if is_last(lines[-1]):
                break
        return lines, file.tell()


def _data_file(header: Path, name: str) -> Path:
    if (path := header.parent / name).is_file():
        return path
    raise InputError("is a header, and the file with its voxels is not where it says")


def _numbers(text: str) -> np.ndarray:
    return np.array(re.findall(r"[^\s(),]+", text), float)


def _matrix(steps: np.ndarray, origin: np.ndarray) -> np.ndarray:
    """Reshaping raises on too few numbers, which would otherwise be broadcast."""
    return affine(steps.reshape(3, 3), target=origin[:3].reshape(3))


def _mm_per(unit: str) -> float:
    if (name := unit.strip().lower().removesuffix("s")) not in _MM_PER_UNIT or (unit.strip() and not name):
        raise InputError("gives its lengths in an unknown unit; export it again in mm")
    return _MM_PER_UNIT[name]
