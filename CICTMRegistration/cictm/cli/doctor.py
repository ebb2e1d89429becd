"""`cictm doctor`."""

import typer

import cictm
from cictm.cli.options import Threads
from cictm.cli.terminal import FAILED, running_a_command, stage_lines


def doctor(threads: Threads = None) -> None:
    """Say which device CICTM will use and why, and how to get an NVIDIA graphics card (GPU) working.

    If a GPU works, the demo is run on it and on the processor, to compare their times and results. Nothing is written.

    Exit status: 0 done, 3 the GPU failed in the demo or gave another result, 1 anything else.
    """
    with running_a_command("Stopped.", reads_headers=False), stage_lines() as progress:
        diagnosis = cictm.doctor(threads=threads, progress=progress)
    typer.echo(str(diagnosis))
    if diagnosis.gpu_failed:
        raise typer.Exit(FAILED)


COMMANDS = (doctor,)
