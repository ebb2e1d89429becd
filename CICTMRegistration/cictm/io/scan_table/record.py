"""One row of a table of scans, and which rows are of one person. Each site or BIDS dataset has its own sub-01."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from cictm.io.paths import as_path
from cictm.io.scan_table.cells import parse_age, parse_sex
from cictm.io.tables import is_blank

_VISIT_FOLDER = re.compile(
    r"(ses|session|visit|time|timepoint|tp|wave|year|month|week|day|scan|rescan|run|[vtmy])?[\W_]*[\d._-]+"
    r"|ses-\w+|(baseline|bl|follow.?up|fu|pre|post|before|after|test|retest|scan|rescan)([\W_]*(\d+|op))?"
    r"|\d+[\W_]*(years?|months?|weeks?|days?|[ymwd])"
)


@dataclass(frozen=True)
class ScanRecord:
    """One scan of a study: its files, and what its row says about it.

    `name` is the image as the table gives it. `source_line` says in words where the row is, for error messages.
    `cells` holds the whole row: CICTM's own columns under their usual names, and the others as the header has them.
    """

    name: str
    subject: str
    site: str
    image: Path | None
    labels: Path | None
    mask: Path | None
    exclude: Path | None
    source_line: str = field(compare=False)
    cells: Mapping[str, str] = field(compare=False)

    @staticmethod
    def from_row(cells: Mapping[str, str], folder: Path, source_line: str) -> "ScanRecord":
        """The record of a row, from its cells by column name. Paths are relative to `folder`."""
        given = {column: cell for column, cell in cells.items() if not is_blank(cell)}
        name = given.get("image", "").replace("\\", "/")
        files = {
            column: folder / as_path(given[column].replace("\\", "/")) if column in given else None
            for column in ("image", "labels", "mask", "exclude")
        }
        subject = given.get("subject") or _subject_in(name) or name
        site = given.get("site", "")
        return ScanRecord(name or source_line, subject, site, source_line=source_line, cells=cells, **files)

    @property
    def age(self) -> float | None:
        """The age in years, if given. An `InputError` if the cell is no age."""
        return parse_age(self.cells.get("age", ""), self.source_line)

    @property
    def sex(self) -> str:
        """The sex as F or M, or empty. An `InputError` if the cell is ambiguous."""
        return parse_sex(self.cells.get("sex", ""), self.source_line)

    @property
    def person(self) -> str:
        """The subject, whatever its letter case, and whether or not a spreadsheet dropped its leading zeros."""
        return label_key(self.subject, "sub-")

    @property
    def is_subject_from_path(self) -> bool:
        """Whether the row names no subject, and a sub-… in the image's path stands in."""
        return is_blank(self.cells.get("subject", "")) and bool(_subject_in(self.name))


def label_key(label: str, prefix: str) -> str:
    """What the spellings of a subject or session have in common. `prefix` is that of BIDS, such as "sub-"."""
    return re.sub(r"^0+(?=.)", "", label.casefold().removeprefix(prefix))


def _subject_in(name: str) -> str:
    """The sub-… in a path, if any. One with a digit is preferred to a folder such as sub-study."""
    found: list[str] = re.findall(r"(?:^|[/_])(sub-[^\W_]+)", name)
    return min(found, key=lambda label: not re.search(r"\d", label), default="")


def by_person(entries: Iterable[ScanRecord]) -> list[list[ScanRecord]]:
    """Each person's scans, in the table's order."""
    people = defaultdict(list)
    for entry in entries:
        people[entry.person].append(entry)
    return list(people.values())


def separate_namesakes(entries: Sequence[ScanRecord]) -> list[ScanRecord]:
    """The entries, with a subject that only the paths name made one person at each site, as in Leeds/sub-01."""
    renamed = {}
    for namesakes in _namesakes(entries):
        if all(entry.is_subject_from_path for entry in namesakes):
            for entry in namesakes:
                renamed[id(entry)] = replace(entry, subject=f"{_origin(entry) or '.'}/{namesakes[0].subject}")
    return [renamed.get(id(entry), entry) for entry in entries]


def assumptions_on_namesakes(entries: Sequence[ScanRecord]) -> Iterator[str]:
    """Warnings on what `separate_namesakes` has to guess: one on subjects that it splits, one on those it joins."""
    groups = list(_namesakes(entries))
    split = [group for group in groups if all(entry.is_subject_from_path for entry in group)]
    joined = [group for group in groups if not all(entry.is_subject_from_path for entry in group)]
    if split:
        count = len({_origin(entry).casefold() for entry in split[0]})
        yield (
            f"{split[0][0].subject!r} is at several sites or in several datasets, and is taken for {count} people, "
            "as is any other such name. If it is one person, add a column subject."
        )
    if joined:
        yield (
            f"The subject {joined[0][0].subject!r} is at several sites, and is taken for 1 person, as is any other "
            "such name. If each site has its own numbers, make the subjects differ."
        )


def _namesakes(entries: Sequence[ScanRecord]) -> Iterator[list[ScanRecord]]:
    """The scans of each name that is found at more than one site, or in more than one dataset."""
    for namesakes in by_person(entries):
        origins = {_origin(entry).casefold() for entry in namesakes}
        is_comparable = len({(bool(entry.site), entry.is_subject_from_path) for entry in namesakes}) == 1
        if len(origins) > 1 and is_comparable:
            yield namesakes


def _origin(entry: ScanRecord) -> str:
    """A scan's site. Without one, the folders above the subject's own, but for those that are named after a visit."""
    folders = entry.name.split("/")[:-1]
    if entry.site or not entry.is_subject_from_path or entry.subject not in folders:
        return entry.site
    above = folders[: folders.index(entry.subject)]
    return "/".join(folder for folder in above if not _VISIT_FOLDER.fullmatch(folder.lower()))
