"""What all commands share: exit statuses, errors in one line, and progress."""

import io
import logging
import signal
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import typer
from rich.console import Console

from cictm.errors import InputError, RunError
from cictm.headlines import HEADLINES
from cictm.progress import Counter, Progress, TimeLeft

REFUSED, FAILED = 2, 3
STOPPED = "Stopped. No partial result was written."
RESUMABLE = "Stopped. Give the same command again to go on."
MOST_LISTED = 20  # scans or people; the files name them all
_SECONDS_BETWEEN_LINES = 20


class _Echo(logging.Handler):
    """To the standard output of the moment, because the standard error is silenced and a spinner redirects it."""

    def emit(self, record: logging.LogRecord) -> None:
        sys.stdout.write(f"{record.getMessage()}\n")
        sys.stdout.flush()


_ECHO = _Echo()


@contextmanager
def running_a_command(when_stopped: str) -> Iterator[None]:
    """End with one line and an exit status if the block is refused, cannot go on, or is interrupted."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that it cleans up as Ctrl+C does
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a folder's name may not fit the console's encoding
    logging.getLogger("cictm").addHandler(_ECHO)
    logging.getLogger("cictm").setLevel(logging.INFO)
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


def show_verdict(report: Mapping[str, Any]) -> None:
    """Print a report's verdict, reasons and notes."""
    typer.echo("\n  ".join([HEADLINES[report["verdict"]] + (":" if report["reasons"] else "."), *report["reasons"]]))
    for note in report["notes"]:
        typer.echo(note)


@contextmanager
def stage_lines() -> Iterator[Progress]:
    """Show the running stage beside a spinner on a terminal, and print a line for each stage that has ended."""
    console = Console(highlight=False)
    running: list[tuple[str, float]] = []

    def finish() -> None:
        if running:
            stage, start = running.pop()
            console.print(f"{stage:<36}{time.perf_counter() - start:5.1f} s")

    with console.status("Starting", spinner="line") as status:

        def progress(stage: str, _done: float) -> None:
            finish()
            running.append((stage, time.perf_counter()))
            status.update(stage)

        yield progress
        finish()


@contextmanager
def count_lines(things: str) -> Iterator[Counter]:
    """Show how many `things` are done and the time left: beside a spinner on a terminal, or in a line now and then."""
    console, time_left, printed = Console(highlight=False), TimeLeft(), -_SECONDS_BETWEEN_LINES + time.monotonic()
    with console.status("Starting", spinner="line") as status:

        def progress(done: int, total: int) -> None:
            nonlocal printed
            words = ", ".join(filter(None, (f"{done} of {total} {things}", time_left(done, total))))
            status.update(words)
            if not console.is_terminal and (done == total or time.monotonic() - printed >= _SECONDS_BETWEEN_LINES):
                console.print(words)
                printed = time.monotonic()

        yield progress
