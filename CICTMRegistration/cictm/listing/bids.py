"""Listing the T1 scans in a BIDS folder."""

from pathlib import Path

from cictm.listing.entry import Entry
from cictm.listing.table import rows_of

_NOT_DETAILS = ("image", "subject", "labels", "mask", "exclude")


def read_bids(folder: Path) -> list[Entry]:
    """The details come from participants.tsv, if it is there. Without a site there, it is the folder's name."""
    participants = folder / "participants.tsv"
    rows = rows_of(participants, "subject") if participants.exists() else ()
    details = {cells.get("subject", "").removeprefix("sub-"): (place, cells) for place, cells in rows}
    entries = []
    for image in sorted([*folder.glob("sub-*/anat/sub-*_T1w.nii*"), *folder.glob("sub-*/ses-*/anat/sub-*_T1w.nii*")]):
        if "_part-" in image.name and "_part-mag" not in image.name:
            continue
        name = image.relative_to(folder)
        place, cells = details.get(name.parts[0].removeprefix("sub-"), ("", {}))
        known = {column: cell for column, cell in cells.items() if column not in _NOT_DETAILS}
        row = {"image": name.as_posix(), "subject": name.parts[0], "site": folder.resolve().name} | known
        entries.append(Entry.of(row, folder, place))
    return entries
