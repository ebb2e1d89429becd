"""`cictm evaluate`: run every method on the test pairs, and write the paper's tables and figures."""

import logging
import os
import time
from importlib import metadata
from pathlib import Path
from typing import Any

import torch
from matplotlib.figure import Figure

from cictm import resources
from cictm.errors import InputError, RunError
from cictm.io import output_dir
from cictm.io.paths import as_path
from cictm.networks.weights import Weights, load_weights
from cictm.options import Device
from cictm.runtime import threads as thread_owner
from cictm.runtime.devices import choose_device
from cictm_training.baselines import ICNet, VoxelMorph
from cictm_training.data import cache
from cictm_training.data.prepared_cohort import Prepared
from cictm_training.evaluation import methods, report
from cictm_training.evaluation.methods import RegistrationMethod
from cictm_training.scoring.cases import Case, held_out_pairs
from cictm_training.scoring.figures import five_columns, side_by_side
from cictm_training.training.state import WEIGHTS

logger = logging.getLogger(__name__)

_BASELINES = {"VoxelMorph": VoxelMorph, "ICNet": ICNet}


def evaluate(
    data: str | os.PathLike[str],
    output: str | os.PathLike[str],
    weights: str | os.PathLike[str] | None = None,
    *,
    train_baselines: bool = False,
    max_pairs: int | None = None,
    device: Device = "auto",
    threads: int | None = None,
) -> dict[str, Any]:
    """Compare the methods on a cohort's test scans. Gives the content of evaluation.json.

    Args:
        data: The folder that `prepare` wrote.
        output: The folder for the tables and figures. Runs in its sub-folders voxelmorph and icnet are compared too.
        weights: The weights to judge; by default the bundled ones.
        train_baselines: First train those two, each for as long as the weights were trained.
        max_pairs: Use at most so many pairs of each kind.
        device: "auto" takes a CUDA GPU if one works, and otherwise the CPU. ANTs always runs on the CPU.
        threads: CPU threads; by default as many as torch uses.

    Raises:
        InputError: If the data, the weights or the folder is refused.
    """
    prepared = Prepared.read(as_path(data))
    folder = as_path(output)
    if max_pairs is not None and max_pairs < 1:
        raise InputError(f"The number of pairs must be above 0, not {max_pairs!r}.")
    kinds = {kind: pairs[:max_pairs] for kind, pairs in held_out_pairs(prepared, "test").items() if pairs}
    if not kinds:
        raise InputError(f"The cohort in {str(prepared.folder)!r} has no test scans; that takes at least three people.")
    trained: dict[str, Weights] = {"Network": load_weights(as_path(weights or resources.WEIGHTS))}
    processor, why = choose_device(device)
    with output_dir.lock_output_dir(folder, report.DOCUMENT, ()), thread_owner.limited_to(threads):
        report.destination(folder).check(report.OTHER_FILES)
        if train_baselines:
            _train_baselines(prepared, folder, trained["Network"], device)
        for name, kind in _BASELINES.items():
            if (folder / kind.name / WEIGHTS).exists():
                trained[name] = load_weights(folder / kind.name / WEIGHTS, kind)
        compared = methods.available({name: each.network for name, each in trained.items()}, processor, folder)
        try:
            rows, pictures = _run(compared, kinds, prepared)
        except torch.cuda.OutOfMemoryError:
            raise RunError("The GPU ran out of memory; use --device cpu.") from None
        gpu = f" and one {why} GPU" if processor.type == "cuda" else ""
        setup = report.EvaluationSetup(
            trained=trained,
            cohort=prepared,
            mask_sources={cache.mask_source(file) for pairs in kinds.values() for _, file in pairs},
            hardware=f"a {thread_owner.count()}-thread CPU process{gpu}",
            ants_version=metadata.version("antspyx") if "ANTs" in compared else None,
        )
        document = report.summarise(rows, setup)
        logger.info("\n%s", report.as_markdown(document))  # first, so that a file that is open cannot cost the tables
        report.write(folder, document, rows, pictures)
    logger.info("The tables and figures are in %s", folder)
    return document


def _train_baselines(prepared: Prepared, folder: Path, weights: Weights, device: Device) -> None:
    from cictm_training.training.trainer import train

    minutes = weights.training["total_seconds"] / 60
    for name, kind in _BASELINES.items():
        logger.info("Training %s for %.1f minutes.", name, minutes)
        config = kind.name if weights.network.config.spacing_mm == 1 else f"{kind.name}-cpu"
        train(prepared.folder, folder / kind.name, config, max_steps=10**9, max_minutes=minutes, device=device)


def _run(
    compared: dict[str, RegistrationMethod], kinds: dict[str, list[tuple[Path, Path]]], prepared: Prepared
) -> tuple[list[dict[str, Any]], dict[str, Figure]]:
    """A row of metrics per pair and method, and the pictures of the first pair with the template, by file name."""
    names = {record.key: f"scan {row}" for row, record in enumerate(prepared.records, 1)}  # a path may name people
    queue = [(kind, files) for kind, pairs in kinds.items() for files in pairs]
    case = Case.load(*queue[0][1])
    for name, method in compared.items():  # compiling kernels and importing are no part of a method's time
        if name == "ANTs":
            methods.imported_ants()
        else:
            case.on_grid(method(case))
    rows = []
    pictures = {}
    for number, (kind, files) in enumerate(queue, start=1):
        logger.info("Pair %d of %d (%s)", number, len(queue), kind)
        start = time.perf_counter()
        case = Case.load(*files)
        affine_seconds = time.perf_counter() - start
        fixed, moving = (names.get(file.stem, resources.TEMPLATE_NAME) for file in files)
        is_shown = files == kinds["scan to template"][0]
        warped = {}
        for name, method in compared.items():
            start = time.perf_counter()
            fields = case.on_grid(method(case))
            row = {"pairs": kind, "fixed": fixed, "moving": moving, "method": name}
            rows.append(row | {"seconds": affine_seconds + time.perf_counter() - start} | case.score(fields))
            if is_shown:
                warped[name] = case.warped(fields.forward)
            if is_shown and name == "Network":
                pictures[report.CASE_FIGURE] = five_columns(case, fields)
        if is_shown:
            pictures[report.COMPARISON_FIGURE] = side_by_side(case, warped)
    return rows, pictures
