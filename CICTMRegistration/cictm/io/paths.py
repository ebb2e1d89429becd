"""Paths as users type them, and as ITK can open them."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeGuard

_LONGEST_ON_WINDOWS = 259


def is_path(given: object) -> TypeGuard[str | os.PathLike[str]]:
    """Whether this names a file or folder, rather than holding an image or anything else."""
    return isinstance(given, str | os.PathLike)


def subject_of(given: object, role: str) -> str:
    """How a message about an input begins. Only a path is quoted, since printing an image would show its header."""
    return f"The {role} {os.fspath(given)!r}" if is_path(given) else f"The {role}"


def as_path(given: str | os.PathLike[str]) -> Path:
    """A user's path with a leading ~ expanded. Unlike `Path.expanduser`, it accepts a file name that starts with ~."""
    return Path(os.path.expanduser(given))  # noqa: PTH111


@contextmanager
def itk_safe_path(path: Path) -> Iterator[str]:
    """A name under which ITK can read a file, until the block ends.

    ITK wants a lower-case extension, and on Windows a short ASCII path. Any other file gets a link, or where links are
    not allowed a copy, in a temporary folder.
    """
    name = str(path.absolute())
    if path.suffix in (".nhdr", ".mhd"):  # these find their voxels beside themselves
        yield name.encode().decode()  # raises on a name that is not Unicode, where ITK would abort
        return
    if name.isascii() and len(name) <= _LONGEST_ON_WINDOWS and path.suffix == path.suffix.lower():
        yield name
        return
    with plain_folder() as folder:
        suffix = "".join(path.suffixes[-2 if path.suffix.lower() == ".gz" else -1 :]).lower()
        alias = folder / f"file{suffix.encode('ascii', 'ignore').decode()}"
        try:
            alias.symlink_to(name)
        except OSError:
            shutil.copyfile(path, alias)
        yield str(alias)


@contextmanager
def plain_folder() -> Iterator[Path]:
    """A private temporary folder with an ASCII path, removed when the block ends."""
    usual = tempfile.gettempdir()  # on Windows it holds the user's name
    with tempfile.TemporaryDirectory(
        prefix="cictm-", dir=usual if usual.isascii() else os.environ.get("PROGRAMDATA", "/tmp")
    ) as folder:
        yield Path(folder)
