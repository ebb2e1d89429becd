"""Whether scans under one subject's name are of one person. Each site or BIDS dataset has a sub-01 of its own."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from cictm.io.scan_table.record import ScanRecord

_VISIT_FOLDER = re.compile(
    r"(ses|session|visit|time|timepoint|tp|wave|year|month|week|day|scan|rescan|run|[vtmy])?[\W_]*[\d._-]+"
    r"|ses-\w+|(baseline|bl|follow.?up|fu|pre|post|before|after|test|retest|scan|rescan)([\W_]*(\d+|op))?"
    r"|\d+[\W_]*(years?|months?|weeks?|days?|[ymwd])"
)


def told_apart(entries: Sequence[ScanRecord]) -> list[ScanRecord]:
    """The same entries. A subject that only the paths name, at several sites, becomes one for each: Leeds/sub-01."""
    renamed = {}
    for namesakes in _of_several_origins(entries):
        if all(entry.is_subject_from_path for entry in namesakes):
            for entry in namesakes:
                renamed[id(entry)] = replace(entry, subject=f"{_origin(entry) or '.'}/{namesakes[0].subject}")
    return [renamed.get(id(entry), entry) for entry in entries]


def assumptions(entries: Sequence[ScanRecord]) -> Iterator[str]:
    """What `told_apart` takes these entries for, where that is a guess. There is a sentence for each kind at most."""
    groups = list(_of_several_origins(entries))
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


def _of_several_origins(entries: Sequence[ScanRecord]) -> Iterator[list[ScanRecord]]:
    """The scans of each name that is found at more than one site, or in more than one dataset."""
    people: dict[str, list[ScanRecord]] = {}
    for entry in entries:
        people.setdefault(entry.person, []).append(entry)
    for namesakes in people.values():
        origins = {_origin(entry).casefold() for entry in namesakes}
        is_comparable = len({(bool(entry.site), entry.is_subject_from_path) for entry in namesakes}) == 1
        if len(origins) > 1 and is_comparable:
            yield namesakes


def _origin(entry: ScanRecord) -> str:
    """The site. Without one, the folders above the subject's own, but for those that are named after a visit."""
    folders = entry.name.split("/")[:-1]
    if entry.site or not entry.is_subject_from_path or entry.subject not in folders:
        return entry.site
    above = folders[: folders.index(entry.subject)]
    return "/".join(folder for folder in above if not _VISIT_FOLDER.fullmatch(folder.lower()))
