"""`cictm.cohort`: register every scan of a study to one fixed image."""

import logging
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from cictm.errors import InputError, RunError
from cictm.geometry.grid import AVERAGE, Grid
from cictm.io import output_dir, result_folder
from cictm.io.atomic import FileInUse, remove
from cictm.io.image_writing import image_bytes
from cictm.io.paths import as_path
from cictm.io.scan_table.record import ScanRecord
from cictm.options import KEEPABLE, Device, Lesions, Method, Pair, RegistrationOptions, shard_rows
from cictm.pipeline.driver import ScanSource
from cictm.preprocessing.scan import Scan
from cictm.reporting import colours
from cictm.reporting.slices import Planes, Scale, jpeg, outline
from cictm.runtime import threads as thread_owner
from cictm.runtime.progress import CountCallback
from cictm.workflows.batch import capacity
from cictm.workflows.batch.fingerprints import file_stat_digest, fingerprint
from cictm.workflows.batch.provenance import Target, for_workers, read_target
from cictm.workflows.batch.scans import File, ScanList, absolute_path, read_entry
from cictm.workflows.batch.tasks import TaskFailure
from cictm.workflows.batch.workers import Workers, worker_pool
from cictm.workflows.cohort import store, summary
from cictm.workflows.cohort.store import FIXED, FIXED_MASK, PREVIEW, PROBLEM, RECORD, RESULTS, STAMP, Cohort
from cictm.workflows.registration_outputs import RegistrationOutputs
from cictm.workflows.result import Registration

_FILES = (store.SUMMARY, store.GALLERY, FIXED, FIXED_MASK)
_BYTES_PER_NUMBER = 3.6  # compressed
_log = logging.getLogger("cictm")


def cohort(
    scans: File,
    fixed: File,
    output: File,
    method: Method = "refined",
    *,
    keep: str | Iterable[str] = "all",
    shard: str | None = None,
    scheduler: str | None = None,
    pair: Pair = "auto",
    lesions: Lesions = "auto",
    smoothness: float = 1.0,
    weights: File | None = None,
    device: Device = "auto",
    threads: int | None = None,
    fixed_mask: File | None = None,
    moving_mask: File | None = None,
    fixed_exclude: File | None = None,
    moving_exclude: File | None = None,
    initial: File | None = None,
    progress: CountCallback | None = None,
) -> Cohort:
    """Register each scan to `fixed`, into a folder of its own. Only what is missing, failed or changed is done.

    Args:
        scans: A table (CSV, TSV) with a column `image`, or a BIDS folder.
        fixed: A path or "mni152".
        output: The folder for the results, summary.csv and gallery.html.
        keep: Which large files to write: "all", or some of forward, inverse, warped, log_jacobian, displacement, page.
        shard: Such as "3/10", to do only the third of ten parts. They may run at once, into one folder.
        scheduler: The address of a running dask scheduler. Without one, workers are started on this machine.
        threads: The cores for those workers in all; by default as many as torch uses and this job was granted.
        progress: Called at the start and after each scan with how many are done, and of how many.

    The other options are those of `register`, as paths. The moving masks serve the rows that name none.

    Raises:
        InputError: If the table, the fixed scan, an option or the folder is refused. A bad scan is only listed.
    """
    omitted = _omitted(keep)
    folder = as_path(output).absolute()
    options = for_workers(RegistrationOptions(method, smoothness, weights, device, threads, initial, pair, lesions))
    table = ScanList.read(scans, moving_mask, moving_exclude)
    source = ScanSource(absolute_path(fixed) or fixed, "fixed", absolute_path(fixed_mask), absolute_path(fixed_exclude))
    table.check_output(folder, (RECORD, RESULTS, *_FILES), (fixed, fixed_mask, fixed_exclude, options.weights, initial))
    entries = store.by_subfolder(table.entries)
    stamps = {key: file_stat_digest(entry) for key, entry in entries.items()}
    jobs = [MemberJob(entry, folder / key, stamps[key]) for key, entry in entries.items()][shard_rows(shard)]
    grids = capacity.sample_grids([job.entry for job in jobs])
    allocation = capacity.allocate_workers(len(jobs), grids, threads, device, scheduler)
    with thread_owner.limited_to(allocation.workers * allocation.threads):
        target, fixed_scan = read_target(source, options)
    task = MemberTask(target, omitted)
    _check_disk([folder / key for key in entries], fixed_scan.image.grid, grids, omitted)

    def summarise(images: dict[str, bytes] | None = None) -> tuple[Cohort, list[str]]:
        with output_dir.lock_output_dir(folder, RECORD, _FILES, wait=True):
            return summary.rewrite(folder, table.source, entries, stamps, target.made_with, images)

    _, unlisted = summarise(_fixed_files(fixed_scan))
    if unlisted:
        _log.warning(f"You made decisions on {len(unlisted)} images that the table no longer lists, as {unlisted[0]}.")
    del fixed_scan
    jobs.sort(key=lambda job: not task.has_all(job.folder))  # the quick ones first keeps the time left true
    try:
        if jobs:
            with worker_pool(scheduler, allocation) as workers:
                _register_all(task, jobs, workers, progress)
    except BaseException:
        with suppress(InputError, RunError, OSError):
            summarise()
        raise
    try:
        study, _ = summarise()
    except InputError as error:
        raise RunError(f"The registrations are done, but the summary was not written. {error}") from None
    return study


class MemberJob(NamedTuple):
    """One scan, the folder for its result, and its `file_stat_digest` when the run began."""

    entry: ScanRecord
    folder: Path
    stamp: str


@dataclass(frozen=True)
class MemberTask:
    """Registering the scans of a cohort, each into its folder. `omitted` are the files that the user does not want."""

    target: Target
    omitted: list[str]

    def __call__(self, job: MemberJob) -> bool:
        """Register a scan, unless its folder holds the result already. True if it was registered now."""
        entry, folder, stamp = job
        moving = read_entry(entry)
        provenance = {"made_with": self.target.made_with, "scan_sha256": fingerprint(moving)}
        with output_dir.lock_output_dir(folder, result_folder.REPORT, (), wait=True):
            earlier = result_folder.read_report(folder)
            if earlier and "made_with" not in earlier:
                raise InputError("Its folder holds a result that is not this cohort's; move that elsewhere.")
            is_same = earlier and all(earlier.get(key) == value for key, value in provenance.items())
            is_new = not (is_same and self.has_all(folder))
            if is_new:
                omitted = self.omitted
                if earlier and is_same:  # a file that was kept before is kept again
                    omitted = [name for name in omitted if name in earlier["omitted"]]
                outputs = self.target.register(moving)
                record: Any = {**outputs.record, **provenance, "omitted": omitted}  # the report's last part
                outputs = replace(outputs, record=record)
                with result_folder.destination(folder, companions=(PREVIEW, STAMP)).replacing() as staging:
                    Registration(outputs.transforms, outputs).stage(staging)
                    output_dir.stage(staging, {PREVIEW: _preview(outputs)})
            output_dir.write_text(folder / STAMP, stamp)
            remove(folder / PROBLEM)
        return is_new

    def has_all(self, folder: Path) -> bool:
        """Whether a scan's folder has every wanted file, made in this way. The scan may have changed."""
        report = result_folder.read_report(folder)
        if report is None or report.get("made_with") != self.target.made_with:
            return False
        has_wanted = set(report["omitted"]) <= set(self.omitted) and (folder / PREVIEW).exists()
        return has_wanted and result_folder.is_complete(folder, report)


def _preview(outputs: RegistrationOutputs) -> bytes:
    """The warped scan with the outline of what was registered, above the log-Jacobian, each in three planes."""
    qc = outputs.deformation_qc
    planes = Planes(qc.fixed.mni_affine.matrix, qc.registered)
    brain = planes.values(qc.fixed.mask.resample) > 0.5
    if excluded := outputs.alignment.brains[1].excluded:
        brain &= planes.values(partial(qc.forward.warp, excluded)) < 0.5
    warped = planes.marked(partial(qc.forward.warp, outputs.scans[1]), outline(brain))
    volume = planes.coloured(qc.log_jacobian, Scale(colours.LOG_JACOBIAN, -1, 1, ""))
    return jpeg(np.vstack([planes.in_a_row(pixels) for pixels in (warped, volume)]))


def _register_all(task: MemberTask, jobs: list[MemberJob], workers: Workers, progress: CountCallback | None) -> None:
    is_new = Counter[bool]()
    for index, outcome in workers.each(task, jobs, progress):
        if isinstance(outcome, TaskFailure):
            with suppress(FileInUse):  # then the earlier reason stays, and the scan still counts as an error
                output_dir.write_text(jobs[index].folder / PROBLEM, outcome.reason + "\n")
        else:
            is_new[outcome] += 1
    _log.info(f"Registered now: {is_new[True]}. Up to date already: {is_new[False]}.")


def _omitted(keep: str | Iterable[str]) -> list[str]:
    """The files that `keep` does not name. One person's extra images go with the warped scan."""
    given = re.findall(r"[^,\s]+", keep) if isinstance(keep, str) else keep
    kept = {name.lower().removesuffix(".nii.gz").replace("report.html", "page") for name in given}
    if not kept or not kept <= {"all", *KEEPABLE}:
        raise InputError(f"The files to keep must be all, or some of {', '.join(KEEPABLE)}, not {keep!r}.")
    omitted = [] if "all" in kept else [name for name in KEEPABLE if name not in kept]
    return [*omitted, *result_folder.INTRA_SUBJECT_IMAGES] if "warped" in omitted else omitted


def _check_disk(folders: list[Path], fixed: Grid, moving: Sequence[Grid], omitted: list[str]) -> None:
    """Refuse to start if the missing images of scans on such grids would not fit. All shards share the disk."""
    numbers = dict.fromkeys(("warped", "log_jacobian", "displacement"), np.prod(fixed.shape))
    numbers["forward"] = 3 * np.prod(fixed.field_grid().shape)
    numbers["inverse"] = 3 * np.mean([np.prod(grid.field_grid().shape) for grid in moving or [fixed]])
    wanted = {f"{name}.nii.gz": _BYTES_PER_NUMBER * count for name, count in numbers.items() if name not in omitted}
    needed = sum(size for each in folders for name, size in wanted.items() if not (each / name).exists())
    _log.info(capacity.check_disk(folders[0], needed, "free some space, or write fewer files with --keep"))


def _fixed_files(scan: Scan) -> dict[str, bytes]:
    """The files of the fixed brain and its mask, on the grid of the results' maps, by name."""
    grid = scan.image.grid.without_shear()
    inside = scan.preprocess().mask.resample(grid).array > 0.5
    brain = image_bytes(scan.image.resample(grid).array * inside, grid, FIXED, AVERAGE if scan.is_average else "")
    return {FIXED: brain, FIXED_MASK: image_bytes(inside.astype(np.uint8), grid, FIXED_MASK)}
