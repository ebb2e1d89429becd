"""`cictm prepare`: preprocess each scan of a cohort once, and split its people."""

import threading
from collections import defaultdict
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from cictm import resources
from cictm.errors import InputError
from cictm.io import output_dir
from cictm.io.images import read_image
from cictm.io.label_maps import check_overlaps_brain, read_label_volume
from cictm.io.paths import as_path
from cictm.io.scan_table import read_scan_table
from cictm.io.scan_table.record import ScanRecord
from cictm.preprocessing.modality import fit_to_template
from cictm.preprocessing.scan import PreprocessedScan, preprocess
from cictm.qc.limits import BRAINLIKE
from cictm.runtime import threads as thread_owner
from cictm.runtime.progress import CountCallback
from cictm.workflows.batch.fingerprints import cache_key, find_copies, voxel_digest
from cictm.workflows.batch.scans import File
from cictm.workflows.batch.tasks import TaskFailure, attempt, map_in_threads
from cictm_training.data import cache
from cictm_training.data.cohort_figure import draw_cohort
from cictm_training.data.prepared_cohort import FIGURE, LIST, SCANS, TABLE, TEMPLATE_KEY, Prepared, Record, scan_file
from cictm_training.data.split import PARTS, split

_MOST_AT_ONCE = 16  # a whole head takes up to a gigabyte


class _Cached(NamedTuple):
    key: str  # one word for the image, and one for its labels and masks
    voxel_digest: str


def prepare(
    scans: File, output: File, *, threads: int | None = None, progress: CountCallback | None = None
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
    source = as_path(scans)
    folder = as_path(output)
    entries = read_scan_table(source)
    records = [_record(entry) for entry in entries]  # an ambiguous age or sex is refused before any work
    if source.resolve() == (folder / TABLE).resolve():
        raise InputError(f"This would overwrite the table {str(source)!r}; choose another output folder.")
    with output_dir.lock_output_dir(folder, LIST, (TABLE, FIGURE)), thread_owner.limited_to(threads):
        earlier = Prepared.read(folder) if (folder / LIST).exists() else Prepared(folder, [], {}, {})
        (folder / SCANS).mkdir(exist_ok=True)
        task = partial(attempt, partial(_prepare_scan, folder, defaultdict(threading.Lock)))
        records = _with_outcomes(records, map_in_threads(task, entries, progress, _MOST_AT_ONCE))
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
    usable = [record for record in records if not record.problem]
    known = dict(earlier.parts)
    for record in usable:
        if part := earlier.image_parts.get(record.image_key):
            known[record.person] = min(part, known.get(record.person, part), key=PARTS.index)
    parts = split((record.person for record in usable), known)
    records = [record if record.problem else replace(record, part=parts[record.person]) for record in records]
    image_parts = earlier.image_parts | {record.image_key: parts[record.person] for record in usable}
    return Prepared(earlier.folder, records, parts, image_parts)


def _record(entry: ScanRecord) -> Record:
    return Record(
        entry.name, entry.subject, entry.person, entry.site, entry.age, entry.sex, labelled=bool(entry.labels)
    )


def _prepare_scan(folder: Path, locks: dict[str, threading.Lock], entry: ScanRecord) -> _Cached:
    """Preprocess a scan unless its file is there. Threads will do for this, because the heavy steps release the GIL."""
    if entry.image is None:
        raise InputError("The row names no image.")
    image = read_image(entry.image, "scan")
    labels = read_label_volume(entry.labels) if entry.labels else None
    mask = read_image(entry.mask, "mask", is_mask=True) if entry.mask else None
    exclude = read_image(entry.exclude, "exclusion mask", is_mask=True) if entry.exclude else None
    key = f"{cache_key(image)}-{cache_key(labels, mask, exclude)[:8]}"
    with locks[key]:
        if not cache.is_complete(path := scan_file(folder, key)):
            brain = preprocess(image, "scan", mask, exclude)
            _check_is_t1_brain(brain)
            if labels is not None:
                check_overlaps_brain(labels, brain.mask)
            cache.store(path, brain, labels)
    return _Cached(key, voxel_digest(image))


def _check_is_t1_brain(brain: PreprocessedScan) -> None:
    match, _ = fit_to_template(brain.pyramid, brain.points, brain.mni_affine)
    if match < BRAINLIKE:
        raise InputError("The scan was not recognised as a brain.")
    if brain.modality.kind != "t1":
        raise InputError("The scan does not look like a T1-weighted MRI scan.")
    if brain.mask_source == "template":
        raise InputError("The brain's outline could not be found; give one in the column mask.")


def _with_outcomes(records: list[Record], outcomes: list[_Cached | TaskFailure]) -> list[Record]:
    """The records, each with its key or its problem. A copy is left out, or one image could land in two parts."""
    digests = [each.voxel_digest if isinstance(each, _Cached) else None for each in outcomes]
    for index, reason in find_copies(zip((record.image for record in records), digests, strict=True)).items():
        outcomes[index] = TaskFailure(reason)
    return [
        replace(record, key=outcome.key) if isinstance(outcome, _Cached) else replace(record, problem=outcome.reason)
        for record, outcome in zip(records, outcomes, strict=True)
    ]
