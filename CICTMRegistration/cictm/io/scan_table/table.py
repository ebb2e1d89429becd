"""Reading a table of scans as people save it."""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import zip_longest
from pathlib import Path

from cictm.errors import InputError
from cictm.io import tables
from cictm.io.scan_table.headers import ALIASES, TIME_UNITS, Header
from cictm.io.scan_table.record import ScanRecord

_COLUMNS = ("image", "subject", "site", "age", "sex", "labels", "mask", "exclude")
_BRACKETED = re.compile(r"\(.*\)|\[.*\]")
_KINDS_OF_CELL = ("file", "filename", "path", "filepath", "nifti", "text", "string", "name", "id", "unit", "units")


def read_table(path: Path) -> list[ScanRecord]:
    """One entry per row. Paths are relative to the table."""
    return [ScanRecord.of(cells, path.parent, place) for place, cells in rows_of(path, "image")]


def rows_of(path: Path, required: str, age_unit: str = "") -> Iterator[tuple[str, dict[str, str]]]:
    """Each row that is not empty: words for where it is, and its cells by column.

    The header is the first row with the `required` column, whether commas, semicolons or tabs separate the cells.
    A row of units below it is part of it. `age_unit` is for a table whose units are stated in another file.
    """
    table = tables.read_table(path, lambda cells: required in _columns(cells), f"column named {required}")
    header = list(table.header)
    rows = [(place, cells) for place, cells in table.rows if any(map(_says_something, cells))]
    columns = _columns(header)
    if twice := [column for column in _COLUMNS if columns.count(column) > 1]:
        raise InputError(f"The table {str(path)!r} has more than one column for {twice[0]}; keep one.")
    by_column = [dict(zip(columns, cells, strict=False)) for _, cells in rows]
    if rows and _holds_units(by_column[0], by_column[1:], required):
        age_unit = by_column[0].get("age", "")
        rows = rows[1:]
    if "age" in columns and Header.of(f"({age_unit})").time_unit:
        header[columns.index("age")] = f"age ({age_unit.strip('()[]')})"
    names = [column if column in _COLUMNS else cell for column, cell in zip(_columns(header), header, strict=True)]
    names = [f"{name} ({index + 1})" if name and name in names[:index] else name for index, name in enumerate(names)]
    for place, cells in rows:
        named = enumerate(zip_longest(names, cells, fillvalue=""), start=1)
        yield place, {name or f"column {number}": cell for number, (name, cell) in named if name or cell}


def _columns(header: Sequence[str]) -> list[str]:
    names = [_name_of(cell) for cell in header]
    return [name if ALIASES.get(name) in names else ALIASES.get(name, name) for name in names]


def _name_of(cell: str) -> str:
    """Only the age at the scan, in years, is the column age."""
    header = Header.of(cell)
    is_other_age = header.name == "age" and not (header.is_of_the_scan and header.time_unit in ("", "years"))
    return cell if is_other_age else header.name


def _says_something(cell: str) -> bool:
    """A dash, a rule or n/a does not."""
    return cell.lower() not in tables.BLANKS and any(map(str.isalnum, cell))


def _holds_units(row: Mapping[str, str], below: Sequence[Mapping[str, str]], required: str) -> bool:
    """Whether a row describes the columns: it names nothing, has no number, and has a unit or a word above numbers."""
    key = row.get(required, "").lower()
    names_nothing = key in tables.BLANKS or tables.plain(key) in _KINDS_OF_CELL or _BRACKETED.fullmatch(key)
    given = {column: cell for column, cell in row.items() if cell.lower() not in tables.BLANKS}
    if not names_nothing or any(map(tables.NUMBER.fullmatch, given.values())):
        return False
    return any(
        column == required
        or (column == "age" and cell.lower() in TIME_UNITS)
        or _BRACKETED.fullmatch(cell)
        or any(tables.NUMBER.fullmatch(other.get(column, "")) for other in below)
        for column, cell in given.items()
    )
