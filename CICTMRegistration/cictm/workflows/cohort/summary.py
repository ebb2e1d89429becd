"""Writing a cohort's summary.csv and gallery anew, with everything that the user typed into the last summary."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from cictm.io import output_dir, result_folder
from cictm.io.atomic import replacing
from cictm.io.scan_table.record import ScanRecord
from cictm.qc.schema import SUMMARY_METRICS
from cictm.reporting import html
from cictm.workflows.cohort import store
from cictm.workflows.cohort.store import FORMAT, GALLERY, KIND, PREVIEW, RECORD, SUMMARY, Cohort, Member

_WORST_FIRST = ("error", "fail", "check", "pass", "pending")


def rewrite(
    folder: Path,
    table: Path,
    entries: Mapping[str, ScanRecord],
    stamps: Mapping[str, str],
    made_with: dict[str, Any],
    images: Mapping[str, bytes] | None = None,
) -> tuple[Cohort, list[str]]:
    """Replace the record, the summary, the gallery and any files of `images` together.

    Gives the cohort, and the sub-folders of scans that have a decision but are no longer in the table. `entries` are
    the `table`'s; they and their `file_stat_digest`s in `stamps` are by sub-folder. The caller has locked the folder.
    """
    found = store.find_members(folder, entries, made_with, stamps)  # slow, so before the summary is read
    record: dict[str, Any] = {"details": [], "rows": {}, "typed": {}}
    if (folder / RECORD).exists():
        record = output_dir.read_document(folder / RECORD, KIND, FORMAT)
    members, details, added, typed = store.merge_user_edits(folder, found, record)
    rows = [{**each.entry.cells, **_findings(each), "folder": key} for key, each in zip(entries, members, strict=True)]
    record |= {
        "made_with": made_with,
        "table": _relative_path(table, folder),
        "stamps": stamps,
        "typed": typed,
        "details": details,
        "rows": {row["folder"]: {name: row.get(name, "") for name in ("image", *details)} for row in rows},
    }
    texts = {
        SUMMARY: output_dir.as_csv([*store.FIRST_COLUMNS, *details, *added, *store.LAST_COLUMNS], rows),
        GALLERY: _gallery(folder, members),
        RECORD: output_dir.as_document(KIND, FORMAT, record),
    }
    with replacing(folder, RECORD) as staging:
        output_dir.stage(staging, {**texts, **(images or {})})
    unlisted = [key for key, cells in typed.items() if key not in entries and store.decision_in(cells)]
    return Cohort(folder, made_with, members), unlisted


def _relative_path(table: Path, folder: Path) -> str:
    """The table's path from the folder, so that a study can be moved. Between Windows drives it is absolute."""
    table = table.parent.resolve() / table.name
    folder = folder.resolve()
    return Path(os.path.relpath(table, folder) if table.drive == folder.drive else table).as_posix()


def _findings(member: Member) -> dict[str, Any]:
    row: dict[str, Any] = {"verdict": member.verdict, "reasons": " ".join(member.reasons)}
    if report := member.report:
        quality: Mapping[str, Any] = report["quality"]
        row |= {name: quality[name] for name in SUMMARY_METRICS}
        row["affine_log_volume"] = round(report["affine_log_volume"], 5)
        row["brain_ml"] = report["moving"]["brain_ml"]
        row["ran_on"] = f"{report['device']} ({report['device_note']})"  # a table may call the scanner "device"
    return row


def _gallery(folder: Path, members: list[Member]) -> str:
    def badness(member: Member) -> tuple[int, float]:
        return _WORST_FIRST.index(member.verdict), member.report["quality"]["correlation"] if member.report else 0

    cards = []
    for member in sorted(members, key=badness):
        subfolder = member.folder.relative_to(folder).as_posix()
        report = member.report
        page = report and result_folder.has_page(report) and f"{subfolder}/{result_folder.PAGE}"
        cards.append({"member": member, "picture": report and f"{subfolder}/{PREVIEW}", "page": page})
    verdicts = [member.verdict for member in members]
    counts = {verdict: verdicts.count(verdict) for verdict in _WORST_FIRST if verdict in verdicts}
    return html.render("gallery.html", headline=f"{len(members)} scans", counts=counts, cards=cards)
