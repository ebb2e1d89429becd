"""Reading a table of scans as people save it."""

import re
from collections.abc import Iterator
from itertools import zip_longest
from pathlib import Path

from cictm.errors import InputError
from cictm.files import tables
from cictm.listing.entry import Entry

# Other names for a column. Passing over "Subject ID" would let one person into two parts of the split.
ALIASES = {
    **dict.fromkeys(("subjectid", "participant", "participantid", "patientid", "ptid"), "subject"),
    **dict.fromkeys(("siteid", "centre", "center"), "site"),
    "gender": "sex",
}
AGE_NOT_IN_YEARS = re.compile(r"age\s*\(\s*(?:in\s+)?([mwd])", re.IGNORECASE)  # months, weeks or days
_COLUMNS = ("image", "subject", "site", "age", "sex", "labels", "mask", "exclude")


def read_table(path: Path) -> list[Entry]:
    """One entry per row. Paths are relative to the table."""
    return [Entry.of(cells, path.parent, place) for place, cells in rows_of(path, "image")]


def rows_of(path: Path, required: str) -> Iterator[tuple[str, dict[str, str]]]:
    """Each row that is not empty: words for where it is, and its cells by column.

    The header is the first row with the `required` column, whether commas, semicolons or tabs separate the cells.
    """
    table = tables.read_table(path, lambda cells: required in _columns(cells), f"column named {required}")
    columns = _columns(table.header)
    if twice := [column for column in _COLUMNS if columns.count(column) > 1]:
        raise InputError(f"The table {str(path)!r} has more than one column for {twice[0]}; keep one.")
    names = [column if column in _COLUMNS else cell for column, cell in zip(columns, table.header, strict=True)]
    names = [f"{name} ({index + 1})" if name and name in names[:index] else name for index, name in enumerate(names)]
    for place, cells in table.rows:
        named = enumerate(zip_longest(names, cells, fillvalue=""), start=1)
        yield place, {name or f"column {number}": cell for number, (name, cell) in named if name or cell}


def _columns(header: list[str]) -> list[str]:
    names = [cell if AGE_NOT_IN_YEARS.match(cell) else tables.plain(cell) for cell in header]
    return [name if ALIASES.get(name) in names else ALIASES.get(name, name) for name in names]
