"""NRRD and MetaImage: a text header, with the voxels after it or in a file of their own.

ITK reads both, but not from every path on Windows. It fills in a missing orientation, ignores units, takes the memory
that a header claims before it looks whether the voxels are there, and returns wrong voxels from a compressed MetaImage
whose checksum fails. Ruling that out takes a decoder, so scans are decoded here.
"""

import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, takewhile
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from cictm.errors import InputError
from cictm.geometry.affines import affine
from cictm.geometry.grid import Grid
from cictm.io import limits
from cictm.io.lazy_image import Block, Compression, LazyImage, VoxelStorage, from_storage
from cictm.io.paths import itk_safe_path

NRRD_SUFFIXES = (".nrrd", ".nhdr")
METAIMAGE_SUFFIXES = (".mha", ".mhd")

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
_META_BOOLEANS = {"true": True, "t": True, "1": True, "false": False, "f": False, "0": False}
_NRRD_COMPRESSIONS: dict[str, Compression] = {"raw": None, "gz": "gzip", "gzip": "gzip"}
_NRRD_DECIMAL = ("txt", "text", "ascii")
_LISTED_FILES = re.compile(r"LIST\b")
_NUMBERED_FILES = re.compile(r"([^%]*%\d{0,2}d[^%\s]*)((?:\s+-?\d+)*)")  # a pattern, then first, last and step


@dataclass(frozen=True)
class _Header:
    """A text header, which takes `offset` bytes of its file. `listed` are the names that follow a data file LIST."""

    path: Path
    fields: dict[str, str]
    offset: int
    listed: list[str]


@dataclass(frozen=True)
class _Text:
    """A `VoxelStorage` of decimal numbers, or of bytes as hexadecimal digits, from `offset` bytes into a file."""

    path: Path
    dtype: np.dtype
    offset: int
    is_hex: bool = False

    def planes(self, shape: tuple[int, ...]) -> Iterator[np.ndarray]:
        limits.check_room(math.prod(shape), self.path.stat().st_size - self.offset, compressed=False)
        return self._read(shape)

    def _read(self, shape: tuple[int, ...]) -> Iterator[np.ndarray]:
        text = self.path.read_bytes()[self.offset :].decode("ascii")
        if self.is_hex:
            values = np.frombuffer(bytes.fromhex(text), self.dtype)
        else:
            values = np.fromstring(text.replace(",", " "), self.dtype.newbyteorder("="), sep=" ")
        yield from values[: math.prod(shape)].reshape(math.prod(shape[:-2]), *shape[-2:])


@dataclass(frozen=True)
class _Split:
    """A `VoxelStorage` in one or more files that hold equally many planes."""

    parts: Sequence[VoxelStorage]
    dtype: np.dtype

    def planes(self, shape: tuple[int, ...]) -> Iterator[np.ndarray]:
        count = math.prod(shape[:-2])
        if not self.parts or count % len(self.parts):
            raise ValueError
        return chain(*(part.planes((count // len(self.parts), *shape[-2:])) for part in self.parts))


def read_nrrd(path: Path) -> LazyImage:
    """The image in a .nrrd or .nhdr file, placed in LPS mm."""
    header = _nrrd_header(path)
    grid = _nrrd_grid(header.fields)
    return from_storage(_nrrd_storage(header), grid)


def read_metaimage(path: Path) -> LazyImage:
    """The image in a .mha or .mhd file, placed in LPS mm."""
    header = _metaimage_header(path)
    grid = _metaimage_grid(header.fields)
    return from_storage(_metaimage_storage(header), grid)


def read_with_itk(path: Path, check_header: Callable[[sitk.ImageFileReader], object]) -> sitk.Image:
    """A NRRD or MetaImage of any shape, such as a field or a segmentation, unless `check_header` refuses it."""
    reader = sitk.ImageFileReader()
    reader.SetImageIO("MetaImageIO" if path.suffix.lower() in METAIMAGE_SUFFIXES else "NrrdImageIO")
    with itk_safe_path(path) as name:
        reader.SetFileName(name)
        reader.ReadImageInformation()
        check_header(reader)
        _check_complete(path)
        return reader.Execute()


def _check_complete(path: Path) -> None:
    """Raise one of `lazy_image.DAMAGE` unless a file holds all that it claims. This takes the memory of one plane."""
    if path.suffix.lower() in METAIMAGE_SUFFIXES:
        header = _metaimage_header(path)
        storage = _metaimage_storage(header)
        size = _integers(header.fields["DimSize"])
        size[0] *= int(header.fields.get("ElementNumberOfChannels", 1))
    else:
        header = _nrrd_header(path)
        storage = _nrrd_storage(header)
        size = _integers(header.fields["sizes"])
    for _ in storage.planes(tuple(size[::-1])):
        pass


def _nrrd_header(path: Path) -> _Header:
    (magic, *lines), offset = _header_lines(path, lambda line: not line)
    if not magic.startswith("NRRD"):
        raise ValueError
    fields: dict[str, str] = {}
    remaining = takewhile(bool, lines)
    for line in remaining:
        key, _, value = line.partition(": ")
        fields[key.lower().replace(" ", "")] = value.strip()
        if _LISTED_FILES.match(fields.get("datafile", "")):
            break
    return _Header(path, fields, offset, list(remaining))


def _nrrd_storage(header: _Header) -> VoxelStorage:
    fields = header.fields
    encoding = fields["encoding"].lower()
    if encoding in ("bz2", "bzip2"):
        raise InputError("is compressed with bzip2, which cannot be read; save it with gzip or uncompressed")
    name = re.sub(r"^signed|_t$|(?<=short)int|(?<=long)int", "", fields["type"].lower().replace(" ", ""))
    dtype = np.dtype(_TYPES[name.replace("unsigned", "u")])
    if dtype.itemsize > 1 and encoding not in _NRRD_DECIMAL:
        dtype = dtype.newbyteorder(">" if {"little": False, "big": True}[fields["endian"].lower()] else "<")

    def part(path: Path, offset: int) -> VoxelStorage:
        offset = _after_lines(path, offset, int(fields.get("lineskip", 0)))
        skip = int(fields.get("byteskip", 0))
        if encoding in (*_NRRD_DECIMAL, "hex"):
            return _Text(path, dtype, offset + skip, is_hex=encoding == "hex")
        return Block(path, dtype, _NRRD_COMPRESSIONS[encoding], offset, skip)

    if "datafile" not in fields:
        return part(header.path, header.offset)
    return _Split([part(path, 0) for path in _data_files(header, fields["datafile"], fields["sizes"])], dtype)


def _nrrd_grid(fields: dict[str, str]) -> Grid:
    lengths = _integers(fields["sizes"])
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


def _metaimage_header(path: Path) -> _Header:
    lines, offset = _header_lines(path, lambda line: line.startswith("ElementDataFile"))
    fields = {key.strip(): value.strip() for key, _, value in (line.partition("=") for line in lines)}
    listed = []
    if _LISTED_FILES.match(fields["ElementDataFile"]):
        listed = list(filter(None, _header_lines(path, lambda _: False)[0][len(lines) :]))
    return _Header(path, fields, offset, listed)


def _metaimage_storage(header: _Header) -> VoxelStorage:
    fields = header.fields

    def says(key: str, default: str = "False") -> bool:
        return _META_BOOLEANS[fields.get(key, default).lower()]

    name = fields["ElementType"].lower().removeprefix("met").removesuffix("array").replace("_", "")
    dtype = np.dtype(_TYPES[{"long": "int", "ulong": "uint"}.get(name, name)])
    dtype = dtype.newbyteorder(">" if says("BinaryDataByteOrderMSB") or says("ElementByteOrderMSB") else "<")
    start = int(fields.get("HeaderSize", 0))  # from the file's beginning

    def part(path: Path, offset: int) -> VoxelStorage:
        if not says("BinaryData", "True"):
            return _Text(path, dtype, max(start, offset))
        return Block(path, dtype, "zlib" if says("CompressedData") else None, max(start, offset), min(start, 0))

    entry = fields["ElementDataFile"]
    if entry.upper() == "LOCAL":
        return part(header.path, header.offset)
    return _Split([part(path, 0) for path in _data_files(header, entry, fields["DimSize"])], dtype)


def _metaimage_grid(fields: dict[str, str]) -> Grid:
    def given(*synonyms: str) -> np.ndarray:
        return _numbers(next((fields[key] for key in synonyms if key in fields), ""))

    size = _integers(fields["DimSize"])
    if len(size) != int(fields["NDims"]):
        raise ValueError
    limits.check_size(size, int(fields.get("ElementNumberOfChannels", 1)))
    numbers = given("TransformMatrix", "Rotation", "Orientation")
    sides = fields.get("AnatomicalOrientation", "")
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
    spacing = given("ElementSpacing", "ElementSize")[:3]
    origin = given("Offset", "Position", "Origin")
    if spacing.size < 3 or (spacing <= 0).any():
        raise InputError(limits.IMPOSSIBLE)
    matrix = _matrix(direction * spacing, origin if origin.size else np.zeros(3))
    return limits.checked_grid(size, affine(_mm_per(fields.get("DistanceUnits", ""))) @ matrix)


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


def _after_lines(path: Path, offset: int, count: int) -> int:
    """Where a file goes on after `count` lines from `offset`."""
    with path.open("rb") as file:
        file.seek(offset)
        if not all(file.readline(_LONGEST_HEADER) for _ in range(count)):
            raise EOFError
        return file.tell()


def _data_files(header: _Header, entry: str, size: str) -> Iterator[Path]:
    """The files that a header's `entry` names: one, a list, or a numbered run, by default one for each slice."""
    names: Iterable[str] = [entry]
    if _LISTED_FILES.match(entry):
        names = header.listed
    elif numbered := _NUMBERED_FILES.fullmatch(entry):
        given = dict(zip(("first", "last", "step"), _integers(numbered[2]), strict=False))
        first = given.get("first", 1)
        step = given.get("step", 1)
        last = given.get("last", first + _integers(size)[-1] - 1)
        names = (numbered[1] % number for number in range(first, last + (1 if step > 0 else -1), step))
    for name in names:
        if not (path := header.path.parent / name).is_file():
            raise InputError("is a header, and the file with its voxels is not where it says")
        yield path


def _integers(text: str) -> list[int]:
    return [int(word) for word in text.split()]


def _numbers(text: str) -> np.ndarray:
    return np.array(re.findall(r"[^\s(),]+", text), float)


def _matrix(steps: np.ndarray, origin: np.ndarray) -> np.ndarray:
    """The 4×4 matrix with these axis vectors and origin. Too few numbers raise, and are not broadcast."""
    return affine(steps.reshape(3, 3), target=origin[:3].reshape(3))


def _mm_per(unit: str) -> float:
    if (name := unit.strip().lower().removesuffix("s")) not in _MM_PER_UNIT or (unit.strip() and not name):
        raise InputError("gives its lengths in an unknown unit; export it again in mm")
    return _MM_PER_UNIT[name]
