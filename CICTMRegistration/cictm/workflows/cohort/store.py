"""A cohort's folder: its layout, and reading back each scan's result with the user's edits. This needs no dask.

summary.csv is both output and input. cohort.json remembers which of its columns came from the table of scans
(`details`), what was written into them (`rows`), and what the user `typed`, even for rows that have since gone.
"""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, cast

from cictm.errors import InputError
from cictm.io import output_dir, result_folder, tables
from cictm.io.scan_table import read_scan_table
from cictm.io.scan_table.record import ScanRecord, separate_namesakes
from cictm.io.scan_table.table import read_rows
from cictm.qc.schema import SUMMARY_METRICS, RegistrationReport
from cictm.workflows.batch.fingerprints import find_copies
from cictm.workflows.batch.scans import folder_name
from cictm.workflows.batch.tasks import Status

KIND = "cohort"
FORMAT = 1
RECORD = "cohort.json"
SUMMARY = "summary.csv"
GALLERY = "gallery.html"
FIXED = "fixed.nii.gz"
FIXED_MASK = "fixed_mask.nii.gz"
RESULTS = "registrations"  # holds a sub-folder for each scan, with its result and these three:
PROBLEM = "problem.txt"
PREVIEW = "preview.jpg"
STAMP = ".cictm-inputs"  # the `file_stat_digest` of the scan when it was last found up to date

_USERS_COLUMNS = ("decision", "note")
FIRST_COLUMNS = ("image", "verdict", *_USERS_COLUMNS, "reasons")
LAST_COLUMNS = (*SUMMARY_METRICS, "affine_log_volume", "brain_ml", "ran_on", "folder")
_DECISIONS = {
    **dict.fromkeys(("include", "included", "keep"), "include"),
    **dict.fromkeys(("exclude", "excluded", "drop"), "exclude"),
    **dict.fromkeys(tables.BLANKS, ""),
}

Cells = dict[str, str]


class MemberReport(RegistrationReport):
    """The report.json of a scan in a cohort: a registration's, with its provenance and the scan's fingerprint."""

    made_with: dict[str, Any]
    scan_sha256: str


@dataclass(frozen=True)
class Member:
    """One scan of a cohort. `entry.cells` are its row in the table, and what was typed into summary.csv.

    `verdict` is that of the `report`, or without one `error` or `pending`. `outdated` names the settings in which a
    result that is still in the folder differs from the cohort's. `edited` names the table's columns that were changed
    in summary.csv, to no effect. `is_copy` says that an earlier member has the same voxels.
    """

    entry: ScanRecord
    folder: Path
    report: MemberReport | None
    verdict: Status
    reasons: list[str]
    outdated: tuple[str, ...] = ()
    edited: tuple[str, ...] = ()
    is_copy: bool = False

    @property
    def decision(self) -> str:
        """The user's decision: include, exclude or empty."""
        return decision_in(self.entry.cells)

    @property
    def why_left_out(self) -> str:
        """Why statistics must do without this scan; empty if they may use it."""
        if self.decision == "exclude":
            return f"It is excluded in {SUMMARY}."
        if self.report is None:
            return " ".join(self.reasons)
        if self.decision == "include":
            return ""
        if self.verdict == "fail":
            return " ".join(["Its registration failed.", *self.reasons])
        return self.reasons[0] if self.is_copy else ""


@dataclass(frozen=True)
class Cohort:
    """A registered cohort. `members` are its scans in the table's order; `made_with` is their results' provenance."""

    folder: Path
    made_with: dict[str, Any]
    members: list[Member]

    @staticmethod
    def read(folder: Path) -> "Cohort":
        """The cohort in a folder, with the user's decisions and the table as they are now, or as the table last was."""
        if not (folder / RECORD).exists():
            raise InputError(f"The folder {str(folder)!r} holds no results of cictm cohort.")
        record = output_dir.read_document(folder / RECORD, KIND, FORMAT)
        if (table := (folder.resolve() / record["table"]).resolve()).exists():
            entries = by_subfolder(read_scan_table(table))
        else:
            rows = record["rows"].items()
            entries = {key: ScanRecord.from_row(row, folder, f"the row of {row['image']!r}") for key, row in rows}
        found = find_members(folder, entries, record["made_with"], record["stamps"])
        return Cohort(folder, record["made_with"], merge_user_edits(folder, found, record).members)


class MergedSummary(NamedTuple):
    """The members with the user's edits, the columns from the table and those `added`, and the edits by sub-folder."""

    members: list[Member]
    details: list[str]
    added: list[str]
    typed: dict[str, Cells]


def by_subfolder(entries: Iterable[ScanRecord]) -> dict[str, ScanRecord]:
    """Each scan by the path of its results within the cohort's folder. An image that is listed again gets another."""
    times = Counter[str]()
    keyed = {}
    for entry in entries:
        subfolder = f"{RESULTS}/{folder_name(entry)}"
        times[subfolder] += 1
        keyed[subfolder if times[subfolder] == 1 else f"{subfolder}-{times[subfolder]}"] = entry
    return keyed


def decision_in(cells: Mapping[str, str]) -> str:
    """The decision in a row of the summary: include, exclude or empty."""
    return _DECISIONS[cells.get("decision", "").lower()]


def find_members(
    folder: Path, entries: Mapping[str, ScanRecord], made_with: dict[str, Any], stamps: Mapping[str, str]
) -> dict[str, Member]:
    """Each scan's state by its sub-folder, before the user's edits are merged."""
    return {key: _find_member(entry, folder / key, made_with, stamps.get(key)) for key, entry in entries.items()}


def _find_member(entry: ScanRecord, folder: Path, made_with: dict[str, Any], stamp: str | None) -> Member:
    """A scan's state from its own folder, which is up to date even if a run was killed before it wrote the summary."""
    if (folder / PROBLEM).exists():
        return Member(entry, folder, None, "error", [(folder / PROBLEM).read_text("utf-8").strip()])
    report = result_folder.read_report(folder)
    if report is None or not result_folder.is_complete(folder, report):
        return Member(entry, folder, None, "pending", ["It has not been registered yet."])
    found = report.get("made_with", {})
    if outdated := tuple(name for name, value in made_with.items() if name not in found or found[name] != value):
        reason = f"Its result was made with other settings ({', '.join(outdated)})."
        return Member(entry, folder, None, "pending", [reason], outdated)
    if not (folder / STAMP).exists() or (folder / STAMP).read_text("utf-8") != stamp:
        return Member(entry, folder, None, "pending", ["Its files may have changed since it was registered."])
    return Member(entry, folder, cast(MemberReport, report), report["verdict"], report["reasons"])


def merge_user_edits(folder: Path, found: Mapping[str, Member], record: Mapping[str, Any]) -> MergedSummary:
    """Merge the members `found`, by sub-folder, with summary.csv as the user has saved it and with cohort.json."""
    saved = _read_summary(folder, record["details"])
    ours = {*FIRST_COLUMNS, *record["details"], *LAST_COLUMNS}.difference(_USERS_COLUMNS)
    typed = record["typed"] | {
        key: {name: cell for name, cell in row.items() if cell and name not in ours} for key, row in saved.items()
    }
    details = _column_titles((name for each in found.values() for name in each.entry.cells if name != "image"), "table")
    added_names = (name for cells in typed.values() for name in cells if name not in _USERS_COLUMNS)
    added = _column_titles(added_names, "my", details.values())
    typed = {key: {added.get(name, name): cell for name, cell in cells.items()} for key, cells in typed.items()}
    members = []
    for key, member in found.items():
        cells = {details.get(name, name): cell for name, cell in member.entry.cells.items()}
        now_and_earlier = cells, record["rows"].get(key, {})
        edited = tuple(
            name
            for name, cell in saved.get(key, {}).items()
            if name in record["details"] and not any(_same_value(cell, row.get(name, "")) for row in now_and_earlier)
        )
        merged = ScanRecord.from_row(cells | typed.get(key, {}), folder, "")  # a subject or a site may have been typed
        entry = replace(member.entry, subject=merged.subject, site=merged.site, cells=merged.cells)
        members.append(replace(member, entry=entry, edited=edited))
    entries = separate_namesakes([member.entry for member in members])
    members = [replace(member, entry=entry) for member, entry in zip(members, entries, strict=True)]
    digests = [each.report["scan_sha256"] if each.report and not each.why_left_out else None for each in members]
    for index, reason in find_copies(zip((entry.name for entry in entries), digests, strict=True)).items():
        members[index] = replace(members[index], is_copy=True, reasons=[reason, *members[index].reasons])
    return MergedSummary(members, list(details.values()), list(added.values()), typed)


def _read_summary(folder: Path, details: Iterable[str]) -> dict[str, Cells]:
    """The rows of any summary.csv, by sub-folder. `details` are the columns that came from the table of scans."""
    spelled = {name.casefold(): name for name in (*FIRST_COLUMNS, *details, *LAST_COLUMNS)}
    rows: dict[str, Cells] = {}
    for line, cells in read_rows(folder / SUMMARY, "image") if (folder / SUMMARY).exists() else ():
        plain = {tables.as_typed(name): tables.as_typed(cell) for name, cell in cells.items()}
        row = {spelled.get(name.casefold(), name): cell for name, cell in plain.items()}
        if not row.keys() >= {"folder", "decision"}:
            raise InputError(f"The table {str(folder / SUMMARY)!r} has lost its column folder or decision.")
        if row["decision"].lower() not in _DECISIONS:
            raise InputError(f"The decision {row['decision']!r} in {line} is unclear; write include or exclude.")
        if decision_in(rows.get(row["folder"], row)) != decision_in(row):
            raise InputError(f"The scan in {line} has another row with another decision; keep one.")
        if decision_in(row) and not row["folder"].startswith(RESULTS):
            raise InputError(f"The decision in {line} is for no scan; leave the column folder as it was written.")
        rows[row["folder"]] = row
    return rows


def _column_titles(names: Iterable[str], prefix: str, taken: Iterable[str] = ()) -> dict[str, str]:
    """What the summary calls each column: by its name, after the `prefix` if it has another of that name."""
    used = {name.casefold() for name in (*FIRST_COLUMNS, *LAST_COLUMNS, *taken)}
    titles = {}
    for name in dict.fromkeys(names):
        titles[name] = name
        while titles[name].casefold() in used:
            titles[name] = f"{prefix} {titles[name]}"
        used.add(titles[name].casefold())
    return titles


def _same_value(first: str, second: str) -> bool:
    """Whether one cell may be what a spreadsheet made of the other."""
    first_number, second_number = map(tables.parse_number, (first, second))
    if first_number is not None and second_number is not None:
        return math.isclose(first_number, second_number, rel_tol=1e-4)
    return first.casefold().split() == second.casefold().split()
