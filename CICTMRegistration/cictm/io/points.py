"""Points in a table: finding their columns and their frame, and writing the same table with other positions."""

import math
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from cictm.errors import InputError
from cictm.io import point_frames, tables
from cictm.io.limits import FARTHEST_MM
from cictm.io.point_frames import MM_PER_UNIT, SIGNS, Statement

TABLE_SUFFIXES = (".csv", ".tsv", ".txt")

# Columns' names as `tables.plain` gives them. A "target space" or a "volume unit" is not about the coordinates.
_OF_POINTS = r"(?:of|coord(?:inate)?s?|pos(?:ition)?|spatial|length|reference|ref|measure(?:ment)?|[xyz]|i?eeg|name)*"
_FRAME_COLUMN = re.compile(rf"{_OF_POINTS}(?:space|frame|sys(?:tem)?|orientation|convention|axes|template){_OF_POINTS}")
_UNIT_COLUMN = re.compile(rf"{_OF_POINTS}units?{_OF_POINTS}")
_UNMISTAKABLE = {"RAS", "LPS", "cm", "voxel", "voxels"}  # if a whole column holds one of these, its name is no matter
_HEAD_RADIUS_M = 0.25
_TOTAL_ROUNDING = 0.05  # a sum may be shown with one decimal

_Row = tuple[str, list[str]]  # words for where it is, and a cell for each column


class Points(NamedTuple):
    """The points in a file or an array: `lps` is [n, 3] in LPS mm, whatever their `frame`, such as "RAS mm".

    `text` gives the file's content with other such points instead. `without_position` counts the entries that have
    none. `in_mni` is whether the file says that they are in MNI space.
    """

    lps: np.ndarray
    frame: str
    without_position: int
    text: Callable[[np.ndarray], str]
    in_mni: bool = False


def from_array(given: ArrayLike, frame: str = "LPS") -> Points:
    """[n, 3] points, or one point, in mm and in LPS or RAS. Their text is a table with the columns l,p,s or r,a,s."""
    try:
        points = np.array(given, float, ndmin=2)
    except (TypeError, ValueError):
        points = np.empty(0)
    if points.shape[1:] != (3,) or not (np.abs(points) <= FARTHEST_MM).all():
        raise InputError(f"The input must be a path, an image, or an n x 3 array of positions in {frame} mm.")

    def text(moved: np.ndarray) -> str:
        return tables.table_text([list(frame.lower()), *map(as_cells, moved * SIGNS[frame])], ",")

    return Points(points * SIGNS[frame], f"{frame} mm", 0, text)


def read_table(path: Path, separator: str | None = None, frame: str | None = None) -> Points:
    """The points in a table's columns x,y,z, r,a,s or l,p,s.

    The table, its BIDS name or sidecar, or `frame` must say LPS or RAS. The text keeps the frame, the unit, the other
    columns and the decimal mark, and the separator unless one is given.
    """
    subject = f"The table {str(path)!r}"
    table = tables.read_table(path, _axes_in, "header with the columns x,y,z, r,a,s or l,p,s")
    columns = _coordinate_columns(table.header, subject)
    rows = _padded_rows(table)
    positioned = [(where, row) for where, row in rows if not all(_is_no_position(row[column]) for column in columns)]
    if not positioned:
        raise InputError(f"{subject} lists no points.")
    points = np.array([[coordinate(row[column], where) for column in columns] for where, row in positioned])
    _refuse_totals(positioned, points)
    mark = _decimal_mark([(where, row[column]) for where, row in positioned for column in columns])

    frame_columns = _frame_columns(table.header, columns, positioned)
    in_table = [*_statements_by_axes(table.header, columns, rows), *_statements_in_notes(columns, rows)]
    in_table += [_statement_of_column(table.header[column], column, positioned, subject) for column in frame_columns]
    in_title = point_frames.in_prose(table.title, "the lines above the header")
    statements = [*in_table, in_title, point_frames.in_file_name(path), *point_frames.in_sidecars(path)]
    unit = point_frames.agreed_unit(statements, subject) or _unnamed_unit(points, subject)
    like_ants = [name.strip().lower() for name in table.header[:4]] == ["x", "y", "z", "t"]
    frame = point_frames.agreed_frame(statements, frame, subject, like_ants=like_ants)
    to_lps = SIGNS[frame] * MM_PER_UNIT[unit]
    if np.abs(points * to_lps).max() > FARTHEST_MM:
        raise InputError(f"{subject} has a point at an impossible position, if its unit is {unit}.")

    # The output has neither the title nor the sidecar, so its header says what would be misread without them.
    is_told = any(each.axes or (each.names_a_space and frame == "RAS" and not like_ants) for each in in_table)
    added = [frame] if (in_title.axes or in_title.names_a_space) and not is_told else []
    if unit != "mm" and not any(each.units for each in in_table):
        added.append(unit)

    def text(moved: np.ndarray) -> str:
        header = list(table.header)
        for column in columns if added else ():
            header[column] += f" ({' '.join(added)})"
        for (_, row), point in zip(positioned, moved / to_lps, strict=True):
            for column, cell in zip(columns, as_cells(point, unit), strict=True):
                row[column] = cell.replace(".", mark)
        for column in frame_columns:
            _replace_standard_space(column, positioned, frame)
        return tables.table_text([header, *(row for _, row in rows)], separator or table.separator)

    in_mni = any("MNI" in each.meanings for each in statements)
    return Points(points * to_lps, f"{frame} {unit}", len(rows) - len(positioned), text, in_mni)


def coordinate(cell: str, where: str) -> float:
    """A number as it is typed, or as a spreadsheet shows it. `where` names the row in errors."""
    number = cell.replace("−", "-").removeprefix("'").removesuffix("mm").strip()
    if not tables.NUMBER.fullmatch(number) or abs(value := float(number.replace(",", "."))) > FARTHEST_MM:
        raise InputError(f"The coordinate {cell[:40]!r} in {where} is not a position in mm, such as -12.5.")
    return value


def as_cells(point: np.ndarray, unit: str = "mm") -> list[str]:
    """Coordinates in a unit, to a tenth of a micrometre."""
    decimals = 4 + round(math.log10(MM_PER_UNIT[unit]))
    return [f"{value:.{decimals}f}" for value in point]


def _axes_in(header: list[str]) -> list[str]:
    letters = set(map(point_frames.bare_name, header))
    return [axes for axes in ("xyz", "ras", "lps") if letters >= set(axes)]


def _coordinate_columns(header: list[str], subject: str) -> list[int]:
    letters = list(map(point_frames.bare_name, header))
    axes, *others = _axes_in(header)
    if others or any(letters.count(letter) > 1 for letter in axes):
        raise InputError(f"{subject} has more than one set of coordinates; keep one, or rename the others.")
    return [letters.index(letter) for letter in axes]


def _padded_rows(table: tables.Table) -> list[_Row]:
    width = len(table.header)
    shortest = min((len(cells) for _, cells in table.rows), default=0)
    for where, cells in table.rows:
        if table.separator == "," and len(cells) > max(width, shortest):
            raise tables.too_many_cells(where)  # a decimal comma has pushed an empty cell over the edge
    return [(where, (cells + [""] * width)[:width]) for where, cells in table.rows]


def _is_no_position(cell: str) -> bool:
    """Whether a coordinate's cell is blank, or only names a unit or a frame, as in a row of units."""
    if tables.NUMBER.fullmatch(cell):
        return False
    return tables.is_blank(cell) or (bool(point_frames.in_name(cell, "").meanings) and not point_frames.bare_name(cell))


def _refuse_totals(positioned: list[_Row], points: np.ndarray) -> None:
    """Refuse a row of totals. One named "sum" must add up, because SuM is also the supramammillary nucleus."""
    sums = np.cumsum(points, axis=0) - points
    for (where, row), point, sum_above in zip(positioned, points, sums, strict=True):
        name = tables.plain(row[0])
        if name in ("total", "totals") or (name == "sum" and np.allclose(point, sum_above, atol=_TOTAL_ROUNDING)):
            raise InputError(f"The total in {where} is not a point; delete that row, or name it otherwise.")


def _statements_by_axes(header: list[str], columns: list[int], rows: list[_Row]) -> Iterator[Statement]:
    """What the three columns say by their names, by a row of units, and by a unit after a number."""
    names = [header[column] for column in columns]
    axes = "".join(map(point_frames.bare_name, names))
    yield point_frames.in_name(" ".join([axes, *names]), "the columns' names")
    for where, row in rows:
        for cell in (row[column] for column in columns):
            if not tables.NUMBER.fullmatch(cell):
                yield point_frames.in_name("mm" if cell.endswith("mm") else cell, where)


def _statements_in_notes(columns: list[int], rows: list[_Row]) -> Iterator[Statement]:
    """What comments and footnotes below the header say: rows without a position that start with # or hold words."""
    for where, row in rows:
        note = " ".join(filter(None, row))
        if not any(row[column] for column in columns) and (note.startswith("#") or " " in row[0]):
            yield point_frames.in_prose(note, where)


def _frame_columns(header: list[str], columns: list[int], positioned: list[_Row]) -> list[int]:
    """The columns that give the frame or the unit, by their name or by their one value."""
    found = []
    for column, name in enumerate(header):
        cells = {row[column] for _, row in positioned}
        by_name = any(pattern.fullmatch(tables.plain(name)) for pattern in (_FRAME_COLUMN, _UNIT_COLUMN))
        of_something_else = column == 0 or "unit" in name.lower()  # a point's name, or a "volume unit"
        by_value = len(cells) == 1 and cells <= _UNMISTAKABLE and not of_something_else
        if column not in columns and (by_name or by_value):
            found.append(column)
    return found


def _statement_of_column(name: str, column: int, positioned: list[_Row], subject: str) -> Statement:
    """What all the cells of a column say, apart from the blank ones."""
    read = point_frames.in_unit_field if _UNIT_COLUMN.fullmatch(tables.plain(name)) else point_frames.in_name
    where = f"the column {name[:40]!r}"
    cells = dict.fromkeys(row[column] for _, row in positioned if not tables.is_blank(row[column]))
    statements = [read(cell, where) for cell in cells]
    if len({frozenset(each.meanings) for each in statements}) > 1:
        raise InputError(f"{subject} mixes frames or units in {where}; give each its own table.")
    return statements[0] if statements else Statement(where, {})


def _unnamed_unit(points: np.ndarray, subject: str) -> str:
    """The unit of a table that names none: mm, unless the points would then all lie in one voxel at the origin."""
    if len(np.unique(points, axis=0)) > 1 and np.abs(points).max() < _HEAD_RADIUS_M:
        raise InputError(f"{subject} names no unit, and seems to be in metres; name the columns as in 'x (m)'.")
    return "mm"


def _replace_standard_space(column: int, positioned: list[_Row], frame: str) -> None:
    """Replace a space's name in a column, such as MNI152, by its axes, since the moved points have left it."""
    for _, row in positioned:
        statement = point_frames.in_name(row[column], "")
        if statement.names_a_space:
            row[column] = " ".join([frame, *statement.units])


def _decimal_mark(cells: list[tuple[str, str]]) -> str:
    """The cells' one decimal mark. A mixture is refused, because either mark may then stand for thousands."""
    point, comma = (next(((where, cell) for where, cell in cells if mark in cell), None) for mark in ".,")
    if point and comma:
        raise InputError(
            f"The coordinate {comma[1][:40]!r} in {comma[0]} has a comma, but others have a point; use one mark."
        )
    return "," if comma else "."
