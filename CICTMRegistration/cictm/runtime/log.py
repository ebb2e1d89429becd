"""What reaches a log: listening to the logger `cictm`, and suppressing what other libraries print."""

import io
import logging
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, redirect_stderr, suppress
from pathlib import Path

_STANDARD_ERROR = 2
# The standard error belongs to the process, so the first block to start redirects it and the last to end restores it.
_LOCK = threading.Lock()
_REDIRECTION = ExitStack()
_open_blocks = 0


@contextmanager
def logging_to(handler: logging.Handler, level: int, package: str = "cictm") -> Iterator[None]:
    """In the block, `handler` gets what a `package` logs at `level` or above. Blocks may nest, with one handler too."""
    logger = logging.getLogger(package)
    earlier_level = logger.level
    is_new = handler not in logger.handlers
    logger.addHandler(handler)
    logger.setLevel(level)
    try:
        yield
    finally:
        logger.setLevel(earlier_level)
        if is_new:
            logger.removeHandler(handler)


@contextmanager
def suppress_stderr() -> Iterator[None]:
    """Discard the standard error in the block: readers of damaged files, some in C++, quote the header there."""
    global _open_blocks
    with _LOCK:
        if _open_blocks == 0:
            _REDIRECTION.enter_context(_redirection())
        _open_blocks += 1
    try:
        yield
    finally:
        with _LOCK:
            _open_blocks -= 1
            if _open_blocks == 0:
                _REDIRECTION.close()


def _redirection() -> AbstractContextManager[object]:
    """Redirects the file descriptor, or only Python's stream where the descriptor must stay as it is and is no log.

    A process that was started without a standard error may have given its number to some file. On a Windows
    console, replacing the descriptor closes the handle that typer prints through, and Python's own writes then fail.
    """
    if sys.__stderr__ is None or (sys.platform == "win32" and os.isatty(_STANDARD_ERROR)):
        return redirect_stderr(io.StringIO())
    return _descriptor_discarded()


@contextmanager
def _descriptor_discarded() -> Iterator[None]:
    with ExitStack() as undo:
        _flush()
        original = os.dup(_STANDARD_ERROR)
        undo.callback(os.close, original)
        undo.callback(os.dup2, original, _STANDARD_ERROR)
        undo.callback(_flush)
        with Path(os.devnull).open("wb") as nowhere:
            os.dup2(nowhere.fileno(), _STANDARD_ERROR)
        yield


def _flush() -> None:
    with suppress(OSError):  # as when nobody reads the pipe any more, which is no reason to stop working
        sys.stderr.flush()
