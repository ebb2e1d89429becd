"""Digests that tell whether a scan has changed, or is a copy of another. Folders store them, so none may change."""

import hashlib
from collections.abc import Iterable
from contextlib import suppress

import numpy as np

from cictm.geometry.volume import Volume
from cictm.io.scan_table.record import ScanRecord
from cictm.preprocessing.scan import Scan


def fingerprint(scan: Scan) -> str:
    """The SHA-256 of a scan's voxels, grid and masks, whatever format they were in."""
    digest = hashlib.sha256(b"average" if scan.is_average else b"")
    for volume in (scan.image, scan.mask, scan.exclude):
        if volume is not None:
            digest.update(np.array(volume.grid.shape).tobytes())
            digest.update((np.round(volume.grid.matrix, 6) + 0.0).tobytes())  # machines differ in the last bit
            digest.update(volume.array.data)
        digest.update(b"|")
    return digest.hexdigest()


def cache_key(*images: Volume | None) -> str:
    """A short digest of some images' voxels and grids, to name the file of what is made from them."""
    digest = hashlib.sha256()
    for image in images:
        for array in (image.array, image.grid.size, image.grid.matrix.astype(np.float32) + 0) if image else ():
            digest.update(np.ascontiguousarray(array).data)
        digest.update(b"|")
    return digest.hexdigest()[:20]


def voxel_digest(image: Volume) -> str:
    """A digest of an image's voxels alone, since copying a scan through another program changes its header."""
    return hashlib.sha256(image.array.data).hexdigest()


def file_stat_digest(entry: ScanRecord) -> str:
    """A digest that changes when a scan's files are replaced or written to. It reads none of them."""
    digest = hashlib.sha256()
    for path in (entry.image, entry.mask, entry.exclude):
        with suppress(OSError, ValueError):
            digest.update(ascii(path and (path.name, path.stat().st_size, path.stat().st_mtime_ns)).encode())
    return digest.hexdigest()


def find_copies(scans: Iterable[tuple[str, str | None]]) -> dict[int, str]:
    """By its index, the reason to leave out each scan that repeats an earlier one. Scans are names with any digest."""
    first_names: dict[str, str] = {}
    copies = {}
    for index, (name, digest) in enumerate(scans):
        if digest in first_names:
            copies[index] = f"The scan is a copy of {first_names[digest]!r}."
        elif digest:
            first_names[digest] = name
    return copies
