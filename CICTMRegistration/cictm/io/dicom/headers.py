"""What a DICOM file says about its frames. A classic file has one frame, and an enhanced file many."""

import io
import logging
import threading
import warnings
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from pydicom import uid
from pydicom.filereader import read_partial

from cictm.errors import InputError, RunError

UNCOMPRESSED = (uid.ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian, uid.ExplicitVRBigEndian)
DEFLATED = uid.DeflatedExplicitVRLittleEndian

_MOST_FRAMES = 100_000
_MOST_INFLATED_BYTES = 2**30
_PIXEL_TAGS = (0x7FE00008, 0x7FE00009, 0x7FE00010)  # float, double and integer pixel data
_STANDARD_ROOT = "1.2.840.10008."
_COMPONENTS = {
    "MAGNITUDE": "MAGNITUDE",
    "P": "PHASE",
    "PHASE": "PHASE",
    "R": "REAL",
    "REAL": "REAL",
    "I": "IMAGINARY",
    "IMAGINARY": "IMAGINARY",
}
_ONE_FILE_AT_A_TIME = threading.Lock()  # warning filters belong to the whole process


@dataclass(frozen=True, eq=False)
class Header:
    """What one DICOM file says. Its strings are text from the header, and must not be shown."""

    path: Path
    series: str
    instance: str
    number: int | None  # the series'
    instance_number: int | None
    modality: str
    patient: str  # the ID
    shape: tuple[int, int]  # rows, columns
    dtype: np.dtype | None  # None for colours
    compressed: bool
    stands_alone: bool  # a multi-frame file that no other continues


@dataclass(frozen=True, eq=False)
class Frame:
    """One slice, in LPS mm. `position` is its first pixel's centre; `axes` (2×3) and `spacing` are for x, then y."""

    header: Header
    index: int
    position: np.ndarray | None
    axes: np.ndarray | None
    spacing: np.ndarray | None
    rescale: tuple[float, float]  # slope, intercept
    kind: tuple[str, ...]  # DICOM's image type; it must not be shown
    echo_ms: float | None
    component: str  # of MR's complex signal: PHASE, REAL or IMAGINARY, and otherwise MAGNITUDE


class DamagedFileError(InputError):
    """The refusal of a damaged DICOM file. `series` is its series' UID, or empty if the damage hides that."""

    def __init__(self, path: Path, series: str = "") -> None:
        super().__init__(f"cannot be read: the DICOM file {str(path)!r} is damaged or cut short; replace it")
        self.series = series


class _Bounded(io.BufferedReader):
    """A file that takes no more memory than its size, whatever length an element claims."""

    def __init__(self, path: Path) -> None:
        super().__init__(io.FileIO(str(path)))
        self.size = path.stat().st_size

    def read(self, size: int | None = -1, /) -> bytes:
        content = super().read(size and min(size, self.size))
        if size == -1:  # pydicom asks for all the rest only to inflate it
            _check_inflated_size(content)
        return content


def _check_inflated_size(deflated: bytes) -> None:
    inflater = zlib.decompressobj(-zlib.MAX_WBITS)
    total = 0
    for start in range(0, len(deflated), 2**14):
        total += len(inflater.decompress(deflated[start : start + 2**14]))
        if total > _MOST_INFLATED_BYTES:
            raise InputError("has a deflated DICOM file that unpacks to more than 1 GiB; export it uncompressed")


@contextmanager
def opened(path: Path, *, pixels: bool) -> Iterator[tuple[pydicom.Dataset, bool]]:
    """A file's elements, and whether unread ones follow."""
    series = ""
    with _pydicom_silenced(), _Bounded(path) as file:
        try:
            dataset = read_partial(file, _stop_at_pixels(after=pixels), force=True)
            dataset.file_meta.setdefault("TransferSyntaxUID", uid.ImplicitVRLittleEndian)
            if "StudyID" in dataset or "Rows" in dataset:  # they come later, so the series' own UID is whole
                series = str(dataset.get("SeriesInstanceUID", ""))
            yield dataset, file.tell() < file.size
        except (InputError, RunError, MemoryError):
            raise
        except Exception:  # pydicom parses on first use, and raises many kinds
            raise DamagedFileError(path, series) from None


@contextmanager
def _pydicom_silenced() -> Iterator[None]:
    """Silence pydicom's warnings and its log, in which it quotes values that it dislikes."""
    logger = logging.getLogger("pydicom")
    with _ONE_FILE_AT_A_TIME, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        was_disabled = logger.disabled
        logger.disabled = True
        try:
            yield
        finally:
            logger.disabled = was_disabled


def _stop_at_pixels(*, after: bool) -> Callable[..., bool]:
    """Tells pydicom where to stop reading. Whatever follows the pixels is never needed, and may be any spare bytes."""
    passed = False

    def stop(tag: int, *_: object) -> bool:
        nonlocal passed
        if passed:
            return True
        passed = tag in _PIXEL_TAGS
        return passed and not after

    return stop


def frames_in(path: Path) -> list[Frame]:
    """A file's frames, without reading their pixels.

    Reports, indexes and the like have none. Nor has a file whose very header is in a vendor's private encoding.
    """
    try:
        return _frames_in(path)
    except DamagedFileError as error:
        if not error.series and _has_private_syntax(path):
            return []
        raise


def _has_private_syntax(path: Path) -> bool:
    with _pydicom_silenced(), _Bounded(path) as file:
        try:
            syntax = read_partial(file, lambda *_: True, force=True).file_meta.TransferSyntaxUID
            return bool(syntax.is_valid and not syntax.startswith(_STANDARD_ROOT))
        except Exception:  # damaged before the syntax is named
            return False


def _frames_in(path: Path) -> list[Frame]:
    with opened(path, pixels=False) as (dataset, more_follows):
        syntax = dataset.file_meta.TransferSyntaxUID
        if "BitsAllocated" not in dataset or not (more_follows or syntax == DEFLATED):
            purpose = uid.UID(dataset.file_meta.get("MediaStorageSOPClassUID") or dataset.get("SOPClassUID") or "")
            if not purpose or "Image Storage" in purpose.name:
                raise EOFError
            return []
        count = int(dataset.get("NumberOfFrames") or 1)
        per_frame = dataset.get("PerFrameFunctionalGroupsSequence")
        shared = dataset.get("SharedFunctionalGroupsSequence")
        if not 1 <= count <= _MOST_FRAMES or (per_frame and len(per_frame) != count):
            raise ValueError
        if count > 1:
            dataset.pop("ImagePositionPatient", None)  # it could place only one of them
        header = Header(
            path,
            series=str(dataset.get("SeriesInstanceUID") or ""),
            instance=str(dataset.get("SOPInstanceUID") or ""),
            number=_label(dataset, "SeriesNumber"),
            instance_number=_label(dataset, "InstanceNumber"),
            modality=str(dataset.get("Modality")),
            patient=str(dataset.get("PatientID") or ""),
            shape=(int(dataset.Rows), int(dataset.Columns)),
            dtype=pixel_type(dataset),
            compressed=syntax not in UNCOMPRESSED,
            stands_alone=count > 1 and "ConcatenationUID" not in dataset,
        )
        return [
            _frame(header, index, dataset, [*([per_frame[index]] if per_frame else []), *(shared or [])])
            for index in range(count)
        ]


def pixel_type(dataset: pydicom.Dataset) -> np.dtype | None:
    """The type of the stored values, or None unless they are grey and take whole bytes."""
    grey = str(dataset.get("PhotometricInterpretation") or "MONOCHROME2").startswith("MONOCHROME")
    if not grey or dataset.get("SamplesPerPixel", 1) != 1 or dataset.BitsAllocated not in (8, 16, 32, 64):
        return None
    kind = {None: "f", 0: "u", 1: "i"}[dataset.get("PixelRepresentation")]
    return np.dtype(f"{kind}{dataset.BitsAllocated // 8}")


def _frame(header: Header, index: int, dataset: pydicom.Dataset, groups: list[pydicom.Dataset]) -> Frame:
    def value(macro: str, keyword: str) -> Any:
        """An element's value: the frame's own, or else the one that frames share, or else the file's."""
        datasets = [*(item for group in groups for item in group.get(macro) or []), dataset]
        return next((found for source in datasets if (found := source.get(keyword)) not in (None, "")), None)

    def numbers(macro: str, keyword: str, *shape: int) -> np.ndarray | None:
        return None if (found := value(macro, keyword)) is None else np.array(found, float).reshape(shape)

    spacing = numbers("PixelMeasuresSequence", "PixelSpacing", 2)  # between rows, then between columns
    slope, intercept = (value("PixelValueTransformationSequence", f"Rescale{part}") for part in ("Slope", "Intercept"))
    rescale = float(slope or 1), float(intercept or 0)
    if not np.isfinite(rescale).all():
        raise ValueError
    kind = value("MRImageFrameTypeSequence", "FrameType") or dataset.get("ImageType") or ()
    kind = (kind,) if isinstance(kind, str) else tuple(map(str, kind))
    marks = [str(value("MRImageFrameTypeSequence", "ComplexImageComponent")), *kind[2:]]
    echo = value("MREchoSequence", "EffectiveEchoTime") or dataset.get("EchoTime")
    return Frame(
        header,
        index,
        position=numbers("PlanePositionSequence", "ImagePositionPatient", 3),
        axes=numbers("PlaneOrientationSequence", "ImageOrientationPatient", 2, 3),
        spacing=None if spacing is None else spacing[::-1],
        rescale=rescale,
        kind=kind,
        echo_ms=float(echo) if isinstance(echo, float) and np.isfinite(echo) else None,
        component=next((_COMPONENTS[mark] for mark in marks if mark in _COMPONENTS), "MAGNITUDE"),
    )


def _label(dataset: pydicom.Dataset, keyword: str) -> int | None:
    """A number that only describes, so that a bad one does no harm."""
    try:
        return int(dataset[keyword].value)
    except (KeyError, TypeError, ValueError, OverflowError):
        return None
