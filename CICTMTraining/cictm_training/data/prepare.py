"""`cictm prepare`: preprocess each scan of a cohort once, and split its people."""

import hashlib
import os
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cictm import resources
from cictm.errors import InputError, why_scan_failed
from cictm.geometry.volume import Volume
from cictm.io import output_dir
from cictm.io.images import read_image
from cictm.io.labels import restore_labels
from cictm.io.paths import as_path
from cictm.io.scan_table import read_scan_table
from cictm.io.scan_table.record import ScanRecord
from cictm.preprocessing.modality import fit_to_template
from cictm.preprocessing.scan import PreprocessedScan, preprocess
from cictm.qc.verdict import BRAINLIKE
from cictm.runtime import threads as thread_owner
from cictm_training.data import cache
from cictm_training.data.cohort_figure import draw_cohort
from cictm_training.data.prepared_cohort import FIGURE, LIST, SCANS, TABLE, TEMPLATE_KEY, Prepared, Record, scan_file
from cictm_training.data.split import PARTS, split

_MOST_AT_ONCE = 16  # a whole head takes up to a gigabyte


class _Done(NamedTuple):
    record: Record
    voxels: bytes = b""  # a digest that leaves the header out, since copying through another program changes that


def prepare(
    scans: str | os.PathLike[str],
    output: str | os.PathLike[str],
    *,
    threads: int | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> Prepared:
    """Preprocess a cohort into a folder. Scans whose content is there already are not done again.

    Args:
        scans: A table (CSV, TSV) with a column `image`, or a BIDS folder.
        output: The folder that `train` and `evaluate` read.
        threads: CPU threads; by default as many as torch uses.
        progress: Called after each scan with how many are done, and of how many.

    Raises:
        InputError: If the table or the folder is refused, or no scan is usable. One bad scan is only left out.
    """
    source, folder = as_path(scans), as_path(output)
    entries = read_scan_table(source)
    for entry in entries:  # an ambiguous age or sex is refused before any work
        _ = entry.age, entry.sex
    if source.resolve() == (folder / TABLE).resolve():
        raise InputError(f"This would overwrite the table {str(source)!r}; choose another output folder.")
    with output_dir.lock_output_dir(folder, LIST, (TABLE, FIGURE)), thread_owner.limited_to(threads):
        earlier = Prepared.read(folder) if (folder / LIST).exists() else Prepared(folder, [], {}, {})
        (folder / SCANS).mkdir(exist_ok=True)
        records = list(_without_copies(_prepare_all(entries, folder, progress)))
        if all(record.problem for record in records):
            raise InputError(f"None of the {len(records)} scans could be prepared. The first: {records[0].problem}")
        if not cache.is_complete(template := scan_file(folder, TEMPLATE_KEY)):
            cache.store(template, preprocess(read_image(resources.TEMPLATE, "template"), "template"), None)
        prepared = _with_parts(records, earlier)
        usable = [record for record in prepared.records if not record.problem]
        prepared.write(lambda path: draw_cohort(usable, path))
    return prepared


def _with_parts(records: list[Record], earlier: Prepared) -> Prepared:
    """Split the people. One who has been renamed, or joined with another, takes the most used part of their images."""
    usable, known = [record for record in records if not record.problem], dict(earlier.parts)
    for record in usable:
        if part := earlier.image_parts.get(record.image_key):
            known[record.person] = min(part, known.get(record.person, part), key=PARTS.index)
    parts = split((record.person for record in usable), known)
    records = [record if record.problem else replace(record, part=parts[record.person]) for record in records]
    image_parts = earlier.image_parts | {record.image_key: parts[record.person] for record in usable}
    return Prepared(earlier.folder, records, parts, image_parts)


def _prepare_all(
    entries: list[ScanRecord], folder: Path, progress: Callable[[int, int], None] | None
) -> Iterator[_Done]:
    """In the entries' order, a scan per thread. Threads will do, because the heavy steps release the GIL."""
    workers = min(thread_owner.count(), _MOST_AT_ONCE, len(entries))
    locks: dict[str, threading.Lock] = defaultdict(threading.Lock)
    pool = ThreadPoolExecutor(workers)
    with thread_owner.limited_to(1):
        try:
            for count, done in enumerate(pool.map(lambda entry: _attempt(entry, folder, locks), entries), start=1):
                if progress:
                    progress(count, len(entries))
                yield done
        finally:
            pool.shutdown(cancel_futures=True)


def _attempt(entry: ScanRecord, folder: Path, locks: dict[str, threading.Lock]) -> _Done:
    record = Record(entry.name, entry.subject, entry.person, entry.site, entry.age, entry.sex, entry.labels is not None)
    try:
        if entry.image is None:
            raise InputError("The row names no image.")
        image = read_image(entry.image, "scan")
        key = _prepare_one(entry, image, folder, locks)
        return _Done(replace(record, key=key), hashlib.sha256(image.array.data).digest())
    except OSError:  # a full disk is not this scan's fault
        raise
    except Exception as error:  # whatever one odd scan provokes must not cost the hours that the others took
        return _Done(replace(record, problem=why_scan_failed(error)))


def _prepare_one(entry: ScanRecord, image: Volume, folder: Path, locks: dict[str, threading.Lock]) -> str:
    """Give the scan's key: one word for its image and one for what came with it."""
    labels, mask, exclude = (
        read_image(path, role, is_mask=True) if path else None
        for path, role in ((entry.labels, "label map"), (entry.mask, "mask"), (entry.exclude, "exclusion mask"))
    )
    if labels is not None:
        labels = Volume.from_array(restore_labels(labels.array), labels.grid)
    key = f"{cache.key_of(image)}-{cache.key_of(labels, mask, exclude)[:8]}"
    with locks[key]:
        if not cache.is_complete(path := scan_file(folder, key)):
            brain = preprocess(image, "scan", mask, exclude)
            _check(brain, labels)
            cache.store(path, brain, labels)
    return key


def _check(brain: PreprocessedScan, labels: Volume | None) -> None:
    match, _ = fit_to_template(brain.pyramid, brain.points, brain.mni_affine)
    if match < BRAINLIKE:
        raise InputError("The scan was not recognised as a brain.")
    if brain.modality.kind != "t1":
        raise InputError("The scan does not look like a T1-weighted MRI scan.")
    if brain.mask_source == "template":
        raise InputError("The brain's outline could not be found; give one in the column mask.")
    if labels is None:
        return
    values = labels.array
    if values.min() < 0 or values.max() >= 2**24 or np.any(values % 1):
        raise InputError("The label map holds values other than whole numbers from 0 to 16,777,215.")
    if np.count_nonzero(brain.mask.resample(labels.grid).array[values > 0]) <= 0.25 * np.count_nonzero(values):
        raise InputError("The label map is empty, or lies mostly outside this scan's brain.")


def _without_copies(attempts: Iterator[_Done]) -> Iterator[Record]:
    """One image under two names could land in two parts of the split."""
    first: dict[bytes, Record] = {}
    for record, voxels in attempts:
        original = first.setdefault(voxels, record)
        is_copy = record.key and original is not record
        yield replace(record, key="", problem=f"The scan is a copy of {original.image!r}.") if is_copy else record
