"""What commit 69090e6 stored, in every format. make_archive.py says how it was made."""

import tarfile
from pathlib import Path

ARCHIVE = Path(__file__).with_name("69090e6.tar.xz")


def unpack(folder):
    """Into an empty folder, with the files' times, by which a cohort knows that its scans are unchanged."""
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(folder, filter="data")
    return folder
