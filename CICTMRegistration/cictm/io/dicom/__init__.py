"""DICOM: `headers` reads the files, `series` chooses among them, `stack` places the slices, `pixels` decodes them.

No text from a header reaches a message, because any of it may name the patient.
"""

import re
from pathlib import Path

from cictm.io.lazy_image import LazyImage

_PREAMBLE = 128


def read(path: Path) -> LazyImage:
    """The one 3D series in a folder and below it, or the series that a file belongs to, placed in LPS mm."""
    from cictm.io.dicom import (
        pixels,  # these load pydicom
        series,
        stack,
    )

    return pixels.stored(stack.arrange(series.only_one_in(path) if path.is_dir() else series.around(path)))


def has_signature(path: Path) -> bool:
    """Whether a file says that it is DICOM."""
    return _start(path)[_PREAMBLE:] == b"DICM"


def may_be(path: Path) -> bool:
    """The same, or whether it starts with one of the first DICOM elements, as files from old archives do."""
    start = _start(path)
    return start[_PREAMBLE:] == b"DICM" or bool(re.match(rb"[\x02\x08]\0[\0-\x16]\0([A-Z]{2}|.\0\0\0)", start, re.S))


def _start(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(_PREAMBLE + 4)
