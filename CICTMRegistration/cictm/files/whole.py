"""Writing files whole or not at all, and never over what must stay."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import BinaryIO

from cictm.errors import InputError


@contextmanager
def whole_file(path: Path) -> Iterator[BinaryIO]:
    """A file to write, which takes the place of `path` once the block has ended well and its bytes are on disk."""
    with whole_files([path]) as (file,):
        yield file


@contextmanager
def whole_files(paths: Sequence[Path]) -> Iterator[list[BinaryIO]]:
    """The same for files that belong together. The last stands for them all: it is absent while they are swapped."""
    partials = [path.with_name(f".{path.name}.partial") for path in paths]
    try:
        with ExitStack() as stack:
            files: list[BinaryIO] = [stack.enter_context(partial.open("wb")) for partial in partials]
            yield files
            for file in files:
                file.flush()
                os.fsync(file.fileno())
        if len(paths) > 1:
            paths[-1].unlink(missing_ok=True)
        for partial, path in zip(partials, paths, strict=True):
            partial.replace(path)
    finally:
        for partial in partials:
            partial.unlink(missing_ok=True)


def check_writable(folder: Path, subject: str) -> None:
    """Refuse a folder that cannot be made or written to. `subject` names the output in the message."""
    existing = next(path for path in (folder, *folder.absolute().parents) if os.path.lexists(path))
    if not existing.is_dir():
        raise InputError(f"{subject} cannot be made: {str(existing)!r} is a file.")
    if not os.access(existing, os.W_OK | os.X_OK):
        raise InputError(f"{subject} cannot be written: permission denied.")


def check_output(path: Path, inputs: Iterable[Path]) -> None:
    """Refuse a file that cannot be written, or that is one of the inputs under any name."""
    check_writable(path.absolute().parent, f"The output {str(path)!r}")
    if path.is_dir():
        raise InputError(f"The output {str(path)!r} is a folder; a file is to be written there.")
    for source in filter(Path.exists, inputs):
        if path.exists() and path.samefile(source):
            raise InputError(f"The output would overwrite the input {str(source)!r}; choose another name.")
