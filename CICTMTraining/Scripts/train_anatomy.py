"""Train the anatomy network, as the bundled one was. See the model card."""

import logging
from pathlib import Path
from typing import Annotated

import typer

from cictm.cli.command import add_command
from cictm.cli.options import Folder, Scans, Threads
from cictm.cli.terminal import RESUMABLE, running_a_command
from cictm.runtime import threads as thread_owner
from cictm_training.anatomy.trainer import train_anatomy

Patients = Annotated[
    Path | None,
    typer.Option(
        metavar="TABLE", help="Columns subject, image and exclude: each T1 and its lesion, then other contrasts."
    ),
]


def main(
    scans: Scans,
    output: Folder,
    patients: Patients = None,
    validation_patients: Patients = None,
    start: Annotated[Path | None, typer.Option("--from", metavar="WEIGHTS", help="Go on from these weights.")] = None,
    steps: Annotated[int, typer.Option(metavar="N", min=1)] = 24000,
    threads: Threads = None,
) -> None:
    """Train the anatomy network. Give the same command again to resume."""
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")
    with running_a_command(RESUMABLE), thread_owner.limited_to(threads):
        train_anatomy(scans, output, steps, patients=patients, validation_patients=validation_patients, start=start)


if __name__ == "__main__":
    app = typer.Typer(add_completion=False)
    add_command(app, main, None)
    app()
