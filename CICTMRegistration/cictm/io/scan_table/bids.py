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
from cictm.io.scan_table.headers import Header
from cictm.io.scan_table.record import ScanRecord, label_key
from cictm.io.scan_table.table import rows_of

_NOT_DETAILS = ("image", "subject", "labels", "mask", "exclude")
_SESSION_COLUMNS = ("sessionid", "session", "ses")
_LASTING = ("sex", "site")  # a session that leaves these out has the participant's
_EXTENSION = re.compile(r"\.nii(\.gz)?$")


class _Row(NamedTuple):
    """`about` is the subject, session and file that the row is limited to; each is empty if it is not named."""

    place: str
    about: tuple[str, str, str]
    details: dict[str, str]


def read_bids(folder: Path) -> list[ScanRecord]:
    """The details come from the tables that are there. Without a site in them, it is the folder's name."""
    found = [*folder.glob("sub-*/anat/sub-*_T1w.nii*"), *folder.glob("sub-*/ses-*/anat/sub-*_T1w.nii*")]
    read = cache(partial(_read_rows, folder))
    entries = []
    for image in sorted(found):
        if not _EXTENSION.search(image.name) or ("_part-" in image.name and "_part-mag" not in image.name):
            continue
        name = image.relative_to(folder)
        subject = name.parts[0]
        session = name.parts[1] if name.parts[1] != "anat" else ""
        own = folder / subject
        levels = [read(folder / "participants.tsv", "subject"), read(folder / "sessions.tsv", "subject")]
        levels.append(read(own / f"{subject}_sessions.tsv", "sessionid"))
        scans_tables = [own / f"{subject}_scans.tsv", *sorted(own.glob("ses-*/sub-*_scans.tsv"))]
        levels.append([row for path in scans_tables for row in read(path, "filename")])
        place, details = _details_of(_about(subject, session, image.name), levels)
        row = {"image": name.as_posix(), "subject": subject, "site": folder.resolve().name} | details
        entries.append(ScanRecord.of(row, folder, place or f"the rows for {name.as_posix()!r}"))
    return entries


def _about(subject: str, session: str, file: str) -> tuple[str, str, str]:
    stem = _EXTENSION.sub("", PurePosixPath(file.replace("\\", "/")).name)
    return label_key(subject, "sub-"), label_key(session, "ses-"), stem


def _read_rows(folder: Path, path: Path, key: str) -> list[_Row]:
    """Of a table in the BIDS `folder`, which has the column `key`; none if there is no such table."""
    if not path.exists():
        return []
    rows = []
    for place, cells in rows_of(path, key, _age_unit(folder, path)):
        given = {Header.of(name).name: cell for name, cell in cells.items() if cell.lower() not in tables.BLANKS}
        if key not in given:
            continue
        subject = given["subject"] if key == "subject" else ""
        session = next((given[name] for name in _SESSION_COLUMNS if name in given), "")
        file = given["filename"] if key == "filename" else ""
        skipped = (*_NOT_DETAILS, *_SESSION_COLUMNS, key)
        details = {name: cell for name, cell in cells.items() if Header.of(name).name not in skipped}
        rows.append(_Row(place, _about(subject, session, file), details))
    return rows


def _age_unit(folder: Path, table: Path) -> str:
    """What the table's JSON sidecar, or the one that it inherits from the `folder`, gives as the unit of age."""
    inherited = folder / f"{table.stem.rpartition('_')[2]}.json"
    for sidecar in (table.with_suffix(".json"), inherited):
        with suppress(InputError, ValueError, LookupError, TypeError):  # BIDS asks for neither the file nor the field
            return str(json.loads(tables.read_text(sidecar, "sidecar"))["age"]["Units"])
    return ""


def _details_of(scan: tuple[str, str, str], levels: Sequence[Sequence[_Row]]) -> tuple[str, dict[str, str]]:
    """Words for where a scan's rows are, and their cells. The later of the `levels` wins, unless its cell is empty.

    A column that any visit of the subject has is never filled in from the participant's row: that is of one time only.
    """
    subject = scan[0]
    levels = [[row for row in rows if row.about[0] in ("", subject)] for rows in levels]
    of_visits = [row for rows in levels for row in rows if any(row.about[1:])]
    changing = {Header.of(name).name for row in of_visits for name in row.details} - set(_LASTING)
    details: dict[str, str] = {}
    places = []
    for rows in levels:
        own = [row for row in rows if all(part in ("", whole) for part, whole in zip(row.about, scan, strict=True))]
        _refuse_differing(own)
        for row in own:
            places.append(row.place)
            for name, cell in row.details.items():
                is_outdated = not any(row.about[1:]) and Header.of(name).name in changing
                if not is_outdated and (cell.lower() not in tables.BLANKS or name not in details):
                    details[name] = cell
    return " or ".join(places), details


def _refuse_differing(rows: Sequence[_Row]) -> None:
    """Rows that are all about one scan."""
    first: dict[tuple[str, str, str], _Row] = {}
    for row in rows:
        other = first.setdefault(row.about, row)
        if differing := [name for name, cell in row.details.items() if other.details.get(name, cell) != cell]:
            raise InputError(
                f"The rows in {other.place} and {row.place} are for the same scans, but differ in {differing[0]}; "
                "keep one, or add a column session_id."
            )
