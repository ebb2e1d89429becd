"""Points in a table: finding their columns and their frame, and writing the same table with other positions."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from cictm.errors import InputError
from cictm.files import tables

TABLE_SUFFIXES = (".csv", ".tsv", ".txt")
SIGNS = {"LPS": np.array([1.0, 1.0, 1.0]), "RAS": np.array([-1.0, -1.0, 1.0])}  # to LPS, and back
FARTHEST_MM = 100_000

_FRAMES = {"lps": "LPS", "ras": "RAS", "mni": "RAS"}
_OTHER_UNITS = {"cm", "m", "um", "µm", "in", "inch", "px", "pixel", "pixels", "vox", "voxel", "voxels", "index"}
_BESIDE_AN_AXIS = {*_FRAMES, *_OTHER_UNITS, "mm", "coord", "coordinate", "pos", "position", "world"}
_NO_POSITION = tables.BLANKS | {"mm", "(mm)", "[mm]"}  # also a row of units
_FRAME_COLUMNS = ("frame", "space", "coordinatesystem")


class Points(NamedTuple):
    """`lps` is [n, 3] in LPS mm, whatever the `frame` of the file, such as "RAS mm".

    `text` gives the file's content with other such points in their place. `unplaced` counts those without a position.
    """

    lps: np.ndarray
    frame: str
    unplaced: int
    text: Callable[[np.ndarray], str]


def from_array(given: ArrayLike) -> Points:
    """[n, 3] points, or one point, in LPS mm. Their text is a table with the columns l, p and s."""
    try:
        points = np.array(given, float, ndmin=2)
    except (TypeError, ValueError):
        points = np.empty(0)
    if points.shape[1:] != (3,) or not (np.abs(points) <= FARTHEST_MM).all():
        raise InputError("The input must be a path, a SimpleITK image, or an n x 3 array of positions in LPS mm.")
    return Points(points, "LPS mm", 0, lambda moved: tables.table_text(["lps", *map(as_cells, moved)], ","))


def read_table(path: Path, separator: str | None = None) -> Points:
    """From the columns x, y, z (LPS, unless the table names RAS), r, a, s or l, p, s, in mm.

    The text keeps the other columns and the decimal mark, and the separator unless another is given.
    """
    table = tables.read_table(path, _axes_in, "header with the columns x,y,z (LPS), r,a,s or l,p,s")
    columns, frame, header = _columns_and_frame(table, f"The table {str(path)!r}")
    _check_rows(table)
    rows = [(cells + [""] * len(header))[: len(header)] for _, cells in table.rows]
    placed = [
        (place, row)
        for (place, _), row in zip(table.rows, rows, strict=True)
        if not all(row[column].lower() in _NO_POSITION for column in columns)
    ]
    if not placed:
        raise InputError(f"The table {str(path)!r} lists no points.")
    points = np.array([[coordinate(row[column], place) for column in columns] for place, row in placed])
    mark = _decimal_mark([(place, row[column]) for place, row in placed for column in columns])

    def text(moved: np.ndarray) -> str:
        for (_, row), point in zip(placed, moved * SIGNS[frame], strict=True):
            for column, cell in zip(columns, as_cells(point), strict=True):
                row[column] = cell.replace(".", mark)
        return tables.table_text([header, *rows], separator or table.separator)

    return Points(points * SIGNS[frame], f"{frame} mm", len(rows) - len(placed), text)


def coordinate(cell: str, place: str) -> float:
    """A number of mm as it is typed, or as a spreadsheet shows it. `place` names the row in errors."""
    number = cell.replace("−", "-").removeprefix("'").removesuffix("mm").strip()
    if not tables.NUMBER.fullmatch(number) or abs(value := float(number.replace(",", "."))) > FARTHEST_MM:
        raise InputError(f"The coordinate {cell[:40]!r} in {place} is not a position in mm, such as -12.5.")
    return value


def as_cells(point: np.ndarray) -> list[str]:
    """Coordinates in mm, to a tenth of a micrometre."""
    return [f"{value:.4f}" for value in point]


def _check_rows(table: tables.Table) -> None:
    """Refuse what would pass for a point, and is none."""
    shortest = min((len(cells) for _, cells in table.rows), default=0)
    for place, cells in table.rows:
        if table.separator == "," and len(cells) > max(len(table.header), shortest):
            raise tables.too_many_cells(place)  # a decimal comma has pushed an empty cell over the edge
        if tables.plain(cells[0]) in ("total", "totals", "sum"):
            raise InputError(f"The total in {place} is not a point; delete that row, or name it otherwise.")


def _words(text: str) -> set[str]:
    return set(re.findall(r"[^\W\d_]+|\d+", text.lower()))


def _letters(header: list[str]) -> list[str]:
    """For each column, what is left of its name without frame and unit: "x" for "X (RAS, mm)"."""
    return [" ".join(_words(name) - _BESIDE_AN_AXIS) for name in header]


def _axes_in(header: list[str]) -> list[str]:
    letters = set(_letters(header))
    return [axes for axes in ("xyz", "ras", "lps") if letters >= set(axes)]


def _columns_and_frame(table: tables.Table, subject: str) -> tuple[list[int], str, list[str]]:
    """The three columns, LPS or RAS, and a header that says as much without the title above it."""
    letters, (axes, *others) = _letters(table.header), _axes_in(table.header)
    if others or any(letters.count(letter) > 1 for letter in axes):
        raise InputError(f"{subject} has more than one set of coordinates; keep one, or rename the others.")
    columns = [letters.index(letter) for letter in axes]
    in_header = {axes}.union(*(_words(table.header[column]) for column in columns))
    if "mm" in in_header:
        in_header.discard("in")  # "x in mm"
    if units := in_header & _OTHER_UNITS:
        raise InputError(f"{subject} gives its coordinates as {min(units)!r}; positions in mm are needed.")
    in_cells = {
        cells[column].lower()
        for column, name in enumerate(table.header)
        for _, cells in table.rows
        if tables.plain(name) in _FRAME_COLUMNS and column < len(cells)
    }
    in_title = _words(table.title) - {"mni"}  # a title may mention MNI as the destination
    frames = {_FRAMES[word] for word in (in_header | in_cells | in_title) & _FRAMES.keys()}
    if len(frames) > 1:
        raise InputError(f"{subject} names both RAS and LPS; keep the one that its coordinates are in.")
    frame, header = frames.pop() if frames else "LPS", list(table.header)
    if frame == "RAS" and not (in_header | in_cells) & _FRAMES.keys():
        for column in columns:
            header[column] += " (RAS)"
    return columns, frame, header


def _decimal_mark(cells: list[tuple[str, str]]) -> str:
    """Beside decimal points, a comma may mark thousands, and the other way round."""
    point, comma = (next(((place, cell) for place, cell in cells if mark in cell), None) for mark in ".,")
    if point and comma:
        raise InputError(
            f"The coordinate {comma[1][:40]!r} in {comma[0]} has a comma, but others have a point; use one mark."
        )
    return "," if comma else "."
