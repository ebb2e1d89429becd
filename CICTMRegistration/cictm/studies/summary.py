"""Writing a cohort's summary.csv and gallery anew, with everything that the user typed into the last summary."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from cictm import pages
from cictm.files import folder as result_folder
from cictm.files import outputs
from cictm.files.tables import plain
from cictm.listing import Entry
from cictm.studies.folder import (
    FORMAT,
    GALLERY,
    KIND,
    PREVIEW,
    RECORD,
    SUMMARY,
    Cohort,
    Member,
    summary_rows,
    with_copies_marked,
)

_TYPED = ("decision", "note")
_FIRST = ("image", "verdict", *_TYPED, "reasons")
_FIGURES = ("correlation", "mask_overlap", "largest_mismatch_ml", "folded_voxels", "inverse_error_mm")
_LAST = (*_FIGURES, "affine_log_volume", "brain_ml", "folder")
_WORST_FIRST = ("error", "fail", "check", "pass", "pending")


def rewrite(folder: Path, entries: Mapping[str, Entry], made_with: dict[str, Any]) -> Cohort:
    """`entries` are the table's, by their `place_of`. The caller has claimed the folder."""
    typed = _typed(folder)
    details = _columns_for([name for entry in entries.values() for name in entry.cells if name != "image"], "table")
    added = [name for cells in typed.values() for name in cells if name not in _TYPED]
    added_as = _columns_for(added, "my", *details.values())
    typed = {place: {added_as.get(name, name): cell for name, cell in cells.items()} for place, cells in typed.items()}
    found = []
    for place, entry in entries.items():
        row = {details.get(name, name): cell for name, cell in entry.cells.items()} | typed.get(place, {})
        found.append(Member.find(Entry.of(row | {"folder": place}, folder, entry.place), folder / place, made_with))
    members = list(with_copies_marked(found))
    rows = [{**member.entry.cells, **_findings(member)} for member in members]
    names = {place: entry.name for place, entry in entries.items()}
    record = {"made_with": made_with, "scans": names, "details": list(details.values()), "typed": typed}
    outputs.write_document(folder / RECORD, KIND, FORMAT, record)
    outputs.write_table(folder / SUMMARY, [*_FIRST, *details.values(), *added_as.values(), *_LAST], rows)
    outputs.write_text(folder / GALLERY, _gallery(folder, members))
    return Cohort(folder, made_with, members)


def _typed(folder: Path) -> dict[str, dict[str, str]]:
    """Each scan's decision, note and cells in added columns. The record keeps those of rows that have gone."""
    if not (folder / RECORD).exists():
        return {}
    record = outputs.read_document(folder / RECORD, KIND, FORMAT)
    ours = {plain(name) for name in (*_FIRST, *record["details"], *_LAST) if name not in _TYPED}
    rows = summary_rows(folder) if (folder / SUMMARY).exists() else {}
    return record["typed"] | {
        place: {name: cell for name, cell in entry.cells.items() if cell and plain(name) not in ours}
        for place, entry in rows.items()
    }


def _columns_for(names: list[str], prefix: str, *taken: str) -> dict[str, str]:
    """What the summary calls each column: by its name, unless the summary has another of that name."""
    clashing = {plain(name) for name in (*_FIRST, *_LAST, *taken)}
    return {name: f"{prefix} {name}" if plain(name) in clashing else name for name in names}


def _findings(member: Member) -> dict[str, Any]:
    row: dict[str, Any] = {"verdict": member.verdict, "reasons": " ".join(member.reasons)}
    if report := member.report:
        row |= {name: report["quality"][name] for name in _FIGURES}
        row |= {"affine_log_volume": round(report["affine_log_volume"], 5), "brain_ml": report["moving"]["brain_ml"]}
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
    return pages.render("studies/gallery.html", headline=f"{len(members)} scans", counts=counts, cards=cards)
