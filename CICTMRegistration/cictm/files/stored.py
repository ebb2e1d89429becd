"""Voxels that are still on disk. They are read a slice at a time, so that memory holds only the caller's copy."""

import io
import math
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, Literal, TypeAlias

import numpy as np
from isal import igzip

from cictm.files.limits import check_room
from cictm.geometry import Grid

Compression: TypeAlias = Literal["gzip", "zlib"] | None
_CHUNK = 2**20


@dataclass(frozen=True)
class Stored:
    """`slices` gives, once, a [y, x] array for each z of `grid` (LPS mm). `dtype` holds all their values.

    `is_average` says that the header marks the image as a study's template.
    """

    grid: Grid
    dtype: np.dtype
    slices: Iterable[np.ndarray]
    is_average: bool = False


def from_block(path: Path, offset: int, dtype: np.dtype, grid: Grid, compression: Compression, skip: int = 0) -> Stored:
    """Voxels with x running fastest, in the stream that starts `offset` bytes into a file, after its first `skip`.

    A `skip` of -1 means that the voxels end the file, which only an uncompressed one can say.
    """
    claimed, present = math.prod(grid.shape) * dtype.itemsize, path.stat().st_size - offset
    if skip < (0 if compression else -1):
        raise ValueError
    check_room(max(skip, 0) + claimed, present, compressed=compression is not None)
    first = present - claimed if skip < 0 else skip

    def slices() -> Iterator[np.ndarray]:
        with path.open("rb") as file:
            file.seek(offset)
            stream = unpacked(file, compression)
            for done in range(0, first, _CHUNK):
                stream.read(min(_CHUNK, first - done))
            for _ in range(grid.shape[0]):
                yield np.frombuffer(stream.read(claimed // grid.shape[0]), dtype).reshape(grid.shape[1:])
            while compression and stream.read(_CHUNK):  # the checksum is compared only at the end
                pass

    return Stored(grid, dtype.newbyteorder("="), slices())


def start_of(path: Path, length: int) -> tuple[bytes, Compression]:
    """Up to `length` bytes from the start of a file that may be gzipped, whatever its name says."""
    with path.open("rb") as file:
        compression: Compression = "gzip" if file.peek(2).startswith(b"\x1f\x8b") else None
        return unpacked(file, compression).read(length), compression


def unpacked(file: IO[bytes], compression: Compression) -> IO[bytes]:
    """The rest of an open file, decompressed."""
    if compression == "gzip":
        return igzip.open(file, "rb")
    return io.BufferedReader(_Inflating(file)) if compression else file


class _Inflating(io.RawIOBase):
    """What `gzip.open` is to gzip, for a bare zlib stream."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._state = file, zlib.decompressobj(32 + zlib.MAX_WBITS)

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
