"""summary.csv as the user has saved it: which columns are CICTM's, and what was typed into the others."""

import math
from collections.abc import Iterable, Mapping
from pathlib import Path

from cictm.errors import InputError
from cictm.io import tables
from cictm.io.scan_table.table import rows_of
from cictm.workflows.batch.layout import RESULTS, SUMMARY

Cells = dict[str, str]

TYPED = ("decision", "note")
FIRST = ("image", "verdict", *TYPED, "reasons")
FIGURES = ("correlation", "mask_overlap", "largest_mismatch_ml", "folded_voxels", "inverse_error_mm")
LAST = (*FIGURES, "affine_log_volume", "brain_ml", "ran_on", "folder")
_DECISIONS = {
    **dict.fromkeys(("include", "included", "keep"), "include"),
    **dict.fromkeys(("exclude", "excluded", "drop"), "exclude"),
    **dict.fromkeys(tables.BLANKS, ""),
}


def read_rows(folder: Path, details: Iterable[str]) -> dict[str, Cells]:
    """By the scans' places; none if there is no summary. `details` are the columns that came from the table."""
    spelled = {name.casefold(): name for name in (*FIRST, *details, *LAST)}
    rows: dict[str, Cells] = {}
    for line, cells in rows_of(folder / SUMMARY, "image") if (folder / SUMMARY).exists() else ():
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


def typed_in(rows: Mapping[str, Cells], details: Iterable[str]) -> dict[str, Cells]:
    """Each scan's decision, note and cells in added columns."""
    ours = {*FIRST, *details, *LAST}.difference(TYPED)
    return {
        place: {name: cell for name, cell in row.items() if cell and name not in ours} for place, row in rows.items()
    }


def decision_in(cells: Mapping[str, str]) -> str:
    """include, exclude or empty."""
    return _DECISIONS[cells.get("decision", "").lower()]


def columns_for(names: Iterable[str], prefix: str, taken: Iterable[str] = ()) -> dict[str, str]:
    """What the summary calls each column: by its name, unless it has another of that name."""
    used, called = {name.casefold() for name in (*FIRST, *LAST, *taken)}, {}
    for name in dict.fromkeys(names):
        called[name] = name
        while called[name].casefold() in used:
            called[name] = f"{prefix} {called[name]}"
        used.add(called[name].casefold())
    return called


def same_value(first: str, second: str) -> bool:
    """Whether one cell may be what a spreadsheet made of the other."""
    if tables.NUMBER.fullmatch(first) and tables.NUMBER.fullmatch(second):
        return math.isclose(*(float(cell.replace(",", ".")) for cell in (first, second)), rel_tol=1e-4)
    return first.casefold().split() == second.casefold().split()
