"""Voxels that are still on disk. They are read a slice at a time, so that memory holds only the caller's copy."""

import io
import math
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any, Literal, Protocol, TypeAlias, cast

import numpy as np
from isal import igzip, isal_zlib
from nibabel.spatialimages import HeaderDataError
from nibabel.wrapstruct import WrapStructError

from cictm.geometry.grid import Grid
from cictm.io.limits import check_room

Compression: TypeAlias = Literal["gzip", "zlib"] | None
# What the readers raise for a file that is damaged or cut short.
DAMAGE = (
    OSError,
    EOFError,
    ValueError,
    KeyError,
    OverflowError,
    zlib.error,
    cast(type[Exception], isal_zlib.error),  # its stub declares an instance
    HeaderDataError,
    WrapStructError,
)
ITK_DAMAGE = (*DAMAGE, RuntimeError)
_CHUNK = 2**20


@dataclass(frozen=True)
class LazyImage:
    """An image whose voxels are not read yet: `slices` gives, once, a [y, x] array for each z of `grid` (LPS mm).

    `dtype` holds all their values. `is_average` says that the header marks the image as a study's template.
    `patient` is the header's patient ID, if any. It is only compared with another, and must not be shown or stored.
    """

    grid: Grid
    dtype: np.dtype
    slices: Iterable[np.ndarray]
    is_average: bool = False
    patient: str = field(default="", repr=False)


class VoxelStorage(Protocol):
    """Where an image's values lie, with x running fastest."""

    @property
    def dtype(self) -> np.dtype:
        """The type and byte order of the values."""

    def planes(self, shape: tuple[int, ...]) -> Iterator[np.ndarray]:
        """The [y, x] planes of an array of `shape` [..., y, x]. If it cannot be there, this raises at once."""


@dataclass(frozen=True)
class Block:
    """Binary values in the stream that starts `offset` bytes into a file, after the stream's first `skip` bytes.

    A `skip` of -1 means that the values end the stream.
    """

    path: Path
    dtype: np.dtype
    compression: Compression = None
    offset: int = 0
    skip: int = 0

    def planes(self, shape: tuple[int, ...]) -> Iterator[np.ndarray]:
        """The [y, x] planes of an array of `shape` [..., y, x]. A file that is too short raises at once."""
        if self.skip < -1 or min(shape) < 1:
            raise ValueError
        claimed = math.prod(shape) * self.dtype.itemsize
        present = self.path.stat().st_size - self.offset
        check_room(max(self.skip, 0) + claimed, present, compressed=self.compression is not None)
        return self._read(shape, claimed)

    def _read(self, shape: tuple[int, ...], claimed: int) -> Iterator[np.ndarray]:
        first = self.skip if self.skip >= 0 else self._stream_length() - claimed
        if first < 0:
            raise EOFError
        count = math.prod(shape[:-2])
        with self._stream() as stream:
            for done in range(0, first, _CHUNK):
                stream.read(min(_CHUNK, first - done))
            for _ in range(count):
                yield np.frombuffer(stream.read(claimed // count), self.dtype).reshape(shape[-2:])
            while self.compression and stream.read(_CHUNK):  # the checksum is compared only at the end
                pass

    def _stream_length(self) -> int:
        with self._stream() as stream:
            return sum(map(len, iter(lambda: stream.read(_CHUNK), b"")))

    @contextmanager
    def _stream(self) -> Iterator[IO[bytes]]:
        with self.path.open("rb") as file:
            file.seek(self.offset)
            yield _decompressed(file, self.compression)


def from_storage(storage: VoxelStorage, grid: Grid) -> LazyImage:
    """The image that has these values on `grid` (LPS mm)."""
    return LazyImage(grid, storage.dtype.newbyteorder("="), storage.planes(grid.shape))


def filled(planes: Iterable[np.ndarray], shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """A new [..., y, x] array from its [y, x] planes. Its pages take memory only as planes arrive."""
    array = np.empty(shape, dtype)
    for target, values in zip(array.reshape(-1, *shape[-2:]), planes, strict=True):
        target[:] = values
    return array


def start_of(path: Path, length: int) -> tuple[bytes, Compression]:
    """Up to `length` bytes from the start of a file that may be gzipped, whatever its name says."""
    with path.open("rb") as file:
        compression: Compression = "gzip" if file.peek(2).startswith(b"\x1f\x8b") else None
        return _decompressed(file, compression).read(length), compression


def _decompressed(file: IO[bytes], compression: Compression) -> IO[bytes]:
    """The rest of an open file, decompressed."""
    if compression == "gzip":
        return igzip.open(file, "rb")
    return io.BufferedReader(_Inflating(file)) if compression else file


class _Inflating(io.RawIOBase):
    """A reader that decompresses a bare zlib stream, which `gzip.open` cannot."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._state = zlib.decompressobj(32 + zlib.MAX_WBITS)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not self._state.eof:
            packed = self._state.unconsumed_tail or self._file.read(_CHUNK // 16)
            if content := self._state.decompress(packed, len(buffer)):
                buffer[: len(content)] = content
                return len(content)
            if not packed and not self._state.eof:
                raise EOFError
        return 0


def rescaled_type(dtype: np.dtype) -> np.dtype:
    """The smallest floating type that loses nothing of `dtype`, for values that a header rescales."""
    return np.result_type(dtype, np.float32)
