"""Listing the T1 scans in a BIDS folder, each with its rows of participants.tsv, sessions.tsv and scans.tsv."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import cache, partial
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from cictm.errors import InputError
from cictm.io import tables
from cictm.io.scan_table.record import ScanRecord, label_key
from cictm.io.scan_table.table import Header, read_rows

_NOT_DETAILS = ("image", "subject", "labels", "mask", "exclude")
_SESSION_COLUMNS = ("sessionid", "session", "ses")
_LASTING = ("sex", "site")  # a session that leaves these out has the participant's
_EXTENSION = re.compile(r"\.nii(\.gz)?$")


class _Scope(NamedTuple):
    """The scans that a row of a BIDS table is about. A part that the row does not name is empty."""

    subject: str
    session: str
    file: str

    @property
    def is_one_visit(self) -> bool:
        return bool(self.session or self.file)


class _Row(NamedTuple):
    source_line: str
    scope: _Scope
    details: dict[str, str]


def read_bids(folder: Path) -> list[ScanRecord]:
    """The T1 scans in a BIDS folder, with the details in its tables. The site is by default the folder's name."""
    found = [*folder.glob("sub-*/anat/sub-*_T1w.nii*"), *folder.glob("sub-*/ses-*/anat/sub-*_T1w.nii*")]
    read = cache(partial(_read_tsv, folder))
    entries = []
    for image in sorted(found):
        if not _EXTENSION.search(image.name) or ("_part-" in image.name and "_part-mag" not in image.name):
            continue
        name = image.relative_to(folder)
        subject = name.parts[0]
        session = name.parts[1] if name.parts[1] != "anat" else ""
        own = folder / subject
        scans_tables = [own / f"{subject}_scans.tsv", *sorted(own.glob("ses-*/sub-*_scans.tsv"))]
        levels = [
            read(folder / "participants.tsv", "subject"),
            read(folder / "sessions.tsv", "subject"),
            read(own / f"{subject}_sessions.tsv", "sessionid"),
            [row for path in scans_tables for row in read(path, "filename")],
        ]
        source_line, details = _details_of(_scope(subject, session, image.name), levels)
        row = {"image": name.as_posix(), "subject": subject, "site": folder.resolve().name} | details
        entries.append(ScanRecord.from_row(row, folder, source_line or f"the rows for {name.as_posix()!r}"))
    return entries


def _scope(subject: str, session: str, file: str) -> _Scope:
    stem = _EXTENSION.sub("", PurePosixPath(file.replace("\\", "/")).name)
    return _Scope(label_key(subject, "sub-"), label_key(session, "ses-"), stem)


def _read_tsv(folder: Path, path: Path, key: str) -> list[_Row]:
    """The rows of a table in the BIDS `folder` that has the column `key`; none if there is no such table."""
    if not path.exists():
        return []
    rows = []
    for source_line, cells in read_rows(path, key, _age_unit(folder, path)):
        given = {Header.parse(name).name: cell for name, cell in cells.items() if not tables.is_blank(cell)}
        if key not in given:
            continue
        subject = given["subject"] if key == "subject" else ""
        session = next((given[name] for name in _SESSION_COLUMNS if name in given), "")
        file = given["filename"] if key == "filename" else ""
        skipped = (*_NOT_DETAILS, *_SESSION_COLUMNS, key)
        details = {name: cell for name, cell in cells.items() if Header.parse(name).name not in skipped}
        rows.append(_Row(source_line, _scope(subject, session, file), details))
    return rows


def _age_unit(folder: Path, table: Path) -> str:
    """What the table's JSON sidecar, or the one that it inherits from the `folder`, gives as the unit of age."""
    inherited = folder / f"{table.stem.rpartition('_')[2]}.json"
    for sidecar in (table.with_suffix(".json"), inherited):
        with suppress(InputError, ValueError, LookupError, TypeError):  # BIDS asks for neither the file nor the field
            return str(json.loads(tables.read_text(sidecar, "sidecar"))["age"]["Units"])
    return ""


def _details_of(scan: _Scope, levels: Sequence[Sequence[_Row]]) -> tuple[str, dict[str, str]]:
    """The source lines of a scan's rows, and their cells. The later of the `levels` wins, unless its cell is empty.

    A column that any visit of the subject has is never filled in from the participant's row: that is of one time only.
    """
    levels = [[row for row in rows if row.scope.subject in ("", scan.subject)] for rows in levels]
    of_visits = [row for rows in levels for row in rows if row.scope.is_one_visit]
    changing = {Header.parse(name).name for row in of_visits for name in row.details} - set(_LASTING)
    details: dict[str, str] = {}
    source_lines = []
    for rows in levels:
        own = [row for row in rows if all(part in ("", scans) for part, scans in zip(row.scope, scan, strict=True))]
        _refuse_differing(own)
        for row in own:
            source_lines.append(row.source_line)
            for name, cell in row.details.items():
                is_outdated = not row.scope.is_one_visit and Header.parse(name).name in changing
                if not is_outdated and (not tables.is_blank(cell) or name not in details):
                    details[name] = cell
    return " or ".join(source_lines), details


def _refuse_differing(rows: Sequence[_Row]) -> None:
    """Refuse two rows that are about the same scans and contradict each other."""
    first: dict[_Scope, _Row] = {}
    for row in rows:
        other = first.setdefault(row.scope, row)
        if differing := [name for name, cell in row.details.items() if other.details.get(name, cell) != cell]:
            raise InputError(
                f"The rows in {other.source_line} and {row.source_line} are for the same scans, "
                f"but differ in {differing[0]}; keep one, or add a column session_id."
            )
