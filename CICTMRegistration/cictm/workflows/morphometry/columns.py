"""Finding a column of the cohort's table by name, and reading it as numbers or as groups."""

import math
import re
import unicodedata
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from cictm.errors import InputError
from cictm.io.scan_table.headers import ALIASES
from cictm.io.scan_table.missing_codes import codes_among, is_code_anywhere
from cictm.io.scan_table.record import ScanRecord
from cictm.io.tables import BLANKS, NUMBER, plain

_MAY_BE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_HUNDREDS = re.compile(r"[+-]?[1-9]\d\d")
_SEXES = {"female": "f", "male": "m"}


class Column(NamedTuple):
    """A value for each scan, or None where it is missing: numbers, or if `is_grouping` the names of groups."""

    name: str
    values: Sequence[float | str | None]
    is_grouping: bool


def find(name: str, entries: Sequence[ScanRecord]) -> str:
    """What the entries call the column that the user means. The user's own go before the summary's figures."""
    meant = ALIASES.get(plain(name), plain(name))
    names = dict.fromkeys(column for entry in entries for column in entry.cells)
    for found in (
        [column for column in names if plain(column) == f"table{meant}"],
        [column for column in names if column == name],
        [column for column in names if column.casefold() == name.casefold()],
        [column for column in names if plain(column) == plain(name)],
        [column for column in names if column == meant],
    ):
        if len(found) > 1:
            raise InputError(f"The column {name!r} could be {' or '.join(map(repr, found))}; give its whole name.")
        if found:
            return found[0]
    raise InputError(f"The cohort has no column {name!r}. It has {', '.join(names)}.")


def read(name: str, entries: Sequence[ScanRecord], *, as_groups: bool) -> Column:
    """The column of this exact name. Unless `as_groups`, its cells decide whether it holds numbers."""
    cells = [entry.cells.get(name, "").replace("−", "-") for entry in entries]
    given = [(cell, entry.place) for cell, entry in zip(cells, entries, strict=True) if cell.lower() not in BLANKS]
    if not given:
        raise InputError(f"The column {name!r} is empty for every scan that can be used.")
    numbers = [(cell, place) for cell, place in given if _number(cell) is not None]
    texts = [(cell, place) for cell, place in given if _number(cell) is None]
    values = {place: float(cell.replace(",", ".")) for cell, place in numbers}
    if name == "sex" and texts:
        return Column(name, [entry.sex or None for entry in entries], is_grouping=True)
    if name == "age" and not as_groups:
        return Column(name, [entry.age for entry in entries], is_grouping=False)
    if as_groups or name in ("site", "sex") or not numbers:
        _refuse_codes(name, values, {value for value in values.values() if value < 0 and is_code_anywhere(value)})
        return Column(name, _groups(cells), is_grouping=True)
    if texts:
        (cell, place), kind = (texts[0], "numbers") if len(texts) <= len(numbers) else (numbers[0], "text")
        raise InputError(
            f"The column {name!r} holds mostly {kind}, but has {cell!r} in {place}; "
            "correct that, or name the column in --categorical if it holds groups."
        )
    _refuse_thousands(name, numbers)
    _refuse_codes(name, values, codes_among(values.values()))
    return Column(name, [_number(cell) for cell in cells], is_grouping=False)


def group_key(cell: str) -> str:
    """What the spellings of one group have in common."""
    number, words = _number(cell), " ".join(unicodedata.normalize("NFKC", cell).casefold().rstrip(".").split())
    return _SEXES.get(words, words) if number is None else repr(number)


def _number(cell: str) -> float | None:
    number = float(cell.replace(",", ".")) if NUMBER.fullmatch(cell) else math.nan
    return number if math.isfinite(number) else None


def _groups(cells: Sequence[str]) -> list[str | None]:
    """Each group under its first spelling. A treatment may be "none", and a test that can be "+" can be "-"."""
    blanks = BLANKS - ({"none", "-"} if "+" in cells else {"none"})
    names: dict[str, str] = {}
    return [None if cell.lower() in blanks else names.setdefault(group_key(cell), cell) for cell in cells]


def _refuse_thousands(name: str, numbers: Sequence[tuple[str, str]]) -> None:
    """Cells, each with its place, that read as a number which they may not mean."""
    for mark in ",.":
        marked = [(cell, place) for cell, place in numbers if mark in cell]
        suspect = mark == "," or any(_HUNDREDS.fullmatch(cell) for cell, _ in numbers)
        if marked and suspect and all(_MAY_BE_THOUSANDS.fullmatch(cell) for cell, _ in marked):
            raise InputError(
                f"The {name} {marked[0][0]!r} in {marked[0][1]} may have a thousands separator or decimals; "
                "write the column without separators, or with a fourth decimal."
            )


def _refuse_codes(name: str, values: Mapping[str, float], codes: Collection[float]) -> None:
    """`values` are by their places."""
    for place, value in values.items():
        if value in codes:
            raise InputError(
                f"The {name} {value:g} in {place} looks like a code for a missing value; leave the cell empty."
            )
