"""`cictm cohort` and `cictm template`."""

from collections import Counter
from typing import Annotated

import typer

import cictm
from cictm.cli import options
from cictm.cli.options import exclude_option, mask_option
from cictm.cli.terminal import FAILED, MOST_LISTED, RESUMABLE, count_lines, running_a_command
from cictm.options import KEEPABLE, shard_rows
from cictm.runtime.stderr import suppress_stderr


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
        str | None,
        typer.Option(
            metavar="I/N",
            help="Do only the I-th of N parts, counting from 1, as one job of an array.",
            rich_help_panel=options.ADVANCED,
        ),
    ] = None,
    smoothness: options.Smoothness = 1.0,
    weights: options.Weights = None,
    device: options.DeviceOption = "auto",
    fixed_mask: Annotated[str | None, mask_option("fixed")] = None,
    moving_mask: Annotated[str | None, mask_option("moving")] = None,
    fixed_exclude: Annotated[str | None, exclude_option("fixed")] = None,
    moving_exclude: Annotated[str | None, exclude_option("moving")] = None,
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
    failed = [
        each for each in done.members[shard_rows(shard)] if each.verdict in ("fail", "error") and not each.decision
    ]
    for member in failed[:MOST_LISTED]:
        typer.echo(f"{member.verdict}: {member.entry.name!r}. {' '.join(member.reasons)}")
    counts = Counter(member.verdict for member in done.members)
    typer.echo(f"In all: {', '.join(f'{count} {verdict}' for verdict, count in counts.most_common())}.")
    reports = [member.report for member in done.members[shard_rows(shard)] if member.report]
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
    moving_mask: Annotated[str | None, mask_option("moving")] = None,
    moving_exclude: Annotated[str | None, exclude_option("moving")] = None,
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


COMMANDS = (cohort, template)
