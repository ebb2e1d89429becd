"""`cictm morphometry`."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

import cictm
from cictm.cli import options
from cictm.cli.terminal import MOST_LISTED, STOPPED, count_lines, running_a_command
from cictm.runtime.progress import CountCallback
from cictm.runtime.stderr import suppress_stderr
from cictm.workflows.morphometry.options import FWHM_MM, PERMUTATIONS, VOXEL_MM


def _advanced(words: str, metavar: str | None = None) -> Any:
    return typer.Option(metavar=metavar, help=words, rich_help_panel=options.ADVANCED)


def morphometry(
    cohort: Annotated[Path, typer.Option(metavar="FOLDER", help="The output folder of cictm cohort.")],
    output: options.Output,
    effect: Annotated[
        str | None,
        typer.Option(
            metavar="COLUMN",
            help="The column of your table to test: numbers, such as age, or two groups. "
            "Leave it out to get only the volumes of --labels.",
        ),
    ] = None,
    covariates: Annotated[
        list[str] | None, typer.Option(metavar="A,B", help="Columns to adjust for. Site is added for you.")
    ] = None,
    groups: Annotated[
        str | None,
        typer.Option(metavar="A,B", help="Two groups of the effect, to test A minus B. Other groups are left out."),
    ] = None,
    labels: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="Regions on the fixed image, for a table of their volumes in each scan."),
    ] = None,
    absolute: Annotated[
        bool, typer.Option("--absolute", help="Test absolute volume, instead of volume relative to brain size.")
    ] = False,
    fwhm: Annotated[float, typer.Option(metavar="MM", help="How widely the maps are smoothed, up to 20.")] = FWHM_MM,
    categorical: Annotated[
        list[str] | None, _advanced("Columns whose numbers are codes for groups. Site and sex always are.", "A,B")
    ] = None,
    site: Annotated[bool, _advanced("Adjust for the column site, and permute only within each site.")] = True,
    voxel_size: Annotated[float, _advanced("About how far apart the tested voxels are.", "MM")] = VOXEL_MM,
    permutations: Annotated[int, _advanced("More make the p values more exact.", "N")] = PERMUTATIONS,
    seed: Annotated[int, _advanced("Chooses the permutations.", "N")] = 0,
    threads: options.Threads = None,
) -> None:
    """Find where in the brain volume goes with age, group or another column of a cohort.

    Fits a linear model to the smoothed log-Jacobians, with p values corrected for the whole brain by permutation.
    Scans that failed, are excluded in summary.csv or lack a value are left out and named.

    Example: cictm morphometry --cohort study --effect age --covariates sex --output ageing

    Exit status: 0 done, 2 input refused, 1 anything else.
    """
    with running_a_command(STOPPED), suppress_stderr(), _counts_in_turn() as progress:
        report = cictm.morphometry(
            cohort,
            effect,
            output,
            covariates=",".join(covariates or ()),
            labels=labels,
            groups=groups or (),
            categorical=",".join(categorical or ()),
            site=site,
            absolute=absolute,
            fwhm=fwhm,
            voxel_size=voxel_size,
            permutations=permutations,
            seed=seed,
            threads=threads,
            progress=progress,
        ).report
    _list_scans("Left out", report["left_out"])
    _list_scans("Used, although their registration was in doubt", report["doubtful"])
    for note in report["notes"]:
        typer.echo(note)
    if test := report["test"]:
        found = f"{test['significant_voxels']:,} of {test['voxels']:,} voxels have corrected p < {test['alpha']}"
        typer.echo(f"{test['title']}.\n{test['units']}\n{found}; the smallest is {test['smallest_p']:.2g}.")
    pictures = " and ".join(name for name in report["files"] if name.endswith(".png"))
    typer.echo(f"Look at {pictures} in {typer.format_filename(output)}")


def _list_scans(heading: str, reasons: Mapping[str, str]) -> None:
    if reasons:
        typer.echo(f"{heading}: {len(reasons)}.{' report.json names them all.' * (len(reasons) > MOST_LISTED)}")
    for name, reason in list(reasons.items())[:MOST_LISTED]:
        typer.echo(f"  {name!r}. {reason}")


@contextmanager
def _counts_in_turn() -> Iterator[Callable[[str, int, int], None]]:
    """`count_lines` for one kind of thing after another."""
    counters: dict[str, CountCallback] = {}
    with ExitStack() as stack:

        def progress(things: str, done: int, total: int) -> None:
            if things not in counters:
                stack.close()
                counters[things] = stack.enter_context(count_lines(things))
            counters[things](done, total)

        yield progress


COMMANDS = (morphometry,)
