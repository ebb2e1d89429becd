"""`cictm.cohort`: register every scan of a study to one fixed image."""

import io
import logging
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from cictm.errors import InputError, RunError
from cictm.geometry.grid import Grid
from cictm.io import output_dir, result_folder
from cictm.io.atomic import FileInUse, check_writable
from cictm.io.image_writing import write_image
from cictm.io.nifti import AVERAGE
from cictm.io.paths import as_path
from cictm.io.scan_table.record import ScanRecord
from cictm.options import KEEPABLE, Device, Method, shard_rows
from cictm.preprocessing.scan import Scan
from cictm.runtime import threads as thread_owner
from cictm.runtime.progress import CountCallback
from cictm.workflows.batch import capacity
from cictm.workflows.batch.layout import FIXED, FIXED_MASK, GALLERY, PROBLEM, RECORD, RESULTS, SUMMARY
from cictm.workflows.batch.plan import File, Plan
from cictm.workflows.batch.workers import TaskFailure, worker_pool
from cictm.workflows.cohort import summary
from cictm.workflows.cohort.store import Cohort, file_stat_digest
from cictm.workflows.cohort.task import MemberTask

_FILES = (SUMMARY, GALLERY, FIXED, FIXED_MASK)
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
    omitted, folder = _omitted(keep), as_path(output).absolute()
    plan = Plan.of(scans, method, smoothness, weights, device, threads, initial, moving_mask, moving_exclude)
    places = list(plan.entries)[shard_rows(shard)]
    recipe = plan.recipe(fixed, fixed_mask, fixed_exclude)
    check_writable(folder, f"The output folder {str(folder)!r}")
    written = [folder / name for name in (RECORD, RESULTS, *_FILES)]
    plan.check_apart(written, recipe.fixed, recipe.fixed_mask, recipe.fixed_exclude)
    grids = capacity.sample_grids([plan.entries[place].image for place in places])
    crew = capacity.allocate_workers(len(places), grids, threads, "cpu" if scheduler else device)
    with thread_owner.limited_to(crew.workers * crew.threads):
        fixed_scan = recipe.read_fixed()
    task = MemberTask(recipe, recipe.made_with(fixed_scan), omitted)
    _check_disk([folder / place for place in plan.entries], fixed_scan.image.grid, grids, omitted)
    stamps = {place: file_stat_digest(entry) for place, entry in plan.entries.items()}

    def summarise(images: dict[str, bytes] | None = None) -> tuple[Cohort, list[str]]:
        with output_dir.lock_output_dir(folder, RECORD, _FILES, wait=True):
            return summary.rewrite(folder, plan.source, plan.entries, stamps, task.made_with, images)

    if unlisted := summarise(_fixed_files(fixed_scan))[1]:
        _log.warning(f"You made decisions on {len(unlisted)} images that the table no longer lists, as {unlisted[0]}.")
    del fixed_scan
    places.sort(key=lambda place: not task.has_all(folder / place))  # the quick ones first keeps the time left true
    try:
        if jobs := [(plan.entries[place], folder / place, stamps[place]) for place in places]:
            _run(task, jobs, scheduler, crew, progress or (lambda done, total: None))
    except BaseException:
        with suppress(InputError, RunError, OSError):
            summarise()
        raise
    try:
        return summarise()[0]
    except InputError as error:
        raise RunError(f"The registrations are done, but the summary was not written. {error}") from None


def _run(
    task: MemberTask,
    jobs: list[tuple[ScanRecord, Path, str]],
    scheduler: str | None,
    crew: capacity.WorkerAllocation,
    progress: CountCallback,
) -> None:
    registered = unchanged = 0
    with worker_pool(scheduler, crew) as workers:
        progress(0, len(jobs))
        for done, (index, outcome) in enumerate(workers.each(task, jobs), start=1):
            if isinstance(outcome, TaskFailure):
                with suppress(FileInUse):  # then the earlier reason stays, and the scan still counts as an error
                    output_dir.write_text(jobs[index][1] / PROBLEM, outcome.reason + "\n")
            registered, unchanged = registered + (outcome is True), unchanged + (outcome is False)
            progress(done, len(jobs))
    _log.info(f"Registered now: {registered}. Up to date already: {unchanged}.")


def _omitted(keep: str | Iterable[str]) -> list[str]:
    """The files that `keep` does not name. One person's extra images go with the warped scan."""
    given = re.findall(r"[^,\s]+", keep) if isinstance(keep, str) else keep
    kept = {name.lower().removesuffix(".nii.gz").replace("report.html", "page") for name in given}
    if not kept or not kept <= {"all", *KEEPABLE}:
        raise InputError(f"The files to keep must be all, or some of {', '.join(KEEPABLE)}, not {keep!r}.")
    omitted = [] if "all" in kept else [name for name in KEEPABLE if name not in kept]
    return [*omitted, *result_folder.EXTRA_IMAGES] if "warped" in omitted else omitted


def _check_disk(folders: list[Path], fixed: Grid, moving: Sequence[Grid], omitted: list[str]) -> None:
    """For the images that are not there yet, of scans on such grids. All shards count: they share the disk."""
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
    brain, mask = io.BytesIO(), io.BytesIO()
    write_image(scan.image.resample(grid).array * inside, grid, brain, FIXED, intent=AVERAGE if scan.is_average else "")
    write_image(inside.astype(np.uint8), grid, mask, FIXED_MASK)
    return {FIXED: brain.getvalue(), FIXED_MASK: mask.getvalue()}
