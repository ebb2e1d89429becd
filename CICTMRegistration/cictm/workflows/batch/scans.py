"""The scans of a study: listing them, sparing their files, reading one, and naming its folder. This needs no dask."""

import hashlib
import os
import posixpath
import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from cictm.errors import InputError
from cictm.io.atomic import check_inputs, check_writable
from cictm.io.images import path_of
from cictm.io.paths import as_path
from cictm.io.scan_table import read_scan_table
from cictm.io.scan_table.record import ScanRecord
from cictm.preprocessing.scan import Scan
from cictm.runtime.log import suppress_stderr

File = str | os.PathLike[str]


class ScanList(NamedTuple):
    """The rows of the table or BIDS folder `source`, in its order. Paths are absolute, since workers run elsewhere."""

    source: Path
    entries: list[ScanRecord]

    @staticmethod
    def read(scans: File, mask: File | None = None, exclude: File | None = None) -> "ScanList":
        """The rows of a table or BIDS folder. The `mask` and `exclude` serve those that name none."""
        source = as_path(scans).absolute()
        entries = [
            replace(entry, mask=entry.mask or absolute_path(mask), exclude=entry.exclude or absolute_path(exclude))
            for entry in read_scan_table(source)
        ]
        return ScanList(source, entries)

    def check_output(self, folder: Path, names: Iterable[str], other_inputs: Iterable[object]) -> None:
        """Refuse a folder that cannot be written, or whose files or folders of these `names` are or hold an input."""
        check_writable(folder, f"The output folder {str(folder)!r}")
        listed = (path for each in self.entries for path in (each.image, each.mask, each.exclude, each.labels))
        check_inputs(
            [folder / name for name in names], filter(None, [self.source, *map(absolute_path, other_inputs), *listed])
        )


def absolute_path(given: object) -> Path | None:
    """The file that an option names, if any, as a worker can find it. What is only in memory is refused."""
    path = path_of(given)
    if path is None and given is not None:
        raise InputError("A study's scans, masks and transforms must be files, for its workers; save them first.")
    return path and path.absolute()


def read_entry(entry: ScanRecord, role: str = "moving") -> Scan:
    """A row's scan, with its masks."""
    if entry.image is None:
        raise InputError("The row names no image.")
    with suppress_stderr():
        return Scan.read(entry.image, role, entry.mask, entry.exclude)


def folder_name(entry: ScanRecord) -> str:
    """A name for a scan's results that depends on the image's name alone, and is safe whatever that is."""
    name = posixpath.normpath(entry.name) if entry.image else "no image"
    words = re.findall(r"[A-Za-z0-9_-]+", re.sub(r"\.\w{1,4}(\.gz)?$", "", name, flags=re.IGNORECASE))
    digest = hashlib.sha256(name.encode(errors="backslashreplace")).hexdigest()
    return f"{'_'.join(words)[-60:].strip('_-') or 'scan'}-{digest[:10]}"
