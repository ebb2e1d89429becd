"""Output folders: whose files are in them, and the tables and documents written into them."""

import json
import math
import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cictm.errors import InputError
from cictm.io import atomic
from cictm.io.lock import locked
from cictm.io.tables import table_text

Document = dict[str, Any]


@dataclass(frozen=True)
class Destination:
    """The folder of a result whose files are replaced together, and never over an input or somebody else's file.

    `marker` is the JSON file that says what the folder holds. `files_of` gives, from its content, the files of the
    earlier result, or none if that is not this command's. `description` completes "not part of" in a refusal.
    """

    folder: Path
    marker: str
    description: str
    files_of: Callable[[Document], Collection[str]]
    inputs: Sequence[Path] = ()

    def check(self, names: Iterable[str]) -> None:
        """Refuse, before any work, a folder in which `replacing` could not write files of these `names`."""
        self._check_writable()
        if self.folder.exists():
            with atomic.recovered(self.folder, self.marker):
                self._earlier_files(names)

    def replacing(self) -> AbstractContextManager[Path]:
        """A staging folder for all files of the new result, which then take the place of all of the earlier one."""
        self._check_writable()
        return atomic.replacing(self.folder, self.marker, self._earlier_files)

    def write(self, contents: Mapping[str, str | bytes]) -> None:
        """Replace the earlier result by files with these `contents`, by name."""
        with self.replacing() as staging:
            stage(staging, contents)

    def _check_writable(self) -> None:
        atomic.check_writable(self.folder, f"The output folder {str(self.folder)!r}")

    def _earlier_files(self, names: Iterable[str]) -> Collection[str]:
        """The files of the earlier result, if files of these `names` may replace it."""
        marker = self.folder / self.marker
        earlier = self.files_of(read_json(marker if os.path.lexists(marker) else atomic.legacy_partial(marker)))
        paths = [self.folder / name for name in dict.fromkeys((self.marker, *names, *earlier))]
        atomic.check_inputs(paths, self.inputs)
        _refuse_existing([path for path in paths if path.name not in earlier], self.description)
        for path in paths:
            atomic.check_output(path, ())
        return earlier


def files_if_kind(kind: str, names: Collection[str]) -> Callable[[Document], Collection[str]]:
    """`Destination.files_of` for results of one `kind`, which all have files of the same `names`."""
    return lambda document: names if document.get("kind") == kind else ()


@contextmanager
def lock_output_dir(folder: Path, marker: str, names: Iterable[str], *, wait: bool = False) -> Iterator[None]:
    """Make an output folder, and keep other runs out of it during the block. With `wait`, they take turns.

    None of a command's other `names` exists without its `marker` file, so without that they are somebody else's.
    """
    with ExitStack() as stack:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            stack.enter_context(locked(folder / atomic.LOCK, math.inf if wait else 0))
        except OSError as error:
            raise InputError(f"The output folder {str(folder)!r} cannot be written: {error.strerror}.") from None
        with atomic.recovered(folder, marker):
            if not (folder / marker).exists():
                _refuse_existing([folder / name for name in names], "an earlier run")
        yield


def _refuse_existing(paths: Iterable[Path], description: str) -> None:
    if taken := next(filter(os.path.lexists, paths), None):
        raise InputError(
            f"This would overwrite {str(taken)!r}, which is not part of {description}; choose another output folder."
        )


def read_json(path: Path) -> Document:
    """The object in a JSON file; empty if there is no such file, or it holds anything else."""
    try:
        document = json.loads(path.read_bytes())
    except (OSError, ValueError):
        return {}
    return document if isinstance(document, dict) else {}


def read_document(path: Path, kind: str, version: int) -> Document:
    """The content of a JSON file of this `kind` and `version`, as from `as_document`. Anything else is refused."""
    document = read_json(path)
    if (document.get("kind"), document.get("format")) != (kind, version):
        raise InputError(f"{str(path)!r} is damaged, or is not a {kind} from this version of CICTM.")
    return document


def write_table(path: Path, columns: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> None:
    """Atomically write CSV in which text stays text."""
    write_text(path, as_csv(columns, rows))


def write_text(path: Path, text: str) -> None:
    """Atomically write text as UTF-8."""
    with atomic.replacing(path.parent, path.name) as staging:
        stage(staging, {path.name: text})


def stage(staging: Path, contents: Mapping[str, str | bytes]) -> None:
    """Put files with these `contents`, by name, into a staging folder. Text becomes UTF-8."""
    for name, content in contents.items():
        (staging / name).write_bytes(content.encode(errors="backslashreplace") if isinstance(content, str) else content)


def as_document(kind: str, version: int, content: Mapping[str, Any]) -> str:
    """JSON that names its `kind` and its format's `version`."""
    return as_json({"kind": kind, "format": version, **content})


def as_json(content: Mapping[str, Any]) -> str:
    """Standard JSON, so without NaN, laid out for reading."""
    return json.dumps(content, indent=2, allow_nan=False) + "\n"


def as_csv(columns: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> str:
    """CSV in which text stays text: a spreadsheet would run a cell that starts like a formula."""
    cells = (["" if cell is None else str(cell) for cell in map(row.get, columns)] for row in rows)
    return table_text([columns, *cells], ",")
