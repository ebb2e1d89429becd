"""Reading a table as people save it, and writing one that a spreadsheet does not run."""

import csv
import io
import math
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from cictm.errors import InputError

MOST_BYTES = 100 * 2**20
BLANKS = frozenset(("", "-", "?", "n/a", "#n/a", "na", "nan", "none", "null", "unknown"))
NUMBER = re.compile(r"[+-]?(?:\d+(?:[.,]\d*)?|[.,]\d+)(?:[eE][+-]?\d+)?")  # with a decimal point or comma
_FORMULA = re.compile(r"[=+\-@\t\r][\s\S]")

Rows = list[tuple[int, list[str]]]


class Table(NamedTuple):
    """A table's cells as text. `title` stood above the header. Each row is its source line in words, and its cells."""

    title: str
    separator: str
    header: list[str]
    rows: list[tuple[str, list[str]]]


def read_table(path: Path, is_header: Callable[[list[str]], object], wanted: str) -> Table:
    """The first row that `is_header` accepts, and the rows below it that are neither empty nor the header again.

    Commas, semicolons, tabs or bars may separate the cells. `wanted` names the header in the refusal if there is none.
    """
    text = read_text(path, "table", "save it as 'CSV UTF-8'")
    readings = {separator: _from_header(text, separator, is_header, path) for separator in ",;\t|"}
    readings = {separator: rows for separator, rows in readings.items() if rows}
    if not readings:
        raise InputError(f"The table {str(path)!r} has no {wanted}.")
    separator = max(readings, key=lambda separator: len(readings[separator][0][1]))
    (first, header), *below = readings[separator]
    rows = [(f"line {line} of {str(path)!r}", cells) for line, cells in below if cells != header]
    for source_line, cells in rows:
        if any(cells[len(header) :]):
            raise too_many_cells(source_line)
    title = "\n".join(text.split("\n", first)[: first - 1])
    return Table(title, separator, header, rows)


def too_many_cells(source_line: str) -> InputError:
    """The refusal of a row that is too long."""
    return InputError(f"There are more cells than columns in {source_line}; quote any cell that holds a separator.")


def read_text(path: Path, kind: str, remedy: str = "save it as UTF-8") -> str:
    """The content of a text file. `kind`, such as "table", names it in errors."""
    try:
        if path.stat().st_size > MOST_BYTES:
            raise InputError(f"The {kind} {str(path)!r} is larger than the limit of {MOST_BYTES // 2**20} MB.")
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"The {kind} {str(path)!r} cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise InputError(f"The {kind} {str(path)!r} is not UTF-8 text; {remedy}.") from None


def table_text(rows: Iterable[Sequence[str]], separator: str) -> str:
    """CSV in which text stays text: a spreadsheet would run a cell that starts like a formula and is not a number."""
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows(
        [f"'{cell}" if _FORMULA.match(cell) and not NUMBER.fullmatch(cell) else cell for cell in row] for row in rows
    )
    return text.getvalue()


def as_typed(cell: str) -> str:
    """A cell without the apostrophe that `table_text` put before it."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell[1:]) else cell


def is_blank(cell: str) -> bool:
    """Whether a cell is empty, or says in words that its value is missing."""
    return cell.lower() in BLANKS


def parse_number(cell: str) -> float | None:
    """The finite number that a cell holds, with a decimal point or comma; None if it holds anything else."""
    number = float(cell.replace(",", ".")) if NUMBER.fullmatch(cell) else math.nan
    return number if math.isfinite(number) else None


def plain(name: str) -> str:
    """A column's name without letter case, spaces, punctuation or a unit in brackets."""
    return "".join(filter(str.isalnum, name.partition("(")[0].lower()))


def _from_header(text: str, separator: str, is_header: Callable[[list[str]], object], path: Path) -> Rows:
    """The line number and cells of the header and of each later row; nothing if this separator shows no header."""
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    rows: Rows = []
    start = 1
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            if any(cells) and (rows or is_header(cells)):
                continued = (line for cell in cells for line in cell.splitlines()[1:])
                if rows and any(line.count(separator) >= len(rows[0][1]) - 1 for line in continued):
                    raise csv.Error  # an open quote has swallowed whole rows
                rows.append((start, cells))
            start = reader.line_num + 1
    except csv.Error:
        if rows:
            raise InputError(f"A quote is not closed in line {start} of {str(path)!r}.") from None
    return rows
