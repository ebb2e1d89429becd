"""The anatomy network's training loop. Each example follows from its step's number, so a resumed run sees the same."""

import logging
import os
import time
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from cictm import resources
from cictm.errors import InputError
from cictm.io import output_dir
from cictm.io.atomic import atomic_write
from cictm.io.paths import as_path
from cictm.io.scan_table import read_scan_table
from cictm.io.scan_table.record import ScanRecord
from cictm.io.tables import parse_number, plain, read_table
from cictm.networks.anatomy import AnatomyConfig, AnatomyNetwork
from cictm.networks.weights import Weights, load_weights, save_weights
from cictm.runtime import threads as thread_owner
from cictm_training.anatomy.examples import OUTPUTS, Example, random_example
from cictm_training.anatomy.regions import Regions
from cictm_training.anatomy.subjects import Subject, load_subject
from cictm_training.anatomy.validation import model_labelled, validate
from cictm_training.data.split import split
from cictm_training.training.optimiser import MuonAndAdam
from cictm_training.training.state import CHECKPOINT, WEIGHTS

PathLike = str | os.PathLike[str]

_STEPS = 26000
_RATE = 3e-3
_WARM_UP_STEPS = 100
_DECAY_SHARE = 0.7  # of the run, at its end
_STEPS_BETWEEN_SAVES = 250
_STEPS_BETWEEN_VALIDATIONS = 2500
_SHARES = (0.68, 0.14, 0.18)  # of the examples: from labelled people, from unlabelled ones, and from patients
_EXTRA_BLOCKS = (0, 1, 2)
_OUTPUT_WEIGHTS = (1.0, 2.5, 8.0)  # in the loss

log = logging.getLogger(__name__)


def train_anatomy(
    scans: PathLike,
    output: PathLike,
    *,
    max_steps: int | None = None,
    patients: PathLike | None = None,
    validation_patients: PathLike | None = None,
    label_names: PathLike | None = None,
    start: PathLike | None = None,
    threads: int | None = None,
) -> Path:
    """Train an anatomy network on the CPU, or go on with the run that is in `output`. Gives the path of its weights.

    Args:
        scans: A table of healthy T1 scans, some with `labels`, and any whole head with its `mask` if there is one.
            Its people are split as `prepare` splits them.
        output: The folder for the preprocessed scans, the checkpoint and the weights.
        max_steps: The steps of the whole run.
        patients: A table with the columns subject, image and exclude. Each subject's first row is the T1, with any
            lesion under `exclude`. The further rows are other contrasts, which line up with it.
        validation_patients: The same for patients who are only scored.
        label_names: A table with the columns label and name. By default, the names in the starting weights.
        start: Weights to go on from, trained on the same labels, or "bundled". They also label the patients and the
            scans that have no labels; without them, those are not used.
        threads: CPU threads; by default as many as torch uses.

    Raises:
        InputError: If a table, a scan or the folder is refused.
    """
    earlier = (
        load_weights(resources.ANATOMY if start == "bundled" else as_path(start), AnatomyNetwork) if start else None
    )
    names = _read_names(as_path(label_names)) if label_names else _names_in(earlier)
    folder = as_path(output)
    steps = max_steps or _STEPS
    with thread_owner.limited_to(threads), output_dir.lock_output_dir(folder, "subjects", (CHECKPOINT, WEIGHTS)):
        cache = folder / "subjects"
        cache.mkdir(exist_ok=True)
        entries = read_scan_table(as_path(scans))
        parts = split((entry.person for entry in entries), {})
        healthy = [load_subject([entry], cache) for entry in entries if parts[entry.person] == "train"]
        held_out = [
            load_subject([each], cache) for each in entries if parts[each.person] == "validation" and each.labels
        ]
        labelled = [subject for subject in healthy if subject.labels]
        if not (labelled and held_out):
            raise InputError(f"The table {str(scans)!r} needs labelled scans in its train and its validation part.")
        regions = Regions.of(labelled)
        network = _network(regions, names, earlier)
        groups: list[list[Subject]] = [labelled, [], []]
        if earlier:
            groups[1] = [model_labelled(each, earlier.network, regions) for each in healthy if not each.labels]
            groups[2] = [model_labelled(each, earlier.network, regions) for each in _patients(patients, cache)]
        held_out_patients = _patients(validation_patients, cache)

        optimiser = MuonAndAdam(network)
        done, seconds = _resume(folder / CHECKPOINT, network, optimiser)
        clock_zero = time.process_time() - seconds
        emphasis = torch.from_numpy(np.maximum(regions.sizes, 30) ** -0.25).float()  # small regions count in Dice too
        shares = np.array([share * bool(group) for share, group in zip(_SHARES, groups, strict=True)])
        for step in range(done + 1, steps + 1):
            random = np.random.default_rng(step)
            group = groups[random.choice(len(groups), p=shares / shares.sum())]
            example = random_example(group[random.integers(len(group))], groups[2], regions, random)
            network.zero_grad()
            _loss(network, example, emphasis).backward()
            torch.nn.utils.clip_grad_norm_(network.parameters(), 1, error_if_nonfinite=True)
            left = 1 - (step - 1) / steps
            optimiser.param_groups[0]["lr"] = _RATE * min(step / _WARM_UP_STEPS, 1, left / _DECAY_SHARE)
            optimiser.step()
            seconds = time.process_time() - clock_zero
            if step % _STEPS_BETWEEN_VALIDATIONS == 0 or step == steps:
                figures = validate(network, held_out, held_out_patients, regions)
                save_weights(network, folder / WEIGHTS, step, _record(groups, seconds, figures, earlier))
                log.info("Validation at step %d: %s", step, figures)
            if step % _STEPS_BETWEEN_SAVES == 0 or step == steps:
                state = {"network": network.state_dict(), "optimiser": optimiser.state_dict()}
                with atomic_write(folder / CHECKPOINT) as file:
                    torch.save(state | {"step": step, "seconds": seconds}, file)
                log.info("Saved step %d of %d, after %.0f core-minutes", step, steps, seconds / 60)
    return folder / WEIGHTS


def _read_names(path: Path) -> dict[int, str]:
    table = read_table(path, lambda cells: {"label", "name"} <= set(map(plain, cells)), "columns label and name")
    names = {}
    for line, cells in table.rows:
        row = dict(zip(map(plain, table.header), cells, strict=False))
        if (label := parse_number(row.get("label", ""))) is None or label % 1 or not row.get("name"):
            raise InputError(f"There must be a whole number and a name in {line}.")
        names[int(label)] = row["name"]
    return names


def _names_in(weights: Weights[AnatomyNetwork] | None) -> dict[int, str]:
    return dict(zip(weights.network.config.labels, weights.network.config.names, strict=False)) if weights else {}


def _patients(table: PathLike | None, cache: Path) -> list[Subject]:
    rows: dict[str, list[ScanRecord]] = defaultdict(list)
    for entry in read_scan_table(as_path(table)) if table else ():
        rows[entry.person].append(entry)
    return [load_subject(own, cache) for own in rows.values()]


def _network(regions: Regions, names: Mapping[int, str], earlier: Weights[AnatomyNetwork] | None) -> AnatomyNetwork:
    """A new network, which starts as the `earlier` one does, even if that has fewer blocks and no outputs."""
    torch.manual_seed(0)
    labels = tuple(regions.labels.tolist())
    named = tuple(names.get(label, f"Label {label}") for label in labels)
    config = AnatomyConfig(len(labels), extra_blocks=_EXTRA_BLOCKS, labels=labels, names=named, outputs=OUTPUTS)
    network = AnatomyNetwork(config)
    if earlier is None:
        network.codes.copy_(regions.codes(network.config.code_length))
    elif earlier.network.config.regions != len(labels):
        raise InputError("The starting weights were trained on other labels than these scans have.")
    else:
        own = network.state_dict()
        for name, tensor in earlier.network.state_dict().items():
            own[name][: len(tensor)] = tensor
    return network


def _resume(checkpoint: Path, network: AnatomyNetwork, optimiser: MuonAndAdam) -> tuple[int, float]:
    """Load a checkpoint, if there is one. Gives its step, and the seconds of processor time that led to it."""
    if not checkpoint.exists():
        return 0, 0.0
    state = torch.load(checkpoint, weights_only=True)
    network.load_state_dict(state["network"])
    optimiser.load_state_dict(state["optimiser"])
    return state["step"], state["seconds"]


def _loss(network: AnatomyNetwork, example: Example, emphasis: Tensor) -> Tensor:
    """Cross-entropy of the regions, weighted by `emphasis`, and of each output where it is known."""
    with torch.autocast("cpu", torch.bfloat16):
        scores = network.scores(network(example.image), example.voxels)
    of_regions, of_outputs = scores.float().split([network.config.regions, len(OUTPUTS)], dim=1)
    errors = F.binary_cross_entropy_with_logits(of_outputs, example.outputs.nan_to_num(), reduction="none")
    output_loss = (errors * example.outputs.isfinite()).mean(dim=0) @ torch.tensor(_OUTPUT_WEIGHTS)
    return F.cross_entropy(of_regions, example.regions, weight=emphasis) + output_loss


def _record(
    groups: list[list[Subject]], seconds: float, figures: dict[str, float], earlier: Weights | None
) -> dict[str, Any]:
    """What the weights say about their training. `minutes` are of one core, and include the earlier weights'."""
    return {
        "scans": len(groups[0]),
        "unlabelled_scans": len(groups[1]),
        "patients": len(groups[2]),
        "minutes": round(seconds / 60 + (earlier.training["minutes"] if earlier else 0), 1),
        "started_from": earlier and earlier.sha256,
        "validation": figures,
    }
