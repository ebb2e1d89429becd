"""`cictm cohort`, `cictm template` and `cictm morphometry`."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Annotated

import typer

import cictm
from cictm.cli import options
from cictm.cli.options import advanced
from cictm.cli.terminal import FAILED, MOST_LISTED, RESUMABLE, STOPPED, count_lines, running_a_command
from cictm.options import KEEPABLE, shard_rows
from cictm.runtime.log import suppress_stderr
from cictm.runtime.progress import CountCallback
from cictm.workflows.morphometry.options import FWHM_MM, PERMUTATIONS, VOXEL_MM


def cohort(
    scans: options.Scans,
    fixed: options.Fixed,
    output: options.Folder,
    keep: Annotated[
        str,
        typer.Option(
            metavar="A,B",
            help=f"The large files to write for each scan: all, or some of {', '.join(KEEPABLE)}. "
            "cictm morphometry needs only log_jacobian.",
        ),
    ] = "all",
    method: options.MethodOption = "refined",
    scheduler: options.Scheduler = None,
    shard: Annotated[
        str | None, advanced("Do only the I-th of N parts, counting from 1, as one job of an array.", "I/N")
    ] = None,
    pair: options.PairOption = "auto",
    lesions: options.LesionsOption = "auto",
    smoothness: options.Smoothness = 1.0,
    weights: options.Weights = None,
    device: options.DeviceOption = "auto",
    fixed_mask: options.FixedMask = None,
    moving_mask: options.MovingMask = None,
    fixed_exclude: options.FixedExclude = None,
    moving_exclude: options.MovingExclude = None,
    initial: options.Initial = None,
    threads: options.Threads = None,
) -> None:
    """Register every scan of a study to one fixed image.

    The table may also have the columns subject, site, mask, exclude and any others. Paths are relative to it.

    The output folder gets a result folder per scan, summary.csv, and gallery.html with the worst cases first.
    A bad scan is listed with its reason and the rest go on. Running again does only what is missing, failed or changed,
    and keeps what you wrote in the columns decision (include or exclude) and note of summary.csv.

    Example: cictm cohort --scans scans.csv --fixed mni152 --output study

    Exit status: 0 done, 2 input refused, 3 done but for scans that failed and have no decision, 1 anything else.
    """
    with running_a_command(RESUMABLE), suppress_stderr(), count_lines("scans") as progress:
        done = cictm.cohort(
            scans,
            fixed,
            output,
            method,
            keep=keep,
            shard=shard,
            scheduler=scheduler,
            pair=pair,
            lesions=lesions,
            smoothness=smoothness,
            weights=weights,
            device=device,
            threads=threads,
            fixed_mask=fixed_mask,
            moving_mask=moving_mask,
            fixed_exclude=fixed_exclude,
            moving_exclude=moving_exclude,
            initial=initial,
            progress=progress,
        )
    in_shard = done.members[shard_rows(shard)]
    failed = [member for member in in_shard if member.verdict in ("fail", "error") and not member.decision]
    for member in failed[:MOST_LISTED]:
        typer.echo(f"{member.verdict}: {member.entry.name!r}. {' '.join(member.reasons)}")
    counts = Counter(member.verdict for member in done.members)
    typer.echo(f"In all: {', '.join(f'{count} {verdict}' for verdict, count in counts.most_common())}.")
    reports = [member.report for member in in_shard if member.report]
    for (kind, note), count in Counter((each["device"], each["device_note"]) for each in reports).most_common():
        typer.echo(f"{count} ran on {kind} ({note}).")
    typer.echo(f"Look through gallery.html in {typer.format_filename(output)}")
    if failed:
        raise typer.Exit(FAILED)


def template(
    scans: options.Scans,
    output: options.Folder,
    rounds: Annotated[
        int, typer.Option(metavar="N", help="How often to register all scans and average them again.")
    ] = 4,
    method: options.MethodOption = "refined",
    scheduler: options.Scheduler = None,
    smoothness: options.Smoothness = 1.0,
    weights: options.Weights = None,
    device: options.DeviceOption = "auto",
    moving_mask: options.MovingMask = None,
    moving_exclude: options.MovingExclude = None,
    threads: options.Threads = None,
) -> None:
    """Build an average brain with the mean size and shape of a study's scans, to use as the fixed image.

    The table is as for cictm cohort. Each person counts once. A bad scan is left out, and named with its reason.

    Example: cictm template --scans scans.csv --output average

    Exit status: 0 done, 2 input refused, 1 anything else.
    """
    with running_a_command(RESUMABLE), suppress_stderr(), count_lines("registrations") as progress:
        image, report = cictm.template(
            scans,
            output,
            method,
            rounds=rounds,
            scheduler=scheduler,
            smoothness=smoothness,
            weights=weights,
            device=device,
            threads=threads,
            moving_mask=moving_mask,
            moving_exclude=moving_exclude,
            progress=progress,
        )
    for name, reason in report["left_out"].items():
        typer.echo(f"Left out {name!r}: {reason}")
    first, *_, last = report["rounds"]
    typer.echo(
        f"Averaged {last['scans']} scans. The sharpness is {last['sharpness']:.1f}, against {first['sharpness']:.1f} "
        f"for the affine average. The last round undid a mean warp of {last['mean_warp_mm']:.2f} mm."
    )
    typer.echo(f"The template is {typer.format_filename(image)}; look at template.html beside it.")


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
        list[str] | None, advanced("Columns whose numbers are codes for groups. Site and sex always are.", "A,B")
    ] = None,
    site: Annotated[bool, advanced("Adjust for the column site, and permute only within each site.")] = True,
    voxel_size: Annotated[float, advanced("About how far apart the tested voxels are.", "MM")] = VOXEL_MM,
    permutations: Annotated[int, advanced("More make the p values more exact.", "N")] = PERMUTATIONS,
    seed: Annotated[int, advanced("Chooses the permutations.", "N")] = 0,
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
        typer.echo(f"{heading}: {len(reasons)}.{' report.json names them all.' if len(reasons) > MOST_LISTED else ''}")
    for name, reason in list(reasons.items())[:MOST_LISTED]:
        typer.echo(f"  {name!r}. {reason}")


@contextmanager
def _counts_in_turn() -> Iterator[Callable[[str, int, int], None]]:
    """Show the count and the time left for one kind of thing after another."""
    counters: dict[str, CountCallback] = {}
    with ExitStack() as stack:

        def progress(things: str, done: int, total: int) -> None:
            if things not in counters:
                stack.close()
                counters[things] = stack.enter_context(count_lines(things))
            counters[things](done, total)

        yield progress
