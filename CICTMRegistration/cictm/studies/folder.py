"""A cohort's folder: where its files are, and what it holds for each scan. Reading it needs no dask."""

import hashlib
import posixpath
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from cictm.errors import InputError
from cictm.files import folder as result_folder
from cictm.files import outputs, tables
from cictm.listing import Entry
from cictm.listing.table import rows_of

KIND, FORMAT = "cohort", 1
RECORD, SUMMARY, GALLERY = "cohort.json", "summary.csv", "gallery.html"
FIXED, FIXED_MASK = "fixed.nii.gz", "fixed_mask.nii.gz"
RESULTS = "registrations"
PROBLEM, PREVIEW = "problem.txt", "preview.jpg"  # in a scan's folder

_DECISIONS = {
    **dict.fromkeys(("include", "included", "keep"), "include"),
    **dict.fromkeys(("exclude", "excluded", "drop"), "exclude"),
    **dict.fromkeys(tables.BLANKS, ""),
}


@dataclass(frozen=True)
class Member:
    """One scan of a cohort. `entry.cells` is its row in summary.csv, and `report` that of its result, if it has one.

    `verdict` is the report's, or `error` if the scan could not be registered, or `pending` if it has not been yet.
    `decision` is the user's: include, exclude or empty. `outdated` names the settings in which an earlier result,
    which is still in the folder, differs from the cohort's. `copy_of` names an earlier member with the same voxels.
    """

    entry: Entry
    folder: Path
    report: dict[str, Any] | None
    verdict: str
    reasons: list[str]
    decision: str = ""
    outdated: tuple[str, ...] = ()
    copy_of: str = ""

    @staticmethod
    def find(entry: Entry, folder: Path, made_with: dict[str, Any]) -> "Member":
        """From the scan's own folder, which is never behind, as the summary of a run that was killed may be."""
        decision = decision_in(entry)
        if (folder / PROBLEM).exists():
            return Member(entry, folder, None, "error", [(folder / PROBLEM).read_text("utf-8").strip()], decision)
        report = result_folder.read_report(folder)
        if report is None or not result_folder.is_whole(folder, report):
            return Member(entry, folder, None, "pending", ["It has not been registered yet."], decision)
        found = report.get("made_with", {})
        if outdated := tuple(name for name, value in made_with.items() if name not in found or found[name] != value):
            reason = f"Its result was made with other settings ({', '.join(outdated)})."
            return Member(entry, folder, None, "pending", [reason], decision, outdated)
        return Member(entry, folder, report, report["verdict"], report["reasons"], decision)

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


def with_copies_marked(members: Iterable[Member]) -> Iterator[Member]:
    """One scan that is listed twice, under any names, would count as two observations."""
    first: dict[str, Member] = {}
    for member in members:
        scan = member.report and not member.why_left_out and member.report.get("scan_sha256")
        if scan and (original := first.setdefault(scan, member)) is not member:
            name = original.entry.name
            member = replace(member, copy_of=name, reasons=[f"The scan is a copy of {name!r}.", *member.reasons])
        yield member


@dataclass(frozen=True)
class Cohort:
    """What `cictm.cohort` returns. `members` are in the table's order; `made_with` is `Recipe.made_with`."""

    folder: Path
    made_with: dict[str, Any]
    members: list[Member]

    @staticmethod
    def read(folder: Path) -> "Cohort":
        """With the details and decisions that summary.csv shows now. A row that was deleted there is excluded."""
        if not (folder / RECORD).exists():
            raise InputError(f"The folder {str(folder)!r} holds no results of cictm cohort.")
        record, rows = outputs.read_document(folder / RECORD, KIND, FORMAT), summary_rows(folder)
        members = []
        for place, name in record["scans"].items():
            deleted = Entry.of({"image": name, "decision": "exclude"}, folder, SUMMARY)
            members.append(Member.find(rows.get(place, deleted), folder / place, record["made_with"]))
        return Cohort(folder, record["made_with"], list(with_copies_marked(members)))


def place_of(entry: Entry) -> str:
    """A scan's folder within the cohort's. It depends on the image's name alone, and is safe whatever that is."""
    name = posixpath.normpath(entry.name) if entry.image else f"no image {sorted(entry.cells.items())}"
    words = re.findall(r"[A-Za-z0-9_-]+", re.sub(r"\.\w{1,4}(\.gz)?$", "", name, flags=re.IGNORECASE))
    digest = hashlib.sha256(name.encode(errors="backslashreplace")).hexdigest()
    return f"{RESULTS}/{'_'.join(words)[-60:].strip('_-') or 'scan'}-{digest[:10]}"


def summary_rows(folder: Path) -> dict[str, Entry]:
    """The rows of summary.csv, however it was saved, by the scan's `place_of`."""
    rows: dict[str, Entry] = {}
    for place, cells in rows_of(folder / SUMMARY, "image"):
        own = {name: plain for name in cells if (plain := tables.plain(name)) in ("folder", "decision", "note")}
        row = {own.get(name, tables.as_typed(name)): tables.as_typed(cell) for name, cell in cells.items()}
        if not row.keys() >= {"folder", "decision"}:
            raise InputError(f"The table {str(folder / SUMMARY)!r} has lost its column folder or decision.")
        entry = Entry.of(row, folder, place)
        if row["folder"] in rows and decision_in(rows[row["folder"]]) != decision_in(entry):
            raise InputError(f"The scan in {place} has another row with another decision; keep one.")
        if decision_in(entry) and not row["folder"].startswith(RESULTS):
            raise InputError(f"The decision in {place} is for no scan; leave the column folder as it was written.")
        rows[row["folder"]] = entry
    return rows


def decision_in(entry: Entry) -> str:
    """include, exclude or empty, from a row of summary.csv."""
    cell = entry.cells.get("decision", "")
    if cell.lower() not in _DECISIONS:
        raise InputError(f"The decision {cell!r} in {entry.place} is unclear; write include or exclude, or nothing.")
    return _DECISIONS[cell.lower()]
