"""`cictm register` and `cictm demo`. Nothing heavy is imported until there is work to do."""

import atexit
import gc
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console

import cictm
from cictm import resources
from cictm.files.folder import check_destination
from cictm.files.paths import as_path
from cictm.headlines import HEADLINES
from cictm.progress import Progress
from cictm.settings import Method
from cictm.terminal import (
    ADVANCED,
    FAILED,
    STOPPED,
    DeviceOption,
    Threads,
    libraries_silenced,
    mask_option,
    running_a_command,
)

app = typer.Typer(
    help="Line up one brain MRI scan with another. For research use, not for diagnosis.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode="markdown",
)

Output = Annotated[
    Path,
    typer.Option(
        metavar="FOLDER", help="The folder for the results. It is made if needed; an earlier result in it is replaced."
    ),
]


def _exclude_option(role: str) -> Any:
    words = f"Parts of the {role} scan not to match, such as a lesion: an image that is 0 everywhere else."
    return typer.Option(metavar="FILE", help=words, rich_help_panel=ADVANCED)


def _show_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"cictm {cictm.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    _version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    # Searching torch's modules for garbage, while they load and again at the end, only costs time.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)


@app.command()
def register(
    fixed: Annotated[
        str,
        typer.Option(
            metavar="FILE",
            help=f"The scan that stays still. Write mni152 for the built-in standard brain, {resources.TEMPLATE_NAME}.",
        ),
    ],
    moving: Annotated[str, typer.Option(metavar="FILE", help="The scan that is moved and reshaped to match it.")],
    output: Output,
    method: Annotated[
        Method,
        typer.Option(
            help="**refined** reshapes the brain, and is the most accurate. **network** reshapes it roughly. "
            "**affine** only moves, turns and stretches it. **rigid** only moves and turns it: "
            "choose that to compare two scans of one person."
        ),
    ] = "refined",
    smoothness: Annotated[
        float,
        typer.Option(metavar="X", help="From 0.25 to 10. Larger values reshape more gently.", rich_help_panel=ADVANCED),
    ] = 1.0,
    weights: Annotated[
        str | None,
        typer.Option(
            metavar="FILE|none", help="Another trained network, or none to use no network.", rich_help_panel=ADVANCED
        ),
    ] = None,
    device: DeviceOption = "auto",
    fixed_mask: Annotated[str | None, mask_option("fixed")] = None,
    moving_mask: Annotated[str | None, mask_option("moving")] = None,
    fixed_exclude: Annotated[str | None, _exclude_option("fixed")] = None,
    moving_exclude: Annotated[str | None, _exclude_option("moving")] = None,
    initial: Annotated[
        str | None,
        typer.Option(
            metavar="TRANSFORM",
            help="A rigid or affine ITK transform to start from, such as the affine.tfm of another result.",
            rich_help_panel=ADVANCED,
        ),
    ] = None,
    threads: Threads = None,
) -> None:
    """Reshape one brain scan (moving) so that it matches another (fixed).

    Give two 3D T1-weighted scans as NIfTI, NRRD, MHA or MGZ files or as DICOM folders, with or without the skull.
    T2 and FLAIR are recognised too. The scans are never changed.

    The output folder gets the reshaped scan (warped.nii.gz), how far each part moved (displacement.nii.gz), where the
    moving brain is larger or smaller (log_jacobian.nii.gz), and a report that says whether to trust them (report.html).

    Example: cictm register --fixed mni152 --moving scan.nii.gz --output result

    Exit status: 0 done, 2 input refused, 3 done but not to be trusted, 1 anything else.
    """
    files = {
        "fixed": fixed,
        "moving": moving,
        "fixed_mask": fixed_mask,
        "moving_mask": moving_mask,
        "fixed_exclude": fixed_exclude,
        "moving_exclude": moving_exclude,
        "initial": initial,
    }
    _run(files, output, method=method, smoothness=smoothness, weights=weights, device=device, threads=threads)


@app.command()
def demo(output: Output = Path("cictm-demo"), threads: Threads = None) -> None:
    """Try it out on built-in scans: a real head (Colin27) is matched to the standard brain (MNI152NLin2009aSym)."""
    _run({"fixed": resources.TEMPLATE_ALIAS, "moving": str(resources.DEMO_SCAN)}, output, threads=threads)


def _run(files: dict[str, Any], output: Path, **options: Any) -> None:
    output = as_path(output)
    with running_a_command(STOPPED), libraries_silenced(), _stage_lines() as progress:
        check_destination(output, [as_path(path) for path in files.values() if path])
        result = cictm.register(**files, progress=progress, lazy=True, **options)
        progress("Writing the results", 1.0)
        result.save(output)
    report, figures = result.report, result.report["quality"]
    typer.echo("\n  ".join([HEADLINES[report["verdict"]] + (":" if report["reasons"] else "."), *report["reasons"]]))
    for note in report["notes"]:
        typer.echo(note)
    typer.echo(
        f"Correlation {figures['correlation']:.2f}, {figures['folded_voxels']} folded voxels, "
        f"inverse error {figures['inverse_error_mm']:.2f} mm. Ran on {report['device']} ({report['device_note']})."
    )
    if report["settings"]["method"] == "network" and (raw := report["network_raw"]):
        typer.echo(
            f"Before merging and repair, the network's own fields fold in {raw['folded_pct']:.3f} % of the brain "
            f"and miss each other by {raw['inverse_error_mm']:.2f} mm."
        )
    typer.echo(f"Results are in {typer.format_filename(output)}")
    if report["verdict"] == "fail":
        raise typer.Exit(FAILED)


@contextmanager
def _stage_lines() -> Iterator[Progress]:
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
