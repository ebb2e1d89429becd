"""`cictm apply` and `cictm inspect`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

import cictm
from cictm.cli.options import FixedMask, Threads
from cictm.cli.terminal import FAILED, STOPPED, finish, running_a_command
from cictm.qc.schema import HEADLINES_WHEN_APPLIED
from cictm.runtime.log import suppress_stderr


def apply(
    registration: Annotated[Path, typer.Option(metavar="FOLDER", help="The folder that cictm register wrote.")],
    input: Annotated[
        str,
        typer.Option(
            metavar="FILE",
            help="A scan, a label map or a segmentation; or points, as a CSV table or 3D Slicer's .mrk.json or .fcsv.",
        ),
    ],
    output: Annotated[
        Path,
        typer.Option(
            metavar="FILE", help="The file to write: .nii.gz, .nii, .nrrd or .mha, or for points the input's format."
        ),
    ],
    labels: Annotated[
        bool | None,
        typer.Option(
            "--labels/--no-labels",
            help="Whether the image is a label map, whose values must not be blended. Found out, if left out.",
            show_default=False,
        ),
    ] = None,
    inverse: Annotated[
        bool, typer.Option("--inverse", help="Carry from the fixed scan to the moving one, as for an atlas.")
    ] = False,
    frame: Annotated[
        Literal["lps", "ras"] | None,
        typer.Option(
            case_sensitive=False,
            help="For points whose file does not say which way its axes point: **ras** as in NIfTI and MNI "
            "coordinates, or **lps** as in DICOM, ITK and ANTs.",
        ),
    ] = None,
    fill: Annotated[
        float | None,
        typer.Option(
            metavar="X",
            help="The value for voxels without data: beyond the image, or NaN in it. If left out, nan; "
            "but 0 for labels and for an image on a background of about 0, such as an ordinary MRI.",
        ),
    ] = None,
    threads: Threads = None,
) -> None:
    """Carry another scan, a label map or points from the moving scan of a result to the fixed one.

    The input must line up with the moving scan (with --inverse, the fixed one). It is never changed.

    A table of points needs --frame, unless it names its frame, as the columns r,a,s or mni_x,mni_y,mni_z do.

    Example: cictm apply --registration result --input lesion.nii.gz --output lesion_mni.nii.gz --labels

    Exit status: 0 done, 2 input refused, 3 done but the registration is not to be trusted, 1 anything else.
    """
    with running_a_command(STOPPED), suppress_stderr():
        applied = cictm.apply(
            registration, input, output, labels=labels, inverse=inverse, frame=frame, fill=fill, threads=threads
        )
    typer.echo("\n  ".join([HEADLINES_WHEN_APPLIED[applied.verdict], *applied.reasons]))
    written = f"Carried onto the {applied.onto} scan, and written to {typer.format_filename(output)}"
    typer.echo("\n  ".join([written, *applied.notices]))
    if applied.verdict == "fail":
        raise typer.Exit(FAILED)


def inspect(
    transform: Annotated[
        str,
        typer.Option(
            metavar="FILE",
            help="The ITK transform that resamples the moving scan onto the fixed one: .tfm, .txt, .mat or .h5, "
            "or a displacement field as NIfTI, NRRD or MHA.",
        ),
    ],
    fixed: Annotated[str, typer.Option(metavar="FILE", help="The fixed scan that it was made for, or mni152.")],
    output: Annotated[
        Path,
        typer.Option(
            metavar="FOLDER", help="The folder for the maps and the report. An earlier inspection is replaced."
        ),
    ],
    moving: Annotated[
        str | None, typer.Option(metavar="FILE", help="The moving scan, to list where the two still differ.")
    ] = None,
    fixed_mask: FixedMask = None,
    threads: Threads = None,
) -> None:
    """Test another program's transform for folds, and map how it changes volumes.

    It takes what ANTs, greedy, 3D Slicer and other ITK programs write. Whether the scans are aligned is not judged,
    so the verdict is check or fail.

    Example: cictm inspect --transform 1Warp.nii.gz --fixed fixed.nii.gz --output inspection

    Exit status: 0 done, 2 input refused, 3 it folds in the brain or mirrors it, 1 anything else.
    """
    with running_a_command(STOPPED), suppress_stderr():
        report = cictm.inspect(transform, fixed, output, moving=moving, fixed_mask=fixed_mask, threads=threads).report
    quality = report["quality"]
    failed = report["verdict"] == "fail"
    verdict = "Verdict: fail. Do not use this transform:" if failed else "Verdict: check. Nothing folds in the brain."
    typer.echo("\n  ".join([verdict, *report["reasons"]]))
    typer.echo(
        f"{quality['folded_voxels']} folded voxels ({quality['folded_mm3']:.1f} mm3), "
        f"{quality['folded_voxels_in_brain']} of them in the brain. "
        f"SD of the log-Jacobian {quality['sd_log_jacobian']:.2f}."
    )
    for hotspot in report["places"]:
        if hotspot["kind"] == "fold":
            position = ", ".join(f"{value:.1f}" for value in hotspot["point_lps"])
            typer.echo(f"  Fold at LPS ({position}) mm, voxels: {hotspot['value']}")
    finish(output, report["verdict"])
