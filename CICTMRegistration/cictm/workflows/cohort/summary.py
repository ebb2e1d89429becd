"""Writing a cohort's summary.csv and gallery anew, with everything that the user typed into the last summary."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from cictm.io import output_dir, result_folder
from cictm.io.atomic import replacing
from cictm.io.scan_table.record import ScanRecord
from cictm.reporting import html
from cictm.workflows.batch.layout import GALLERY, PREVIEW, RECORD, SUMMARY
from cictm.workflows.cohort import summary_edits
from cictm.workflows.cohort.store import FORMAT, KIND, Cohort, Member, find_members, merge_user_edits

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

    Gives the cohort, and the places that have a decision but no row.
    `entries` are the `table`'s; they and the `stamps` are by place. The caller has claimed the folder.
    """
    found = find_members(folder, entries, made_with, stamps)  # slow, so before the summary is read
    record: dict[str, Any] = {"details": [], "rows": {}, "typed": {}}
    if (folder / RECORD).exists():
        record = output_dir.read_document(folder / RECORD, KIND, FORMAT)
    members, details, added, typed = merge_user_edits(folder, found, record)
    placed = dict(zip(entries, members, strict=True))
    record |= {"made_with": made_with, "table": _way_to(table, folder), "stamps": stamps, "typed": typed}
    rows = ({**member.entry.cells, **_findings(member), "folder": place} for place, member in placed.items())
    record["details"] = details
    record["rows"] = {
        place: {name: member.entry.cells.get(name, "") for name in ("image", *details)}
        for place, member in placed.items()
    }
    texts = {
        SUMMARY: output_dir.as_csv([*summary_edits.FIRST, *details, *added, *summary_edits.LAST], rows),
        GALLERY: _gallery(folder, members),
        RECORD: output_dir.as_document(KIND, FORMAT, record),
    }
    with replacing(folder, RECORD) as staging:
        output_dir.stage(staging, {**texts, **(images or {})})
    unlisted = [place for place, cells in typed.items() if place not in entries and summary_edits.decision_in(cells)]
    return Cohort(folder, made_with, members), unlisted


def _way_to(table: Path, folder: Path) -> str:
    """Relative, so that a study can move as a whole. Windows has no such way between two drives."""
    table, folder = table.parent.resolve() / table.name, folder.resolve()
    return Path(os.path.relpath(table, folder) if table.drive == folder.drive else table).as_posix()


def _findings(member: Member) -> dict[str, Any]:
    row: dict[str, Any] = {"verdict": member.verdict, "reasons": " ".join(member.reasons)}
    if report := member.report:
        row |= {name: report["quality"][name] for name in summary_edits.FIGURES}
        row |= {"affine_log_volume": round(report["affine_log_volume"], 5), "brain_ml": report["moving"]["brain_ml"]}
        if "device" in report:  # not under that name, which a study's table may use for the scanner
            row["ran_on"] = f"{report['device']} ({report['device_note']})"
    return row


def _gallery(folder: Path, members: list[Member]) -> str:
    def badness(member: Member) -> tuple[int, float]:
        return _WORST_FIRST.index(member.verdict), member.report["quality"]["correlation"] if member.report else 0

    cards = []
    for member in sorted(members, key=badness):
        place, report = member.folder.relative_to(folder).as_posix(), member.report
        page = report and result_folder.has_page(report) and f"{place}/{result_folder.PAGE}"
        cards.append({"member": member, "picture": report and f"{place}/{PREVIEW}", "page": page})
    verdicts = [member.verdict for member in members]
    counts = {verdict: verdicts.count(verdict) for verdict in _WORST_FIRST if verdict in verdicts}
    return html.render("gallery.html", headline=f"{len(members)} scans", counts=counts, cards=cards)
