"""Output folders, and the tables and documents written into them."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from cictm.errors import InputError
from cictm.files.tables import table_text
from cictm.files.whole import whole_file


@contextmanager
def claimed(folder: Path, marker: str, names: Iterable[str], *, wait: bool = False) -> Iterator[None]:
    """Make an output folder, and keep other runs out of it during the block. With `wait`, they take turns.

    A command writes its `marker` file before any of its other `names`, so without that they are somebody else's.
    """
    others = [name for name in names if (folder / name).exists()]  # first, since another run may be starting there
    if others and not (folder / marker).exists():
        raise InputError(f"This would overwrite {str(folder / others[0])!r}; choose another output folder.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = FileLock(folder / ".cictm-lock", timeout=-1 if wait else 0).acquire()
    except Timeout:
        raise InputError(f"Another run is writing to {str(folder)!r}; wait for it, or choose another folder.") from None
    except OSError as error:
        raise InputError(f"The output folder {str(folder)!r} cannot be written: {error.strerror}.") from None
    with lock:
        yield


def read_document(path: Path, kind: str, version: int) -> dict[str, Any]:
    """What `write_document` wrote. Anything else is refused."""
    try:
        document = json.loads(path.read_bytes())
        found = document["kind"], document["format"]
    except (OSError, ValueError, KeyError, TypeError):
        found = None
    if found != (kind, version):
        raise InputError(f"{str(path)!r} is damaged, or is not a {kind} from this version of CICTM.")
    return document


def write_document(path: Path, kind: str, version: int, content: dict[str, Any]) -> None:
    """JSON that says what it is."""
    write_text(path, json.dumps({"kind": kind, "format": version, **content}, indent=2, allow_nan=False) + "\n")


def write_table(path: Path, columns: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> None:
    """See `as_csv`."""
    write_text(path, as_csv(columns, rows))


def as_csv(columns: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> str:
    """CSV in which text stays text: a spreadsheet would run a cell that starts like a formula."""
    cells = (["" if cell is None else str(cell) for cell in map(row.get, columns)] for row in rows)
    return table_text([columns, *cells], ",")


def write_text(path: Path, text: str) -> None:
    """UTF-8, whole or not at all."""
    with whole_file(path) as file:
        file.write(text.encode(errors="backslashreplace"))
