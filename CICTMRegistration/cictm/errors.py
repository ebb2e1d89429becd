"""The errors that end in one line for the user, and what is logged of those that nobody expected."""

import logging
import re
import traceback
from pathlib import Path

_log = logging.getLogger("cictm")


class InputError(ValueError):
    """A scan, option or folder that cannot be used. The message is one line, meant for the user."""


class NotFiniteError(InputError):
    """A computation gave NaN or infinity. On a GPU, the CPU may yet succeed."""


class RunError(RuntimeError):
    """Work that had started cannot go on. The message is one line that says why, and what was kept."""


def is_out_of_memory(error: BaseException) -> bool:
    """Whether the host's memory ran out. torch and ITK report that as a plain `RuntimeError`."""
    allocator = re.search("DefaultCPUAllocator|Failed to allocate memory|bad_alloc", str(error))
    return isinstance(error, MemoryError) or (isinstance(error, RuntimeError) and allocator is not None)


def first_line(error: BaseException) -> str:
    """The first line of an error's message, which may be empty."""
    return str(error).strip().partition("\n")[0]


def log_traceback(error: BaseException, *, with_messages: bool = False) -> str:
    """Log the frames of an error and its causes to `cictm` at DEBUG. Gives words such as "KeyError at grid.py:12".

    A message may quote a scan's header, so it is left out, unless the error is a failed import or the caller knows
    that the work read no header (`with_messages`). For the same reason the log record does not hold the error itself.
    """
    chain = [error]
    while (cause := chain[-1].__cause__ or chain[-1].__context__) and cause not in chain:
        chain.append(cause)

    def message(each: BaseException) -> str:
        return f": {first_line(each)}" if with_messages or isinstance(each, ImportError) else ""

    parts = []
    for each in reversed(chain):
        frames = "".join(traceback.format_tb(each.__traceback__))
        parts.append(f"Traceback (most recent call last):\n{frames}{type(each).__name__}{message(each)}")
    _log.debug("\nThat led to:\n".join(parts))
    innermost = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__} at {Path(innermost.filename).name}:{innermost.lineno}{message(error)}"


def why_scan_failed(error: Exception) -> str:
    """One line for a study's list on an error that one scan provoked. Its traceback is logged."""
    if isinstance(error, InputError):
        return str(error)
    origin = log_traceback(error)
    if is_out_of_memory(error):
        return "There is not enough memory for this scan."
    return f"The scan could not be processed ({origin}); --verbose shows the traceback."
