"""Which scans a study has, and what is known about each: from a table or a BIDS folder."""

import logging
from pathlib import Path

from cictm.errors import InputError
from cictm.io.scan_table.bids import read_bids
from cictm.io.scan_table.record import ScanRecord, assumptions_on_namesakes, separate_namesakes
from cictm.io.scan_table.table import read_rows

_log = logging.getLogger("cictm")


def read_scan_table(source: Path) -> list[ScanRecord]:
    """The scans that a table lists, or the T1 scans in a BIDS folder. None of them is opened."""
    if not source.exists():
        raise InputError(f"The table or BIDS folder {str(source)!r} does not exist.")
    if source.is_dir():
        entries = read_bids(source)
        if not entries:
            raise InputError(
                f"The folder {str(source)!r} has no scans named as in BIDS (sub-*/anat/*_T1w.nii.gz); "
                "list them in a table."
            )
    else:
        entries = [ScanRecord.from_row(cells, source.parent, line) for line, cells in read_rows(source, "image")]
        if not entries:
            raise InputError(f"The table {str(source)!r} lists no scans.")
    for assumption in assumptions_on_namesakes(entries):
        _log.warning(assumption)
    return separate_namesakes(entries)
