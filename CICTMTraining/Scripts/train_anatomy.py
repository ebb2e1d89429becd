"""Train the anatomy network on a prepared cohort's labels, as the bundled one was. See the model card."""

import logging
from pathlib import Path
from typing import Annotated

import typer

from cictm import threads as thread_owner
from cictm.commands.options import Threads
from cictm.commands.terminal import running_a_command
from cictm_training.anatomy.trainer import train_anatomy
from cictm_training.cli import Data


def main(
    data: Data,
    output: Annotated[Path, typer.Option(metavar="FILE", help="The weights file to write.")],
    steps: Annotated[int, typer.Option(metavar="N", min=1)] = 12000,
    threads: Threads = None,
) -> None:
    """Train the anatomy network."""
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    with running_a_command("Stopped."), thread_owner.limited_to(threads):
        train_anatomy(data, output, steps)


if __name__ == "__main__":
    typer.run(main)
