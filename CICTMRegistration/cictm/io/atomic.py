"""The one writer: atomic replacement of a file, or of files that belong together, with rollback and crash recovery.

New files are written to a hidden staging folder with a unique name, and flushed to disk. One of them is the commit
marker. Under a lock, the earlier files are moved aside, marker first, and the new ones moved in, marker last. So a
folder that has the marker holds one complete result. An error undoes the moves at once; after a kill, the marker's next
writer does. A single file is replaced by one rename, and is never absent. Readers take no lock and write nothing.
"""

import errno
import os
import re
import shutil
import time
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO

from cictm.errors import InputError
from cictm.io.lock import locked

REPORT = "report.json"
LOCK = ".cictm-lock"

_STAGING = ".cictm-partial-"
_EARLIER = ".cictm-earlier"
_INCOMING = "incoming.txt"  # in that folder: which new files to take out again, should the swap not finish
_SECONDS_FOR_A_SWAP = 120
_SECONDS_BETWEEN_TRIES = (0.05, 0.2, 0.75)  # virus scanners and indexers hold a file only briefly
_HELD_OPEN = (errno.EACCES, errno.EPERM, errno.EBUSY)  # the last on a Windows share


class FileInUse(InputError):
    """A file cannot be replaced, as on Windows while another program has it open."""


@contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """A file to write, which takes the place of `path` once the block has ended well and its bytes are on disk."""
    with replacing(path.parent, path.name) as staging, (staging / path.name).open("wb") as file:
        yield file


@contextmanager
def replacing(
    folder: Path, marker: str, superseded: Callable[[list[str]], Iterable[str]] = lambda names: ()
) -> Iterator[Path]:
    """A staging folder, whose files replace their namesakes in `folder` together, if the block ends well.

    One of the files must be the `marker`; other hidden ones are ignored. `superseded` is called with their names under
    the lock, just before the swap. It gives further files that go with the earlier result, or raises to refuse.
    """
    folder.mkdir(parents=True, exist_ok=True)
    staging = _unique_staging(folder, marker)
    with ExitStack() as stack:
        with recovered(folder, marker):
            stack.callback(shutil.rmtree, staging, ignore_errors=True)
            staging.mkdir()  # not mkdtemp: on Windows, files keep its owner-only access when they are moved out
            stack.enter_context(locked(staging / LOCK))  # by which other writers know that it is not abandoned
        yield staging
        visible = [path.name for path in staging.iterdir() if not path.name.startswith(".")]
        names = _marker_last({*visible, marker}, marker) if len(visible) > 1 else [marker]
        for name in names:
            _flush(staging / name)
        with recovered(folder, marker):
            affected = {*names, *superseded(names)}
            if affected == {marker}:
                move(staging / marker, folder / marker)
                _flush_folder(folder)
            else:
                _swap(staging, folder, marker, names, affected)
        for name in affected:
            with suppress(OSError):
                legacy_partial(folder / name).unlink()


@contextmanager
def recovered(folder: Path, marker: str) -> Iterator[None]:
    """Undo what killed writers of `marker` left in an existing folder, and keep others from swapping meanwhile."""
    tag = _tag(marker)
    with locked(folder / f".cictm-swap{tag}", _SECONDS_FOR_A_SWAP):
        _finish_or_roll_back(folder, marker)
        for staging in list(folder.glob(f"{_STAGING}*{tag}")):
            if re.fullmatch(f"[0-9a-f]+{tag}", staging.name.removeprefix(_STAGING)) and _is_abandoned(staging):
                shutil.rmtree(staging, ignore_errors=True)
        yield


def is_mid_swap(folder: Path, marker: str) -> bool:
    """Whether a folder lacks its marker because a writer is swapping the files, or was killed while it did."""
    return _earlier(folder, marker).is_dir() and not (folder / marker).exists()


def legacy_partial(path: Path) -> Path:
    """Where CICTM 0.4 wrote a file before renaming it, and left it if it was killed."""
    return path.with_name(f".{path.name}.partial")


def move(source: Path, target: Path) -> None:
    """Rename a file over `target` atomically. Raises `FileInUse`."""
    _unless_in_use(target, lambda: source.replace(target))


def remove(path: Path) -> None:
    """Delete a file if it is there. Raises `FileInUse`."""
    _unless_in_use(path, lambda: path.unlink(missing_ok=True))


def check_writable(folder: Path, subject: str) -> None:
    """Refuse a folder that cannot be made or written to. `subject` names the output in the message."""
    existing = next(path for path in (folder, *folder.absolute().parents) if os.path.lexists(path))
    if not existing.is_dir():
        raise InputError(f"{subject} cannot be made: {str(existing)!r} is a file.")
    if not os.access(existing, os.W_OK | os.X_OK):
        raise InputError(f"{subject} cannot be written: permission denied.")


def check_output(path: Path, inputs: Iterable[Path]) -> None:
    """Refuse a file that cannot be written, that is one of the inputs, or that another program holds open."""
    check_writable(path.absolute().parent, f"The output {str(path)!r}")
    _refuse_folder(path)
    check_inputs([path], inputs)
    if path.is_file() and os.access(path, os.W_OK):  # a file that is marked read-only can still be moved aside
        _unless_in_use(path, lambda: path.open("r+b").close())


def check_inputs(written: Iterable[Path], inputs: Iterable[Path]) -> None:
    """Refuse to write files or folders that are, or hold, one of the inputs under any name."""
    targets = [path.resolve() for path in written if path.exists()]
    if not targets:
        return
    for source in filter(os.path.exists, inputs):
        resolved = source.resolve()
        if any(resolved.is_relative_to(target) or resolved.samefile(target) for target in targets):
            raise InputError(f"This would overwrite the input {str(source)!r}; choose another output.")


def _refuse_folder(path: Path) -> None:
    if path.is_dir():
        raise InputError(f"The output {str(path)!r} is a folder; a file is to be written there.")


def _swap(staging: Path, folder: Path, marker: str, names: Collection[str], affected: Collection[str]) -> None:
    """Move the `affected` files of `folder` aside, and the staged files of these `names` in."""
    earlier = _earlier(folder, marker)
    (staging / _INCOMING).write_text("\n".join(names), encoding="ascii")
    _flush(staging / _INCOMING)
    try:
        earlier.mkdir()
        for name in reversed(_marker_last(affected, marker)):
            _refuse_folder(folder / name)
            if os.path.lexists(folder / name):
                _unless_in_use(folder / name, partial((folder / name).replace, earlier / name))
        move(staging / _INCOMING, earlier / _INCOMING)
        _flush_folder(earlier)
        _move_in(staging, folder, names, marker)
    finally:
        with suppress(FileInUse):  # it must not hide how the swap ended; the next writer tries again
            _finish_or_roll_back(folder, marker)


def _finish_or_roll_back(folder: Path, marker: str) -> None:
    """If a swap stopped before its marker was in place, put the earlier files back; otherwise drop them."""
    earlier = _earlier(folder, marker)
    if not earlier.is_dir():
        return
    if not os.path.lexists(folder / marker):
        if (earlier / _INCOMING).exists():
            for name in (earlier / _INCOMING).read_text(encoding="ascii").split():
                remove(folder / Path(name).name)
            remove(earlier / _INCOMING)
        _move_in(earlier, folder, [path.name for path in earlier.iterdir()], marker)
    dropped = _unique_staging(folder, marker)  # in one step, so that half of them can never be put back
    _unless_in_use(earlier, lambda: earlier.replace(dropped))
    shutil.rmtree(dropped, ignore_errors=True)


def _move_in(source: Path, folder: Path, names: Iterable[str], marker: str) -> None:
    """Move files into `folder`, so that even after a power cut the marker is there only if all the others are."""
    for name in _marker_last(names, marker):
        if name == marker:
            _flush_folder(folder)
        move(source / name, folder / name)
    _flush_folder(folder)


def _marker_last(names: Iterable[str], marker: str) -> list[str]:
    return sorted(names, key=lambda name: (name == marker, name))


def _unless_in_use(path: Path, change: Callable[[], object]) -> None:
    """Make a `change` to a file, trying again for a second if another program holds it open."""
    for pause in (0, *_SECONDS_BETWEEN_TRIES):
        time.sleep(pause)
        try:
            change()
            return
        except OSError as error:
            if error.errno not in _HELD_OPEN:
                raise
    raise FileInUse(f"{str(path)!r} cannot be replaced; close any program that has it open, and try again.")


def _is_abandoned(staging: Path) -> bool:
    with suppress(InputError, OSError), locked(staging / LOCK):
        return True
    return False


def _tag(marker: str) -> str:
    """The ending of the hidden names that a marker's writers use. report.json has none, as in CICTM 0.4."""
    return "" if marker == REPORT else f"-{zlib.crc32(os.fsencode(marker.casefold())):08x}"


def _unique_staging(folder: Path, marker: str) -> Path:
    return folder / f"{_STAGING}{os.urandom(4).hex()}{_tag(marker)}"


def _earlier(folder: Path, marker: str) -> Path:
    return folder / f"{_EARLIER}{_tag(marker)}"


def _flush(path: Path) -> None:
    """fsync a file, where the file system can."""
    with path.open("r+b") as file:  # Windows flushes only what is open for writing
        try:
            os.fsync(file.fileno())
        except OSError as error:
            if error.errno not in (errno.EINVAL, errno.ENOTSUP, errno.ENOSYS):
                raise


def _flush_folder(folder: Path) -> None:
    """fsync a folder's entries, where the system can: Windows cannot open a folder."""
    with suppress(OSError), ExitStack() as stack:
        descriptor = os.open(folder, os.O_RDONLY)
        stack.callback(os.close, descriptor)
        os.fsync(descriptor)
