"""A cohort's folder, read back: what it holds for each scan. This needs no dask."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from cictm.errors import InputError
from cictm.io import output_dir, result_folder
from cictm.io.scan_table import read_scan_table
from cictm.io.scan_table.record import ScanRecord
from cictm.io.scan_table.subjects import told_apart
from cictm.workflows.batch.layout import PROBLEM, RECORD, STAMP, SUMMARY, by_place
from cictm.workflows.cohort import summary_edits

KIND, FORMAT = "cohort", 1


@dataclass(frozen=True)
class Member:
    """One scan of a cohort. `entry.cells` are its row in the table, and what was typed into summary.csv.

    `verdict` is that of the `report`, or without one `error` or `pending`. `outdated` names the settings in which a
    result that is still in the folder differs from the cohort's. `edited` names the table's columns that were changed
    in summary.csv, to no effect. `copy_of` names an earlier member with the same voxels.
    """

    entry: ScanRecord
    folder: Path
    report: dict[str, Any] | None
    verdict: str
    reasons: list[str]
    outdated: tuple[str, ...] = ()
    edited: tuple[str, ...] = ()
    copy_of: str = ""

    @staticmethod
    def find(entry: ScanRecord, folder: Path, made_with: dict[str, Any], stamp: str | None) -> "Member":
        """From the scan's own folder, which is never behind, as the summary of a run that was killed may be."""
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
        return Member(entry, folder, report, report["verdict"], report["reasons"])

    @property
    def decision(self) -> str:
        """The user's: include, exclude or empty."""
        return summary_edits.decision_in(self.entry.cells)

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
        return self.reasons[0] if self.copy_of else ""


@dataclass(frozen=True)
class Cohort:
    """What `cictm.cohort` returns. `members` are in the table's order; `made_with` is `Recipe.made_with`."""

    folder: Path
    made_with: dict[str, Any]
    members: list[Member]

    @staticmethod
    def read(folder: Path) -> "Cohort":
        """With the table and the user's decisions as they are now. If the table has gone, it is as it last was."""
        if not (folder / RECORD).exists():
            raise InputError(f"The folder {str(folder)!r} holds no results of cictm cohort.")
        record = output_dir.read_document(folder / RECORD, KIND, FORMAT)
        if (table := (folder.resolve() / record["table"]).resolve()).exists():
            entries = by_place(read_scan_table(table))
        else:
            entries = {
                place: ScanRecord.of(row, folder, f"the row of {row['image']!r}")
                for place, row in record["rows"].items()
            }
        found = find_members(folder, entries, record["made_with"], record["stamps"])
        return Cohort(folder, record["made_with"], merge_user_edits(folder, found, record).members)


class Sheet(NamedTuple):
    """`details` and `added` are the summary's columns from the table and from the user. `typed` is by place."""

    members: list[Member]
    details: list[str]
    added: list[str]
    typed: dict[str, summary_edits.Cells]


def file_stat_digest(entry: ScanRecord) -> str:
    """It changes when a scan's files are replaced or written to, and takes no time, as reading them would."""
    digest = hashlib.sha256()
    for path in (entry.image, entry.mask, entry.exclude):
        with suppress(OSError, ValueError):
            digest.update(ascii(path and (path.name, path.stat().st_size, path.stat().st_mtime_ns)).encode())
    return digest.hexdigest()


def find_members(
    folder: Path, entries: Mapping[str, ScanRecord], made_with: dict[str, Any], stamps: Mapping[str, str]
) -> dict[str, Member]:
    """By place, and as yet without what was typed."""
    return {place: Member.find(entry, folder / place, made_with, stamps.get(place)) for place, entry in entries.items()}


def merge_user_edits(folder: Path, found: Mapping[str, Member], record: Mapping[str, Any]) -> Sheet:
    """Join what is in summary.csv now. The `record` knows what was written there, and what deleted rows held."""
    rows, written = summary_edits.read_rows(folder, record["details"]), record["rows"]
    typed = record["typed"] | summary_edits.typed_in(rows, record["details"])
    details = summary_edits.columns_for(
        (name for each in found.values() for name in each.entry.cells if name != "image"), "table"
    )
    names = (name for cells in typed.values() for name in cells if name not in summary_edits.TYPED)
    added = summary_edits.columns_for(names, "my", details.values())
    typed = {place: {added.get(name, name): cell for name, cell in cells.items()} for place, cells in typed.items()}
    members = []
    for place, member in found.items():
        cells = {details.get(name, name): cell for name, cell in member.entry.cells.items()}
        edited = tuple(
            name
            for name, cell in rows.get(place, {}).items()
            if name in record["details"]
            and not any(summary_edits.same_value(cell, each.get(name, "")) for each in (cells, written.get(place, {})))
        )
        entry = ScanRecord.of(
            cells | typed.get(place, {}), folder, member.entry.place
        )  # for a subject or site typed there
        entry = replace(member.entry, subject=entry.subject, site=entry.site, cells=entry.cells)
        members.append(replace(member, entry=entry, edited=edited))
    entries = told_apart([member.entry for member in members])
    members = [replace(member, entry=entry) for member, entry in zip(members, entries, strict=True)]
    return Sheet(list(_with_copies_marked(members)), list(details.values()), list(added.values()), typed)


def _with_copies_marked(members: Iterable[Member]) -> Iterator[Member]:
    """One scan that is listed twice, under any names, would count as two observations."""
    first: dict[str, Member] = {}
    for member in members:
        scan = member.report and not member.why_left_out and member.report.get("scan_sha256")
        if scan and (original := first.setdefault(scan, member)) is not member:
            name = original.entry.name
            member = replace(member, copy_of=name, reasons=[f"The scan is a copy of {name!r}.", *member.reasons])
        yield member
