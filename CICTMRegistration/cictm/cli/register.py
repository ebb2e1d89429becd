"""`cictm register`, and the two commands that try it out: `cictm demo` and `cictm doctor`."""

from pathlib import Path
from typing import Annotated, Any

import typer

import cictm
from cictm import resources
from cictm.cli import options
from cictm.cli.terminal import FAILED, STOPPED, finish, running_a_command, show_verdict, stage_lines
from cictm.io.paths import as_path
from cictm.io.result_folder import check_destination
from cictm.runtime.log import suppress_stderr


def register(
    fixed: options.Fixed,
    moving: Annotated[str, typer.Option(metavar="FILE", help="The scan that is moved and reshaped to match it.")],
    output: options.Output,
    method: options.MethodOption = "refined",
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
    """Reshape one brain scan (moving) so that it matches another (fixed).

    Give two 3D scans as NIfTI, NRRD, MHA or MGZ files or as DICOM folders, with or without the skull, in any contrast.
    One patient's sequences are only moved and turned. The scans are never changed.

    The output folder gets the reshaped scan (warped.nii.gz), how far each part moved (displacement.nii.gz), where the
    moving brain is larger or smaller (log_jacobian.nii.gz), and a report that says whether to trust them (report.html).

    Example: cictm register --fixed mni152 --moving scan.nii.gz --output result

    Exit status: 0 done, 2 input refused, 3 done but not to be trusted, 1 anything else.
    """
    files = {"fixed": fixed, "fixed_mask": fixed_mask, "fixed_exclude": fixed_exclude, "initial": initial}
    files |= {"moving": moving, "moving_mask": moving_mask, "moving_exclude": moving_exclude}
    _register_and_save(
        files,
        output,
        method=method,
        pair=pair,
        lesions=lesions,
        smoothness=smoothness,
        weights=weights,
        device=device,
        threads=threads,
    )


def demo(output: options.Output = Path("cictm-demo"), threads: options.Threads = None) -> None:
    """Try it out on built-in scans: a real head (Colin27) is matched to the standard brain (MNI152NLin2009aSym)."""
    _register_and_save({"fixed": resources.TEMPLATE_ALIAS, "moving": str(resources.DEMO_SCAN)}, output, threads=threads)


def doctor(threads: options.Threads = None) -> None:
    """Say which device CICTM will use and why, and how to get an NVIDIA graphics card (GPU) working.

    If a GPU works, the demo is run on it and on the processor, to compare their times and results. Nothing is written.

    Exit status: 0 done, 3 the GPU failed in the demo or gave another result, 1 anything else.
    """
    with running_a_command("Stopped.", reads_headers=False), stage_lines() as progress:
        diagnosis = cictm.doctor(threads=threads, progress=progress)
    typer.echo(str(diagnosis))
    if diagnosis.gpu_failed:
        raise typer.Exit(FAILED)


def _register_and_save(files: dict[str, Any], output: Path, **choices: Any) -> None:
    output = as_path(output)
    with running_a_command(STOPPED), suppress_stderr(), stage_lines() as progress:
        check_destination(output, [as_path(path) for path in files.values() if path])
        result = cictm.register(**files, progress=progress, lazy=True, **choices)
        progress("Writing the results", 1.0)
        result.save(output)
    report = result.report
    quality = report["quality"]
    show_verdict(report)
    typer.echo(
        f"Correlation {quality['correlation']:.2f}, {quality['folded_voxels']} folded voxels, "
        f"inverse error {quality['inverse_error_mm']:.2f} mm. Ran on {report['device']} ({report['device_note']})."
    )
    if report["settings"]["method"] == "network" and (raw := report["network_raw"]):
        typer.echo(
            f"Before merging and repair, the network's own fields fold in {raw['folded_pct']:.3f} % of the brain "
            f"and miss each other by {raw['inverse_error_mm']:.2f} mm."
        )
    finish(output, report["verdict"])
