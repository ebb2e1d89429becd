"""`cictm.change_per_year`: the change of everybody in a table of visits."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import combinations
from pathlib import Path
from typing import Any, cast

from cictm.errors import InputError, RunError
from cictm.io import output_dir
from cictm.io.atomic import REPORT, FileInUse, replacing
from cictm.io.paths import as_path
from cictm.io.tables import read_table
from cictm.options import Device, Method, RegistrationOptions
from cictm.qc.schema import ChangeReport
from cictm.runtime.log import suppress_stderr
from cictm.runtime.progress import CountCallback
from cictm.workflows.batch import capacity
from cictm.workflows.batch.fingerprints import fingerprint
from cictm.workflows.batch.provenance import Provenance, check_worker, for_workers, provenance_of
from cictm.workflows.batch.scans import File, ScanList, folder_name, read_entry
from cictm.workflows.batch.tasks import TaskFailure
from cictm.workflows.batch.workers import worker_pool
from cictm.workflows.longitudinal import folder as change_folder
from cictm.workflows.longitudinal.rates import Person, VisitPair, fit_rates
from cictm.workflows.longitudinal.regions import read_labels
from cictm.workflows.longitudinal.report_rows import WHOLE_BRAIN
from cictm.workflows.longitudinal.run import check_change_options, measure_change
from cictm.workflows.longitudinal.timepoints import Timepoint, timepoints_by_person
from cictm.workflows.longitudinal.verdict import WITHOUT_SKULL

KIND = "table of changes"
FORMAT = 1
RECORD = "changes.json"
RESULTS = "pairs"
SUMMARY = "summary.csv"
REGIONS = "regions.csv"
PAIRS = "pairs.csv"
_FILES = (RESULTS, SUMMARY, REGIONS, PAIRS)
_RATE = ("change_pct_per_year", "rescan_error_pct_per_year")
_PAIR_METRICS = ("brain_volume_change_pct", "rescan_error_pct", "drift_pct")
_COLUMNS = {
    SUMMARY: ("subject", "verdict", *_RATE, "years", "reasons"),
    REGIONS: ("subject", "verdict", "region", *_RATE),
    PAIRS: ("subject", "before", "after", "verdict", *_PAIR_METRICS, "years", "reasons", "notes", "folder"),
}
_BYTES_PER_PAIR = 4e7
_log = logging.getLogger("cictm")


def change_per_year(
    scans: File,
    output: File,
    method: Method = "refined",
    *,
    scheduler: str | None = None,
    smoothness: float = 1.0,
    weights: File | None = None,
    device: Device = "auto",
    threads: int | None = None,
    progress: CountCallback | None = None,
) -> list[Person]:
    """Run `change` on every two visits of each person, and fit a rate. Only what is missing or changed is done.

    Args:
        scans: A table with the columns subject, image, and date, years, months, weeks, days or age; or a BIDS folder.
        output: The folder for summary.csv, regions.csv, pairs.csv and each pair's result.
        progress: Called at the start and after each pair with how many are done, and of how many.

    The other options are those of `change` and `cohort`. The columns mask, exclude and labels are used if present.

    Raises:
        InputError: If the table, an option or the folder is refused. A bad scan is only listed.
    """
    folder = as_path(output).absolute()
    options = for_workers(
        RegistrationOptions(method, smoothness, weights, device, threads, pair="visits", lesions="none")
    )
    check_change_options(options)
    made_with = provenance_of(options)
    table = ScanList.read(scans)
    people = timepoints_by_person(table.entries, table.source)
    table.check_output(folder, (RECORD, *_FILES), [options.weights])
    pairs = [_pending_pair(*two, folder) for visits in people for two in combinations(visits, 2)]
    needed = _BYTES_PER_PAIR * sum(not (pair.folder / REPORT).exists() for pair in pairs)
    _log.info(capacity.check_disk(folder, needed, "free some space"))
    grids = capacity.sample_grids(table.entries)
    allocation = capacity.allocate_workers(len(pairs), grids, threads, device, scheduler)
    with output_dir.lock_output_dir(folder, RECORD, _FILES):
        _check_earlier(folder)
        _write(folder, made_with, {})  # an earlier run's tables would pass for this one's if it were stopped
        with worker_pool(scheduler, allocation) as workers:
            pairs = _with_outcomes(pairs, workers.each(partial(_measure, options, made_with), pairs, progress))
        pairs_of = defaultdict(list)
        for pair in pairs:
            pairs_of[pair.before.entry.person].append(pair)
        results = [fit_rates(first.entry.subject, pairs_of[first.entry.person]) for first, *_ in people]
        try:
            _write(folder, made_with, _tables(folder, results))
        except FileInUse as error:
            raise RunError(f"The pairs are measured, but the tables were not written. {error}") from None
    if any(pair.report and pair.changes and WITHOUT_SKULL[0] in pair.report["notes"] for pair in pairs):
        _log.warning(" ".join(("Some scans are stripped.", *WITHOUT_SKULL)))
    return results


def _pending_pair(before: Timepoint, after: Timepoint, folder: Path) -> VisitPair:
    names = (folder_name(visit.entry)[-40:].lstrip("-_") for visit in (before, after))
    return VisitPair(before, after, folder.joinpath(RESULTS, *names), "pending", [])


def _measure(options: RegistrationOptions, made_with: Provenance, pair: VisitPair) -> tuple[ChangeReport, bool]:
    """What a worker does for two visits. Gives their report, and whether it had to be made."""
    check_worker(provenance_of(options), made_with)
    labels = pair.before.entry.labels
    before = read_entry(pair.before.entry, "before")
    after = read_entry(pair.after.entry, "after")
    with suppress_stderr():
        made_with = made_with | {"scans": [fingerprint(before), fingerprint(after)]}
        made_with["labels"] = labels and read_labels(labels).fingerprint()
        with output_dir.lock_output_dir(pair.folder, REPORT, (), wait=True):
            with suppress(InputError):
                report = output_dir.read_document(pair.folder / REPORT, change_folder.KIND, change_folder.FORMAT)
                is_complete = all((pair.folder / name).is_file() for name in change_folder.FILES)
                if is_complete and report.get("made_with") == made_with:
                    return cast(ChangeReport, report), False
            result = measure_change(before, after, options, labels)
            result = replace(result, report=cast(ChangeReport, {**result.report, "made_with": made_with}))
            with replacing(pair.folder, REPORT) as staging:
                result.stage(staging)
    return result.report, True


def _check_earlier(folder: Path) -> None:
    """Refuse a folder whose record is somebody else's, or that has a table to which the user has added."""
    if (folder / RECORD).exists():
        output_dir.read_document(folder / RECORD, KIND, FORMAT)
    for name, columns in _COLUMNS.items():
        if (path := folder / name).exists():
            table = read_table(path, lambda cells: "subject" in cells, "column named subject")
            if set(table.header) - {"", *columns} or any(any(row[len(columns) :]) for _, row in table.rows):
                raise InputError(f"{str(path)!r} is written anew, but has columns of yours; give it another name.")


def _write(folder: Path, made_with: Provenance, tables: dict[str, str]) -> None:
    """Replace the record and all tables together. Tables that are not given are removed."""
    with replacing(folder, RECORD, lambda _names: _COLUMNS) as staging:
        output_dir.stage(staging, tables | {RECORD: output_dir.as_document(KIND, FORMAT, {"made_with": made_with})})


def _with_outcomes(pairs: Sequence[VisitPair], outcomes: Iterable[tuple[int, Any]]) -> list[VisitPair]:
    """The pairs, each with its verdict and any report, from what `_measure` made of them."""
    finished = list(pairs)
    counts = Counter[bool]()
    for index, outcome in outcomes:
        if isinstance(outcome, TaskFailure):
            finished[index] = pairs[index]._replace(verdict="error", reasons=[outcome.reason])
        else:
            report, is_new = outcome
            finished[index] = pairs[index]._replace(verdict=report["verdict"], reasons=report["reasons"], report=report)
            counts[is_new] += 1
    _log.info(f"Pairs measured now: {counts[True]}. Up to date already: {counts[False]}.")
    return finished


def _tables(folder: Path, people: Sequence[Person]) -> dict[str, str]:
    """The text of each table, by its file's name. They give intervals, but no date and no age."""
    rows: dict[str, list[dict]] = {name: [] for name in _COLUMNS}
    for person in people:
        who = {"subject": person.subject, "verdict": person.verdict}
        rates = {region: dict(zip(_RATE, rate, strict=True)) for region, rate in person.rates.items()}
        reasons = " ".join(person.reasons)
        rows[SUMMARY].append({**who, **rates.get(WHOLE_BRAIN, {}), "years": round(person.years, 4), "reasons": reasons})
        rows[REGIONS] += [{**who, "region": region, **rate} for region, rate in rates.items()]
        rows[PAIRS] += [_pair_row(person.subject, pair, folder) for pair in person.pairs]
    return {name: output_dir.as_csv(header, rows[name]) for name, header in _COLUMNS.items()}


def _pair_row(subject: str, pair: VisitPair, folder: Path) -> dict[str, object]:
    row = {
        "subject": subject,
        "before": pair.before.entry.name,
        "after": pair.after.entry.name,
        "verdict": pair.verdict,
        "years": round(pair.years, 4),
        "reasons": " ".join(pair.reasons),
    }
    if pair.report:
        row |= {name: pair.report.get(name) for name in _PAIR_METRICS}
        row |= {"notes": " ".join(pair.report["notes"]), "folder": pair.folder.relative_to(folder).as_posix()}
    return row
