"""`cictm change`, for two visits or for a table of them."""

from pathlib import Path
from typing import Annotated, Any

import typer

import cictm
from cictm.cli import options, terminal
from cictm.cli.options import advanced, exclude_option, mask_option
from cictm.cli.terminal import FAILED, MOST_LISTED, RESUMABLE, STOPPED, count_lines, running_a_command, stage_lines
from cictm.errors import InputError
from cictm.io.paths import as_path
from cictm.options import Method
from cictm.runtime.log import suppress_stderr
from cictm.workflows.longitudinal.folder import check_destination
from cictm.workflows.longitudinal.report_rows import WHOLE_BRAIN, table_rows


def change(
    output: options.Output,
    before: Annotated[str | None, typer.Option("--before", "--fixed", metavar="FILE", help="The earlier scan.")] = None,
    after: Annotated[str | None, typer.Option("--after", "--moving", metavar="FILE", help="The later scan.")] = None,
    labels: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="Your own regions on the earlier scan, instead of those that CICTM names."),
    ] = None,
    scans: Annotated[
        Path | None,
        typer.Option(
            metavar="TABLE",
            help="Instead of two scans: a table with the columns subject, image, and date or age, or a BIDS folder.",
        ),
    ] = None,
    method: Annotated[
        Method, advanced("**affine** compares only the overall size, and misses local change.", "refined|affine")
    ] = "refined",
    scheduler: options.Scheduler = None,
    smoothness: options.Smoothness = 1.0,
    weights: Annotated[str | None, advanced("Use no network, and so name no regions.", "none")] = None,
    device: options.DeviceOption = "auto",
    fixed_mask: Annotated[str | None, mask_option("earlier", "--before-mask", "--fixed-mask")] = None,
    moving_mask: Annotated[str | None, mask_option("later", "--after-mask", "--moving-mask")] = None,
    fixed_exclude: Annotated[str | None, exclude_option("earlier", "--before-exclude", "--fixed-exclude")] = None,
    moving_exclude: Annotated[str | None, exclude_option("later", "--after-exclude", "--moving-exclude")] = None,
    initial: options.Initial = None,
    threads: options.Threads = None,
) -> None:
    """Measure how one person's brain has changed between visits.

    Give two T1-weighted scans that were made in the same way, best with the skull. The output folder gets a map of
    the change in volume (log_jacobian.nii.gz), and a report with the percentages and whether to trust them.

    With --scans it gives each person's change per year (summary.csv). Running again does only what is new or changed.

    Example: cictm change --before 2021.nii.gz --after 2024.nii.gz --output change

    Exit status: 0 done, 2 input refused, 3 done but not to be trusted, 1 anything else.
    """
    files = {"before": before, "after": after, "labels": labels, "initial": initial}
    files |= {"fixed_mask": fixed_mask, "fixed_exclude": fixed_exclude}
    files |= {"moving_mask": moving_mask, "moving_exclude": moving_exclude}
    choices = {"method": method, "smoothness": smoothness, "weights": weights, "device": device, "threads": threads}
    with running_a_command(STOPPED):
        if scans is None and (before is None or after is None or scheduler):
            raise InputError("Give --before and --after, or else a table with --scans, which --scheduler needs too.")
        if scans is not None and any(files.values()):
            raise InputError("With --scans, name every file in the table: under image, mask, exclude or labels.")
    if scans is None:
        _compare_two_visits(files, as_path(output), choices)
    else:
        _compare_table_of_visits(scans, as_path(output), choices | {"scheduler": scheduler})


def _compare_two_visits(files: dict[str, Any], output: Path, choices: dict[str, Any]) -> None:
    with running_a_command(STOPPED), suppress_stderr(), stage_lines() as progress:
        check_destination(output, [as_path(path) for path in files.values() if path])
        result = cictm.change(**files, **choices, progress=progress)
        progress("Writing the results", 1.0)
        result.save(output)
    terminal.show_verdict(result.report)
    if rows := table_rows(result.report):
        for name, found, error in (("", "Change", "Rescan error"), *rows):
            typer.echo(f"{name:<20}{found:>10}{error:>14}")
        typer.echo(result.report["rescan_basis"])
    terminal.finish(output, result.report["verdict"])


def _compare_table_of_visits(scans: Path, output: Path, choices: dict[str, Any]) -> None:
    with running_a_command(RESUMABLE), suppress_stderr(), count_lines("pairs") as progress:
        people = cictm.change_per_year(scans, output, **choices, progress=progress)
    for person in sorted(people, key=lambda person: person.verdict == "pass")[:MOST_LISTED]:
        rate = " {:+.2f} % a year (rescan error ±{:.2f}).".format(*person.rates[WHOLE_BRAIN]) if person.rates else ""
        typer.echo(" ".join([f"{person.verdict}: {person.subject!r}.{rate}", *person.reasons]))
    typer.echo(f"Everybody is in summary.csv in {typer.format_filename(output)}")
    if any(not pair.changes for person in people for pair in person.pairs):
        raise typer.Exit(FAILED)
