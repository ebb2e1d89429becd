"""What all commands share: options, exit statuses and errors in one line."""

import io
import logging
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

from cictm.errors import InputError, RunError
from cictm.settings import Device

REFUSED, FAILED = 2, 3
ADVANCED = "Advanced (rarely needed)"
STOPPED = "Stopped. No partial result was written."

Threads = Annotated[
    int | None,
    typer.Option(
        metavar="N",
        help="How many processor cores to use. All, if left out.",
        min=1,
        max=1024,
        rich_help_panel=ADVANCED,
    ),
]
DeviceOption = Annotated[
    Device, typer.Option(help="auto uses an NVIDIA graphics card (cuda) if one works.", rich_help_panel=ADVANCED)
]


class _Echo(logging.Handler):
    """To the standard output of the moment, because the standard error is silenced and a spinner redirects it."""

    def emit(self, record: logging.LogRecord) -> None:
        sys.stdout.write(f"{record.getMessage()}\n")
        sys.stdout.flush()


_ECHO = _Echo()


def mask_option(role: str) -> Any:
    """The option for the brain mask of the fixed or the moving scan."""
    words = (
        f"Your own outline of the brain in the {role} scan: an image that is 0 outside it. Found for you, if left out."
    )
    return typer.Option(metavar="FILE", help=words, rich_help_panel=ADVANCED)


@contextmanager
def running_a_command(when_stopped: str) -> Iterator[None]:
    """End with one line and an exit status if the block is refused, cannot go on, or is interrupted."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that it cleans up as Ctrl+C does
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a folder's name may not fit the console's encoding
    logging.getLogger("cictm").addHandler(_ECHO)
    try:
        yield
    except InputError as error:
        message, status = str(error), REFUSED
    except RunError as error:
        message, status = str(error), 1
    except OSError as error:
        message, status = f"The results could not be written: {error.strerror or error}.", 1
    except MemoryError:
        message, status = "There is not enough memory for these scans.", 1
    except KeyboardInterrupt:
        message, status = when_stopped, 1
    else:
        return
    typer.echo(f"cictm: {message}", err=True)
    raise typer.Exit(status)


@contextmanager
def libraries_silenced() -> Iterator[None]:
    """Readers of damaged files print to standard error themselves, some from C++, and may quote the header."""
    standard_error = os.dup(2)
    with Path(os.devnull).open("wb") as nowhere:
        os.dup2(nowhere.fileno(), 2)
    try:
        yield
    finally:
        sys.stderr.flush()
        os.dup2(standard_error, 2)
        os.close(standard_error)
