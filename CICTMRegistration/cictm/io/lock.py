"""An exclusive lock between processes and threads, which leaves no file behind and does not outlive its holder.

It is not filelock's, because that leaves its file in the user's folder, and Slicer's own process, which checks the
folder of an export, may lack it.
"""

import errno
import os
import socket
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from cictm.errors import InputError

_POLL_SECONDS = 0.02
_SECONDS_TO_SIGN = 10  # an owner file that is still empty after this was left by a kill
_WITHOUT_FLOCK = {errno.ENOSYS, errno.ENOLCK, errno.ENOTSUP, errno.EOPNOTSUPP, 524}  # the last is Linux's ENOTSUPP


class Locked(InputError):
    """Another run holds a lock."""


@contextmanager
def locked(path: Path, wait_seconds: float = 0) -> Iterator[None]:
    """Hold the lock file `path` during the block. Raises `Locked` if another still holds it after `wait_seconds`."""
    acquire = _acquire_open_file if sys.platform == "win32" else _acquire_flock
    deadline = time.monotonic() + wait_seconds
    while True:
        with ExitStack() as held:
            if acquire(path, held):
                yield
                return
        if time.monotonic() >= deadline:
            message = f"Another run is writing to {str(path.parent)!r}; wait for it, or choose another folder."
            if _owner_file(path).exists():
                message += f" If that run has ended, delete {str(_owner_file(path))!r}."
            raise Locked(message)
        time.sleep(_POLL_SECONDS)


def _acquire_flock(path: Path, held: ExitStack) -> bool:
    """Try once to lock `path` with flock(2), until `held` is closed."""
    import fcntl

    descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666)
    held.callback(os.close, descriptor)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if not os.path.samestat(os.fstat(descriptor), path.stat()):  # the last holder has removed the opened file
            return False
    except OSError as error:
        if error.errno in (errno.EAGAIN, errno.EACCES, errno.ENOENT, errno.ESTALE):
            return False
        if error.errno not in _WITHOUT_FLOCK:
            raise
        _discard(path)
        return _acquire_owner_file(_owner_file(path), held)
    held.callback(_discard, path)
    return True


def _acquire_open_file(path: Path, held: ExitStack) -> bool:
    """Try once to lock `path` on Windows, where a file cannot be deleted for as long as its creator has it open."""
    _discard(path)
    try:
        file = path.open("xb")
    except OSError as error:
        if isinstance(error, FileExistsError) or path in path.parent.iterdir():  # listed while it is being deleted
            return False
        raise
    held.callback(_discard, path)
    held.enter_context(file)
    return True


def _acquire_owner_file(path: Path, held: ExitStack) -> bool:
    """Try once to create a file that names this process, as a lock on a file system without flock(2)."""
    if _owner_has_ended(path):
        _discard(path)
    try:
        with path.open("x", encoding="utf-8") as file:
            held.callback(_discard, path)
            file.write(f"{os.getpid()} {socket.gethostname()}")
    except FileExistsError:
        return False
    return True


def _owner_has_ended(path: Path) -> bool:
    """Whether the process that an owner file names is known to be gone. Of one on another machine nothing is known."""
    try:
        process, _, host = path.read_text(encoding="utf-8").partition(" ")
        if not process:
            return time.time() - path.stat().st_mtime > _SECONDS_TO_SIGN
        if host == socket.gethostname():
            os.kill(int(process), 0)  # sends nothing
    except (OSError, ValueError) as error:
        return isinstance(error, ProcessLookupError)
    return False


def _owner_file(lock: Path) -> Path:
    return lock.with_name(f"{lock.name}-owner")


def _discard(path: Path) -> None:
    with suppress(OSError):
        path.unlink()
