"""`cictm.change_per_year`: the change of everybody in a table of visits."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from typing import Any

import cictm
from cictm.errors import InputError, RunError
from cictm.io import output_dir
from cictm.io.atomic import REPORT, FileInUse, check_writable, replacing
from cictm.io.paths import as_path
from cictm.io.tables import read_table
from cictm.options import Device, Method, RegistrationOptions
from cictm.runtime.progress import CountCallback
from cictm.runtime.stderr import suppress_stderr
from cictm.workflows.batch import capacity
from cictm.workflows.batch.layout import SUMMARY, place_of
from cictm.workflows.batch.plan import File, Plan
from cictm.workflows.batch.recipe import fingerprint, read_entry
from cictm.workflows.batch.workers import TaskFailure, worker_pool
from cictm.workflows.longitudinal import folder as change_folder
from cictm.workflows.longitudinal.rates import Pair, Person
from cictm.workflows.longitudinal.regions import read_labels
from cictm.workflows.longitudinal.report_rows import WHOLE_BRAIN
from cictm.workflows.longitudinal.run import checked, compare
from cictm.workflows.longitudinal.timepoints import people_in
from cictm.workflows.longitudinal.verdict import WITHOUT_SKULL

KIND, FORMAT = "table of changes", 1
RECORD, RESULTS, REGIONS, PAIRS = "changes.json", "pairs", "regions.csv", "pairs.csv"

_FILES = (RESULTS, SUMMARY, REGIONS, PAIRS)
_RATE = ("change_pct_per_year", "rescan_error_pct_per_year")
_OF_A_PAIR = ("brain_volume_change_pct", "rescan_error_pct", "drift_pct")
_COLUMNS = {
    SUMMARY: ("subject", "verdict", *_RATE, "years", "reasons"),
    REGIONS: ("subject", "verdict", "region", *_RATE),
    PAIRS: ("subject", "before", "after", "verdict", *_OF_A_PAIR, "years", "reasons", "notes", "folder"),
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
        scans: A table with the columns subject, image, and date, years, months, days or age; or a BIDS folder.
        output: The folder for summary.csv, regions.csv, pairs.csv and each pair's result.
        progress: Called at the start and after each pair with how many are done, and of how many.

    The other options are those of `change` and `cohort`. The columns mask, exclude and labels are used if present.

    Raises:
        InputError: If the table, an option or the folder is refused. A bad scan is only listed.
    """
    folder = as_path(output).absolute()
    plan = Plan.of(scans, method, smoothness, weights, device, threads, None, None, None)
    settings = checked(plan.settings)
    made_with = {"method": method, "smoothness": float(smoothness), "weights": settings.weights}
    made_with["version"] = cictm.__version__
    people = people_in(list(plan.entries.values()), plan.source)
    check_writable(folder, f"The output folder {str(folder)!r}")
    plan.check_apart([folder / name for name in (RECORD, *_FILES)])
    owners, pairs = [], []
    for owner, visits in enumerate(people):
        for before, after in combinations(visits, 2):
            place = Path(RESULTS, *(Path(place_of(each.entry)).name[-40:].lstrip("-_") for each in (before, after)))
            owners.append(owner)
            pairs.append(Pair(before, after, folder / place, "pending", []))
    needed = _BYTES_PER_PAIR * sum(not (pair.folder / REPORT).exists() for pair in pairs)
    _log.info(capacity.check_disk(folder, needed, "free some space"))
    grids = capacity.sample_grids([entry.image for entry in plan.entries.values()])
    crew = capacity.allocate_workers(len(pairs), grids, threads, "cpu" if scheduler else device)
    with output_dir.lock_output_dir(folder, RECORD, _FILES):
        _check_earlier(folder)
        _write(folder, made_with, {})  # an earlier run's tables would pass for this one's if it were stopped
        task = _PairTask(settings, made_with)
        own: list[list[Pair]] = [[] for _ in people]
        for owner, pair in zip(owners, _run(task, pairs, scheduler, crew, progress), strict=True):
            own[owner].append(pair)
        results = [Person.of(visits[0].entry.subject, each) for visits, each in zip(people, own, strict=True)]
        try:
            _write(folder, made_with, _tables(folder, results))
        except FileInUse as error:
            raise RunError(f"The pairs are measured, but the tables were not written. {error}") from None
    if any(pair.figures and WITHOUT_SKULL[0] in (pair.report or {})["notes"] for each in own for pair in each):
        _log.warning(" ".join(("Some scans are stripped.", *WITHOUT_SKULL)))
    return results


@dataclass(frozen=True)
class _PairTask:
    """What a worker does for two visits."""

    settings: RegistrationOptions
    made_with: dict[str, Any]

    def __call__(self, pair: Pair) -> tuple[dict[str, Any], bool]:
        """The pair's report, and whether it had to be made."""
        if self.made_with["version"] != cictm.__version__:
            raise RunError("A worker has not the same version as this run began with.")
        labels, folder = pair.before.entry.labels, pair.folder
        with suppress_stderr():
            before, after = read_entry(pair.before.entry, "before"), read_entry(pair.after.entry, "after")
            made_with = self.made_with | {"scans": [fingerprint(before), fingerprint(after)]}
            made_with["labels"] = labels and read_labels(labels).fingerprint()
            with output_dir.lock_output_dir(folder, REPORT, (), wait=True):
                with suppress(InputError):
                    report = output_dir.read_document(folder / REPORT, change_folder.KIND, change_folder.FORMAT)
                    whole = all((folder / name).is_file() for name in change_folder.FILES)
                    if whole and report.get("made_with") == made_with:
                        return report, False
                result = compare((lambda: before, lambda: after), self.settings, None, labels)
                result.report["made_with"] = made_with
                with replacing(folder, REPORT) as staging:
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


def _write(folder: Path, made_with: dict[str, Any], tables: dict[str, str]) -> None:
    """Replace the record and all tables together. Tables that are not given are removed."""
    with replacing(folder, RECORD, lambda _names: _COLUMNS) as staging:
        output_dir.stage(staging, tables | {RECORD: output_dir.as_document(KIND, FORMAT, {"made_with": made_with})})


def _run(
    task: _PairTask,
    pairs: Sequence[Pair],
    scheduler: str | None,
    crew: capacity.WorkerAllocation,
    progress: CountCallback | None,
) -> list[Pair]:
    """The same pairs, each with its outcome."""
    finished, measured, unchanged, tell = list(pairs), 0, 0, progress or (lambda done, total: None)
    with worker_pool(scheduler, crew) as workers:
        tell(0, len(pairs))
        for done, (index, outcome) in enumerate(workers.each(task, pairs), start=1):
            if isinstance(outcome, TaskFailure):
                finished[index] = pairs[index]._replace(verdict="error", reasons=[outcome.reason])
            else:
                report, is_new = outcome
                finished[index] = pairs[index]._replace(
                    verdict=report["verdict"], reasons=report["reasons"], report=report
                )
                measured, unchanged = measured + is_new, unchanged + (not is_new)
            tell(done, len(pairs))
    _log.info(f"Pairs measured now: {measured}. Up to date already: {unchanged}.")
    return finished


def _tables(folder: Path, people: Sequence[Person]) -> dict[str, str]:
    """The text of each table, by its file's name. They give intervals, but no date and no age."""
    rows: dict[str, list[tuple]] = {name: [] for name in _COLUMNS}
    for person in people:
        who, brain = (person.subject, person.verdict), person.rates.get(WHOLE_BRAIN, (None, None))
        rows[SUMMARY].append((*who, *brain, round(person.years, 4), " ".join(person.reasons)))
        rows[REGIONS] += [(*who, name, *each) for name, each in person.rates.items()]
        for pair in person.pairs:
            names = person.subject, pair.before.entry.name, pair.after.entry.name
            report = pair.report or {}
            found = pair.verdict, *map(report.get, _OF_A_PAIR), round(pair.years, 4)
            place = pair.report and pair.folder.relative_to(folder).as_posix()
            rows[PAIRS].append((*names, *found, " ".join(pair.reasons), " ".join(report.get("notes", ())), place))
    return {
        name: output_dir.as_csv(header, (dict(zip(header, row, strict=True)) for row in rows[name]))
        for name, header in _COLUMNS.items()
    }
