"""`cictm prepare`, `cictm train` and `cictm evaluate`. Nothing heavy is imported until there is work to do."""

import logging
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

import cictm_training
from cictm.cli.options import ADVANCED, DeviceOption, Folder, Scans, Threads, advanced
from cictm.cli.terminal import RESUMABLE, count_lines, running_a_command
from cictm.errors import InputError
from cictm.runtime import extras
from cictm.runtime.log import logging_to, suppress_stderr

Data = Annotated[Path, typer.Option(metavar="FOLDER", help="The folder that cictm prepare wrote.")]


def prepare(scans: Scans, output: Folder, threads: Threads = None) -> None:
    """Preprocess a cohort of T1 scans once, and split its people 8:1:1 into train, validation and test.

    The table may also have the columns subject, site, age, sex, labels, mask and exclude. Paths are relative to it.
    Give subject if anybody was scanned twice, so that nobody is in two parts.

    A bad scan is listed with its reason and the rest go on. Running again does only what is new or changed.
    """
    with _session(reads_headers=True), suppress_stderr(), count_lines("scans") as progress:
        prepared = cictm_training.prepare(scans, output, threads=threads, progress=progress)
    for record in prepared.left_out:
        typer.echo(f"Left out {record.image!r}: {record.problem}")
    counts = Counter(record.part for record in prepared.records)
    people = {record.person for record in prepared.records if record.part}
    typer.echo(
        f"Prepared {len(prepared.records) - counts['']} of {len(prepared.records)} scans, of {len(people)} people: "
        f"{counts['train']} to train on, {counts['validation']} to validate and {counts['test']} to test."
    )
    if unnamed := sum(record.lacks_subject for record in prepared.records if record.part):
        typer.echo(
            f"{unnamed} of them have no subject, so each counts as another person. "
            "If anybody was scanned twice, add a column named subject and run this again."
        )
    typer.echo(f"split.csv and cohort.png in {typer.format_filename(output)} describe them.")


def train(
    data: Annotated[
        Path,
        typer.Option(
            metavar="FOLDER", help="The folder that cictm prepare wrote; for anatomy, a table of labelled scans."
        ),
    ],
    output: Folder,
    config: Annotated[
        str | None,
        typer.Option(
            metavar="NAME|FILE",
            help="cpu, cpu-finish, gpu, paper, a baseline (voxelmorph, icnet, each also with -cpu) or a YAML file. "
            "If left out: cpu or gpu, to suit the device. anatomy trains the network for regions, masks and lesions.",
        ),
    ] = None,
    start: Annotated[
        str | None,
        typer.Option("--from", metavar="WEIGHTS", help="Fine-tune these weights, or the bundled ones: bundled."),
    ] = None,
    max_steps: Annotated[int | None, typer.Option(metavar="N", help="Stop after N steps in all.", min=1)] = None,
    max_minutes: Annotated[float | None, typer.Option(metavar="N", help="Stop after N minutes in all.")] = None,
    device: DeviceOption = "auto",
    processes: Annotated[
        int, typer.Option(metavar="N", help="GPUs, or CPU processes, on each machine.", min=1, rich_help_panel=ADVANCED)
    ] = 1,
    nodes: Annotated[
        int, typer.Option(metavar="N", help="Machines in a cluster job.", min=1, rich_help_panel=ADVANCED)
    ] = 1,
    patients: Annotated[
        Path | None,
        advanced(
            "For anatomy: a table of each subject's T1 with its lesion under exclude, then other contrasts.", "TABLE"
        ),
    ] = None,
    validation_patients: Annotated[
        Path | None, advanced("The same, for patients who are only scored.", "TABLE")
    ] = None,
    label_names: Annotated[
        Path | None, advanced("For anatomy: a table with the columns label and name.", "TABLE")
    ] = None,
    threads: Threads = None,
) -> None:
    """Train the network on a prepared cohort, and write weights.safetensors for cictm register --weights.

    The learning rate falls to zero by whichever limit comes first. A run that was stopped or killed goes on from its
    last checkpoint when you give the same command again. Watch it with: tensorboard --logdir FOLDER
    """
    with _session(reads_headers=False):
        for_anatomy = {"patients": patients, "validation_patients": validation_patients, "label_names": label_names}
        if config == "anatomy":
            if max_minutes or device == "cuda" or processes * nodes > 1:
                raise InputError("The anatomy network trains in one process on the CPU, for --max-steps.")
            cictm_training.train_anatomy(data, output, max_steps=max_steps, start=start, threads=threads, **for_anatomy)
            return
        if any(for_anatomy.values()):
            raise InputError("Patients and label names are only for --config anatomy.")
        cictm_training.train(
            data,
            output,
            config,
            start=start,
            device=device,
            processes=processes,
            nodes=nodes,
            threads=threads,
            max_steps=max_steps,
            max_minutes=max_minutes,
        )


def evaluate(
    data: Data,
    output: Folder,
    weights: Annotated[
        str | None, typer.Option(metavar="FILE", help="The weights to judge. The bundled ones, if left out.")
    ] = None,
    train_baselines: Annotated[
        bool,
        typer.Option(
            "--train-baselines",
            help="First train VoxelMorph and ICNet, each for as long as the weights were trained. "
            "They are kept in the output folder, and used whenever they are there.",
        ),
    ] = False,
    max_pairs: Annotated[
        int | None, typer.Option(metavar="N", help="Use at most N pairs of each kind. All, if left out.", min=1)
    ] = None,
    device: DeviceOption = "auto",
    threads: Threads = None,
) -> None:
    """Compare the network with affine, refined, ANTs, VoxelMorph and ICNet on the cohort's test scans.

    Writes the paper's tables of similarity and time, with label Dice, folds and inverse error, and its figures.
    """
    with _session(reads_headers=False):
        cictm_training.evaluate(
            data, output, weights, train_baselines=train_baselines, max_pairs=max_pairs, device=device, threads=threads
        )


COMMANDS = (prepare, train, evaluate)


@contextmanager
def _session(*, reads_headers: bool) -> Iterator[None]:
    """Run a command that needs the extra `train`, with the package's log on the standard output."""
    handler = logging.StreamHandler(sys.stdout)
    with logging_to(handler, logging.INFO, "cictm_training"), running_a_command(RESUMABLE, reads_headers=reads_headers):
        extras.require(*extras.TRAIN)
        yield
