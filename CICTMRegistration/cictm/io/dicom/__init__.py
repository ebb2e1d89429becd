"""DICOM: `headers` reads the files, `series` chooses among them, `stack` orders the slices, `pixels` decodes them.

No text from a header reaches a message, because any of it may name the patient. This module only recognises the files,
and loads no pydicom.
"""

import re
from pathlib import Path

_PREAMBLE = 128


def has_signature(path: Path) -> bool:
    """Whether a file says that it is DICOM."""
    return _start(path)[_PREAMBLE:] == b"DICM"


def may_be(path: Path) -> bool:
    """Whether a file says that it is DICOM, or starts with an early DICOM element, as files from old archives do."""
    start = _start(path)
    return start[_PREAMBLE:] == b"DICM" or bool(re.match(rb"[\x02\x08]\0[\0-\x16]\0([A-Z]{2}|.\0\0\0)", start, re.S))


def _start(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(_PREAMBLE + 4)
