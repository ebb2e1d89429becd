"""One scan of a cohort, and the ways in which people write its details."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from cictm.errors import InputError
from cictm.io.paths import as_path
from cictm.io.tables import BLANKS

_SEXES = {
    **dict.fromkeys(("f", "female", "w", "woman"), "F"),
    **dict.fromkeys(("m", "male", "man"), "M"),
    **dict.fromkeys((*BLANKS, "o", "other", "u", "x", "d"), ""),
}
_NUMBER = r"(\d{1,3}(?:[.,]\d+)?(?:e\+?\d{1,2})?)"
_AGE = re.compile(rf"{_NUMBER}(?:\s*[-–]\s*{_NUMBER}|\+)?\s*(?:y|yrs?|years?)?")  # 63.5, 20-25, 89+, 045Y


@dataclass(frozen=True)
class ScanRecord:
    """`name` is the image as the table gives it. `place` names the row in errors.

    `cells` holds the whole row: CICTM's own columns under their usual names, and the others as the header has them.
    """

    name: str
    subject: str
    site: str
    image: Path | None
    labels: Path | None
    mask: Path | None
    exclude: Path | None
    place: str = field(compare=False)
    cells: Mapping[str, str] = field(compare=False)

    @staticmethod
    def of(cells: Mapping[str, str], folder: Path, place: str) -> "ScanRecord":
        """From a row's cells by column name. Paths are relative to `folder`."""
        given = {column: cell for column, cell in cells.items() if cell.lower() not in BLANKS}
        name = given.get("image", "").replace("\\", "/")
        files = {
            column: folder / as_path(given[column].replace("\\", "/")) if column in given else None
            for column in ("image", "labels", "mask", "exclude")
        }
        return ScanRecord(
            name or place,
            given.get("subject") or _subject_in(name) or name,
            given.get("site", ""),
            place=place,
            cells=cells,
            **files,
        )

    @property
    def age(self) -> float | None:
        """In years. An `InputError` if the cell is no age."""
        cell = self.cells.get("age", "")
        return None if cell.lower() in BLANKS else _age(cell, self.place)

    @property
    def sex(self) -> str:
        """F, M or empty. An `InputError` if the cell is ambiguous."""
        return _sex(self.cells.get("sex", ""), self.place)

    @property
    def person(self) -> str:
        """The subject, whatever its letter case, and whether or not a spreadsheet dropped its leading zeros."""
        return label_key(self.subject, "sub-")

    @property
    def is_subject_from_path(self) -> bool:
        """Whether the row names no subject, and a sub-… in the image's path stands in."""
        return self.cells.get("subject", "").lower() in BLANKS and bool(_subject_in(self.name))


def label_key(label: str, prefix: str) -> str:
    """What the spellings of a subject or session have in common. `prefix` is that of BIDS, such as "sub-"."""
    return re.sub(r"^0+(?=.)", "", label.casefold().removeprefix(prefix))


def _subject_in(name: str) -> str:
    """Empty if a path has no sub-…. One with a digit goes before a folder such as sub-study."""
    found: list[str] = re.findall(r"(?:^|[/_])(sub-[^\W_]+)", name)
    return min(found, key=lambda label: not re.search(r"\d", label), default="")


def _age(cell: str, place: str) -> float:
    match = _AGE.fullmatch(cell.lower())
    ends = [float(end.replace(",", ".")) for end in match.groups() if end] if match else []
    if not ends or max(ends) > 125:
        raise InputError(f"The age {cell!r} in {place} is not a number of years; correct it or leave it empty.")
    return sum(ends) / len(ends)


def _sex(cell: str, place: str) -> str:
    if cell.lower() not in _SEXES:
        raise InputError(f"The sex {cell!r} in {place} is ambiguous; write F, M or other, or leave it empty.")
    return _SEXES[cell.lower()]
