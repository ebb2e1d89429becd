"""Where things are in a cohort's folder."""

import hashlib
import posixpath
import re
from collections import Counter
from collections.abc import Iterable

from cictm.io.scan_table.record import ScanRecord

RECORD, SUMMARY, GALLERY = "cohort.json", "summary.csv", "gallery.html"
FIXED, FIXED_MASK = "fixed.nii.gz", "fixed_mask.nii.gz"
RESULTS = "registrations"
PROBLEM, PREVIEW, STAMP = "problem.txt", "preview.jpg", ".cictm-inputs"  # in a scan's folder


def by_place(entries: Iterable[ScanRecord]) -> dict[str, ScanRecord]:
    """Each scan by its folder within the cohort's. An image that is listed again gets another."""
    placed, times = {}, Counter[str]()
    for entry in entries:
        times[place := place_of(entry)] += 1
        placed[place if times[place] == 1 else f"{place}-{times[place]}"] = entry
    return placed


def place_of(entry: ScanRecord) -> str:
    """It depends on the image's name alone, and is safe whatever that is."""
    name = posixpath.normpath(entry.name) if entry.image else "no image"
    words = re.findall(r"[A-Za-z0-9_-]+", re.sub(r"\.\w{1,4}(\.gz)?$", "", name, flags=re.IGNORECASE))
    digest = hashlib.sha256(name.encode(errors="backslashreplace")).hexdigest()
    return f"{RESULTS}/{'_'.join(words)[-60:].strip('_-') or 'scan'}-{digest[:10]}"
