"""Reading a CSV or TSV table of scans as people save it, and what its column headers mean."""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple

from cictm.errors import InputError
from cictm.io import tables

# Other names for a column. Passing over "Subject ID" would let one person into two parts of the split.
ALIASES = {
    **dict.fromkeys(("subjectid", "participant", "participantid", "patientid", "ptid"), "subject"),
    **dict.fromkeys(("siteid", "centre", "center"), "site"),
    "gender": "sex",
}
SCAN_WORDS = ("scan", "mri", "mr", "acq", "acquisition")
VISIT_WORDS = ("exam", "study", "session", "visit")
TIME_UNITS = {
    **dict.fromkeys(("y", "yr", "yrs", "year", "years"), "years"),
    **dict.fromkeys(("m", "mo", "mos", "mon", "mth", "mths", "month", "months"), "months"),
    **dict.fromkeys(("w", "wk", "wks", "week", "weeks"), "weeks"),
    **dict.fromkeys(("d", "day", "days"), "days"),
}
_FILLERS = ("in", "at", "of", "the", "time", "old", "iso", "utc", "decimal")
_ORIGINS = ("since", "from", "after", "baseline", "bl", "first", "initial")
_DATE_FORMAT = re.compile(r"[dmy]+")
_COLUMNS = ("image", "subject", "site", "age", "sex", "labels", "mask", "exclude")
_BRACKETED = re.compile(r"\(.*\)|\[.*\]")
_KINDS_OF_CELL = ("file", "filename", "path", "filepath", "nifti", "text", "string", "name", "id", "unit", "units")


class Header(NamedTuple):
    """A column's header, such as "Age (months)": a `name` without case or punctuation, and the `words` in brackets."""

    name: str
    words: list[str]

    @staticmethod
    def parse(text: str) -> "Header":
        """The header that a cell holds. Round and square brackets are alike."""
        name, _, bracketed = text.replace("[", "(").partition("(")
        return Header(tables.plain(name), re.findall(r"[^\W\d_]+", bracketed.lower()))

    @property
    def time_unit(self) -> str:
        """Years, months, weeks or days, if the brackets name one, and otherwise empty."""
        return next((TIME_UNITS[word] for word in self.words if word in TIME_UNITS), "")

    @property
    def is_of_the_scan(self) -> bool:
        """Whether nothing in the brackets ties a time to another event, as "at diagnosis" or "downloaded" does."""
        known = {*TIME_UNITS, *SCAN_WORDS, *VISIT_WORDS, *_FILLERS}
        if self.name in TIME_UNITS:
            known.update(_ORIGINS)
        return all(word in known or _DATE_FORMAT.fullmatch(word) for word in self.words)


def read_rows(path: Path, required: str, age_unit: str = "") -> Iterator[tuple[str, dict[str, str]]]:
    """Each row that is not empty: its source line in words, and its cells by column.

    The header is the first row with the `required` column, whether commas, semicolons or tabs separate the cells.
    A row of units below it is part of it. `age_unit` is for a table whose units are stated in another file.
    """
    table = tables.read_table(path, lambda cells: required in _columns(cells), f"column named {required}")
    header = list(table.header)
    rows = [(source_line, cells) for source_line, cells in table.rows if any(map(_says_something, cells))]
    columns = _columns(header)
    if twice := [column for column in _COLUMNS if columns.count(column) > 1]:
        raise InputError(f"The table {str(path)!r} has more than one column for {twice[0]}; keep one.")
    by_column = [dict(zip(columns, cells, strict=False)) for _, cells in rows]
    if rows and _holds_units(by_column[0], by_column[1:], required):
        age_unit = by_column[0].get("age", "")
        rows = rows[1:]
    if "age" in columns and Header.parse(f"({age_unit})").time_unit:
        header[columns.index("age")] = f"age ({age_unit.strip('()[]')})"
    names = [column if column in _COLUMNS else cell for column, cell in zip(_columns(header), header, strict=True)]
    names = [f"{name} ({index + 1})" if name and name in names[:index] else name for index, name in enumerate(names)]
    for source_line, cells in rows:
        named = enumerate(zip_longest(names, cells, fillvalue=""), start=1)
        yield source_line, {name or f"column {number}": cell for number, (name, cell) in named if name or cell}


def _columns(header: Sequence[str]) -> list[str]:
    names = [_name_of(cell) for cell in header]
    return [name if ALIASES.get(name) in names else ALIASES.get(name, name) for name in names]


def _name_of(cell: str) -> str:
    """A header's plain name. Only the age at the scan, in years, is the column age."""
    header = Header.parse(cell)
    is_other_age = header.name == "age" and not (header.is_of_the_scan and header.time_unit in ("", "years"))
    return cell if is_other_age else header.name


def _says_something(cell: str) -> bool:
    """Whether a cell holds more than a dash, a rule or n/a."""
    return not tables.is_blank(cell) and any(map(str.isalnum, cell))


def _holds_units(row: Mapping[str, str], below: Sequence[Mapping[str, str]], required: str) -> bool:
    """Whether a row describes the columns: it names nothing, has no number, and has a unit or a word above numbers."""
    key = row.get(required, "").lower()
    names_nothing = tables.is_blank(key) or tables.plain(key) in _KINDS_OF_CELL or _BRACKETED.fullmatch(key)
    given = {column: cell for column, cell in row.items() if not tables.is_blank(cell)}
    if not names_nothing or any(map(tables.NUMBER.fullmatch, given.values())):
        return False
    return any(
        column == required
        or (column == "age" and cell.lower() in TIME_UNITS)
        or _BRACKETED.fullmatch(cell)
        or any(tables.NUMBER.fullmatch(other.get(column, "")) for other in below)
        for column, cell in given.items()
    )
