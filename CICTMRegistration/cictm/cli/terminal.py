"""What all commands share: exit statuses, errors in one line, the verdict, and progress."""

import io
import logging
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

import typer
from rich.console import Console

from cictm.errors import InputError, RunError, is_out_of_memory, log_traceback
from cictm.qc.schema import HEADLINES, ChangeReport, RegistrationReport, Verdict
from cictm.runtime.log import logging_to
from cictm.runtime.progress import CountCallback, StageCallback, TimeLeft

REFUSED = 2
FAILED = 3
STOPPED = "Stopped. No partial result was written."
RESUMABLE = "Stopped. Give the same command again to go on."
MOST_LISTED = 20  # scans or people; the files name them all
_SECONDS_BETWEEN_LINES = 20
_log = logging.getLogger("cictm")


class _Echo(logging.Handler):
    """Logs to the standard output of the moment, which a spinner redirects. The standard error is silenced."""

    def emit(self, record: logging.LogRecord) -> None:
        sys.stdout.write(f"{record.getMessage()}\n")
        sys.stdout.flush()


_ECHO = _Echo()


@contextmanager
def running_a_command(when_stopped: str, *, reads_headers: bool = True) -> Iterator[None]:
    """Show the log, and end with one line and an exit status if the block is refused, fails or is interrupted.

    If the block `reads_headers` of scans, an unexpected error's message is not shown.
    """
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that it cleans up as Ctrl+C does
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a folder's name may not fit the console's encoding
    with showing_log(verbose=_log.level == logging.DEBUG), errors_in_one_line(reads_headers=reads_headers):
        try:
            yield
        except KeyboardInterrupt:
            raise RunError(when_stopped) from None


def showing_log(*, verbose: bool) -> AbstractContextManager[None]:
    """Print what the library logs in the block; its tracebacks only if `verbose`."""
    return logging_to(_ECHO, logging.DEBUG if verbose else logging.INFO)


@contextmanager
def errors_in_one_line(*, reads_headers: bool = True) -> Iterator[None]:
    """Turn an error into one line and an exit status, and log its traceback unless it is a refusal.

    If the block `reads_headers` of scans, an unexpected error's message might quote one, and is not shown.
    """
    try:
        yield
    except (typer.Exit, typer.Abort, typer.BadParameter, BrokenPipeError):  # typer ends these itself
        raise
    except Exception as error:
        typer.echo(f"cictm: {_explained(error, reads_headers)}", err=True)
        raise typer.Exit(REFUSED if isinstance(error, InputError) else 1) from None


def _explained(error: Exception, reads_headers: bool) -> str:
    if isinstance(error, InputError):
        return str(error)
    place = log_traceback(error, with_messages=not reads_headers)
    if isinstance(error, RunError):
        return str(error)
    if is_out_of_memory(error):
        return "There is not enough memory for these scans."
    if isinstance(error, OSError) and error.strerror:
        path = error.filename2 or error.filename
        what = repr(str(path)) if path else "A file"
        return f"{what} could not be read or written: {error.strerror}."
    return f"An unexpected error ended the command ({place}). Please report it with the traceback that --verbose shows."


def show_verdict(report: RegistrationReport | ChangeReport) -> None:
    """Print a report's verdict, reasons and notes."""
    typer.echo("\n  ".join([HEADLINES[report["verdict"]] + (":" if report["reasons"] else "."), *report["reasons"]]))
    for note in report["notes"]:
        typer.echo(note)


def finish(output: Path, verdict: Verdict) -> None:
    """Say where the results are, and end with the exit status of their verdict."""
    typer.echo(f"Results are in {typer.format_filename(output)}")
    raise typer.Exit(FAILED if verdict == "fail" else 0)


@contextmanager
def stage_lines() -> Iterator[StageCallback]:
    """Show the running stage beside a spinner on a terminal, and print a line for each stage that has ended."""
    console = Console(highlight=False)
    running: list[tuple[str, float]] = []

    def end_stage() -> None:
        if running:
            stage, start = running.pop()
            console.print(f"{stage:<36}{time.perf_counter() - start:5.1f} s")

    with console.status("Starting", spinner="line") as status:

        def progress(stage: str, _done: float) -> None:
            end_stage()
            running.append((stage, time.perf_counter()))
            status.update(stage)

        yield progress
        end_stage()


@contextmanager
def count_lines(things: str) -> Iterator[CountCallback]:
    """Show how many `things` are done and the time left: beside a spinner on a terminal, or in a line now and then."""
    console = Console(highlight=False)
    time_left = TimeLeft()
    printed = time.monotonic() - _SECONDS_BETWEEN_LINES
    with console.status("Starting", spinner="line") as status:

        def progress(done: int, total: int) -> None:
            nonlocal printed
            words = ", ".join(filter(None, (f"{done} of {total} {things}", time_left(done, total))))
            status.update(words)
            if not console.is_terminal and (done == total or time.monotonic() - printed >= _SECONDS_BETWEEN_LINES):
                console.print(words)
                printed = time.monotonic()

        yield progress
