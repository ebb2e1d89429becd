"""The values in DICOM frames. pydicom finds the bytes; SimpleITK decodes compressed ones, for which it has codecs."""

import logging
import math
import re
import struct
from collections.abc import Iterator
from itertools import groupby, pairwise

import numpy as np
import pydicom
import SimpleITK as sitk
from pydicom import uid
from pydicom.dataset import FileMetaDataset

from cictm.errors import InputError, RunError
from cictm.geometry.grid import Grid
from cictm.io.dicom.headers import DEFLATED, UNCOMPRESSED, Header, opened
from cictm.io.dicom.stack import Stack
from cictm.io.lazy_image import LazyImage, rescaled_type
from cictm.io.limits import check_room
from cictm.io.paths import plain_folder

_log = logging.getLogger("cictm")

_CLEARLY_SMOOTHER = 0.8
# Where compressed data state their own two sides: the frame header of JPEG and JPEG-LS, and JPEG 2000's SIZ segment.
_JPEG_SIDES = re.compile(rb"\xff[\xc0-\xc3\xc5-\xc7\xc9-\xcb\xcd-\xcf\xf7]\0[\x0b\x11].(..)(..)", re.DOTALL)
_JPEG_2000_SIDES = re.compile(rb"\xff\x4f\xff\x51\0[\x29\x2f]..(....)(....)", re.DOTALL)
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


def decode(stack: Stack) -> LazyImage:
    """The slices of a stack's grid, with each frame's own rescaling applied."""
    frames, grid, z_indices = stack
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
                slope, intercept = frame.rescale
                yield plane.astype(np.float64) * slope + intercept if rescaled else plane

    if z_indices is not None:
        return LazyImage(grid, rescaled_type(dtype), _resampled(slices(), z_indices, grid))
    return LazyImage(grid, rescaled_type(dtype) if rescaled else dtype, slices())


def _resampled(planes: Iterator[np.ndarray], z_indices: np.ndarray, grid: Grid) -> Iterator[np.ndarray]:
    """The [y, x] slices of `grid`, interpolated linearly between planes that lie at these indices along its z."""
    gaps = np.diff(z_indices) * grid.spacing[2]
    _log.warning(
        f"The DICOM slices are {gaps.min():.3g} to {gaps.max():.3g} mm apart. Taking none to be missing, "
        f"CICTM resamples them to {grid.spacing[2]:.3g} mm by their positions."
    )
    z = 0
    for (below, above), (start, end) in zip(pairwise(planes), pairwise(z_indices), strict=True):
        while z <= end:
            weight = float((z - start) / (end - start))
            yield (1 - weight) * below + weight * above
            z += 1


def _values(header: Header) -> tuple[np.ndarray, int]:
    """A file's [frame, y, x] array as stored, and how many of each value's high bits are not part of it."""
    with opened(header.path, pixels=True) as (dataset, _):
        dtype = np.dtype(header.dtype)
        syntax = dataset.file_meta.TransferSyntaxUID
        shape = (int(dataset.get("NumberOfFrames") or 1), *header.shape)
        if syntax not in (*UNCOMPRESSED, DEFLATED):
            values = _decompressed(dataset, shape[0]).astype(dtype, copy=False).reshape(shape)
        else:
            content = dataset[{"f4": "FloatPixelData", "f8": "DoubleFloatPixelData"}.get(dtype.str[1:], "PixelData")]
            dtype = dtype.newbyteorder("<" if syntax.is_little_endian else ">")
            values = np.frombuffer(content.value, dtype, math.prod(shape)).reshape(shape)
            _check_width(values, len(content.value) // dtype.itemsize)
        if dtype.kind == "f":
            return values, 0
        if not dataset.HighBit + 1 == dataset.BitsStored <= dataset.BitsAllocated:
            raise ValueError
        return values, dataset.BitsAllocated - dataset.BitsStored


def _check_width(values: np.ndarray, present: int) -> None:
    """Tell spare bytes after [frame, y, x] values from a header whose rows are too short, which would shear them.

    If longer rows would hold just the `present` values, the true length is that at which a row is like the next.
    """
    frames, rows, claimed = values.shape
    other, left_over = divmod(present, frames * rows)
    if left_over or other == claimed:
        return
    middle = values[frames // 2].ravel().astype(np.float32)

    def roughness(width: int) -> float:
        return float(np.abs(middle[width:] - middle[:-width]).mean())

    if other < len(middle) and roughness(other) < _CLEARLY_SMOOTHER * roughness(claimed):
        raise ValueError


def _decompressed(dataset: pydicom.Dataset, count: int) -> np.ndarray:
    """Compressed pixels as [frame, y, x]. ITK gets them without the header, so it can neither quote nor rescale."""
    syntax = dataset.file_meta.TransferSyntaxUID
    if syntax not in _DECODABLE:
        raise InputError(
            "is DICOM with a compression or a private encoding that cannot be read; export it uncompressed"
        )
    _check_fragments(dataset.PixelData)
    _check_picture_sizes(dataset)
    bare = pydicom.Dataset()
    for keyword in ("Rows", "Columns", "BitsAllocated", "BitsStored", "HighBit", "PixelRepresentation", "PixelData"):
        bare[keyword] = dataset[keyword]
    bare.SamplesPerPixel = 1
    bare.PhotometricInterpretation = "MONOCHROME2"
    bare.NumberOfFrames = count
    bare.SOPClassUID = uid.MultiFrameGrayscaleWordSecondaryCaptureImageStorage
    bare.SOPInstanceUID = "1.2"
    bare.file_meta = FileMetaDataset()
    bare.file_meta.TransferSyntaxUID = syntax
    bare.is_little_endian = True
    bare.is_implicit_VR = False
    try:
        with plain_folder() as folder:
            bare.save_as(folder / "pixels.dcm", write_like_original=False)
            return sitk.GetArrayFromImage(sitk.ReadImage(str(folder / "pixels.dcm"), imageIO="GDCMImageIO"))
    except OSError:
        raise RunError("Compressed DICOM needs the temporary folder, which is full or cannot be written.") from None


def _check_fragments(content: bytes) -> None:
    """Refuse compressed fragments whose lengths do not add up, because ITK takes as much memory as each claims."""
    end = 0
    while end < len(content):
        tag, length = struct.unpack_from("<4sI", content, end)
        end += 8 + length
        if tag != b"\xfe\xff\x00\xe0" or end > len(content):
            raise ValueError


def _check_picture_sizes(dataset: pydicom.Dataset) -> None:
    """Compressed pictures must not be larger than the header says, because ITK takes the memory that they claim."""
    syntax = dataset.file_meta.TransferSyntaxUID
    if syntax == uid.RLELossless:  # it states no size
        return
    pattern = _JPEG_2000_SIDES if syntax in (uid.JPEG2000Lossless, uid.JPEG2000) else _JPEG_SIDES
    for sides in pattern.findall(dataset.PixelData):
        if math.prod(int.from_bytes(side, "big") for side in sides) > dataset.Rows * dataset.Columns:
            raise ValueError
