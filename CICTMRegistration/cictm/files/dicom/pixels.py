"""The values in DICOM frames. pydicom finds the bytes; SimpleITK decodes compressed ones, for which it has codecs."""

import math
import struct
from collections.abc import Iterator
from itertools import groupby

import numpy as np
import pydicom
import SimpleITK as sitk
from pydicom import uid
from pydicom.dataset import FileMetaDataset

from cictm.errors import InputError, RunError
from cictm.files.dicom.headers import Frame, Header, opened
from cictm.files.limits import check_room
from cictm.files.paths import plain_folder
from cictm.files.stored import Stored, rescaled_type
from cictm.geometry import Grid

_DECODABLE = (
    uid.JPEGBaseline8Bit,
    uid.JPEGExtended12Bit,
    "1.2.840.10008.1.2.4.57",  # lossless JPEG; pydicom 2 gives its name to the next
    uid.JPEGLosslessSV1,
    uid.JPEGLSLossless,
    uid.JPEGLSNearLossless,
    uid.JPEG2000Lossless,
    uid.JPEG2000,
    uid.RLELossless,
)


def stored(frames: list[Frame], grid: Grid) -> Stored:
    """Frames in the order of `grid`'s z, each with its own rescaling applied."""
    headers = {frame.header for frame in frames}
    types = [np.dtype(frame.header.dtype) for frame in frames]
    check_room(
        math.prod(grid.shape[1:]) * sum(each.itemsize for each in types),
        sum(header.path.stat().st_size for header in headers),
        compressed=any(header.compressed for header in headers),
    )
    dtype = np.result_type(*set(types))
    rescaled = any(frame.rescale != (1, 0) for frame in frames)

    def slices() -> Iterator[np.ndarray]:
        for header, run in groupby(frames, lambda frame: frame.header):
            values, unused_bits = _values(header)
            for frame in run:
                plane = values[frame.index]
                if unused_bits:  # they may hold an overlay, or lack the sign
                    plane = (plane << unused_bits) >> unused_bits
                yield plane.astype(np.float64) * frame.rescale[0] + frame.rescale[1] if rescaled else plane

    return Stored(grid, rescaled_type(dtype) if rescaled else dtype, slices())


def _values(header: Header) -> tuple[np.ndarray, int]:
    """A file's [frame, y, x] array as stored, and how many of each value's high bits are not part of it."""
    with opened(header.path, pixels=True) as (dataset, _):
        dtype, syntax = np.dtype(header.dtype), dataset.file_meta.TransferSyntaxUID
        shape = (int(dataset.get("NumberOfFrames") or 1), *header.shape)
        if syntax.is_compressed:
            values = _decompressed(dataset, shape[0]).astype(dtype, copy=False).reshape(shape)
        else:
            content = dataset[{"f4": "FloatPixelData", "f8": "DoubleFloatPixelData"}.get(dtype.str[1:], "PixelData")]
            if len(content.value) >= (math.prod(shape) + shape[1]) * dtype.itemsize:  # more than padding
                raise ValueError
            dtype = dtype.newbyteorder("<" if syntax.is_little_endian else ">")
            values = np.frombuffer(content.value, dtype, math.prod(shape)).reshape(shape)
        if dtype.kind == "f":
            return values, 0
        if not dataset.HighBit + 1 == dataset.BitsStored <= dataset.BitsAllocated:
            raise ValueError
        return values, dataset.BitsAllocated - dataset.BitsStored


def _decompressed(dataset: pydicom.Dataset, count: int) -> np.ndarray:
    """[frame, y, x]. ITK gets a file with nothing but the pixels, so it can neither quote nor rescale anything."""
    syntax = dataset.file_meta.TransferSyntaxUID
    if syntax not in _DECODABLE:
        raise InputError("is DICOM with a compression that cannot be read; export it uncompressed")
    _check_fragments(dataset.PixelData)
    bare = pydicom.Dataset()
    for keyword in ("Rows", "Columns", "BitsAllocated", "BitsStored", "HighBit", "PixelRepresentation", "PixelData"):
        bare[keyword] = dataset[keyword]
    bare.SamplesPerPixel, bare.PhotometricInterpretation, bare.NumberOfFrames = 1, "MONOCHROME2", count
    bare.SOPClassUID, bare.SOPInstanceUID = uid.MultiFrameGrayscaleWordSecondaryCaptureImageStorage, "1.2"
    bare.file_meta = FileMetaDataset()
    bare.file_meta.TransferSyntaxUID = syntax
    bare.is_little_endian, bare.is_implicit_VR = True, False
    try:
        with plain_folder() as folder:
            bare.save_as(folder / "pixels.dcm", write_like_original=False)
            return sitk.GetArrayFromImage(sitk.ReadImage(str(folder / "pixels.dcm"), imageIO="GDCMImageIO"))
    except OSError:
        raise RunError("Compressed DICOM needs the temporary folder, which is full or cannot be written.") from None


def _check_fragments(content: bytes) -> None:
    """Their lengths must add up, because ITK takes as much memory as each claims."""
    end = 0
    while end < len(content):
        tag, length = struct.unpack_from("<4sI", content, end)
        end += 8 + length
        if tag != b"\xfe\xff\x00\xe0" or end > len(content):
            raise ValueError
