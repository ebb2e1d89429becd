"""The anatomy network's training loop. It is short enough on a CPU to need neither a GPU nor resuming."""

import logging
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F

from cictm.errors import InputError
from cictm.network import save_weights
from cictm.network.anatomy import AnatomyConfig, AnatomyNetwork
from cictm_training.anatomy import examples
from cictm_training.anatomy.regions import Regions
from cictm_training.preparation import cache
from cictm_training.preparation.folder import Prepared, scan_file
from cictm_training.scoring.metrics import label_dice
from cictm_training.training.optimiser import MuonAndAdam

_RATE, _WARM_UP_STEPS, _DECAY_SHARE = 4e-3, 30, 0.7
_STEPS_BETWEEN_SAVES = 1000
_SMALLEST_SCORED = 12  # voxels: about 100 mm³

log = logging.getLogger(__name__)


def train_anatomy(data: Path, weights: Path, steps: int) -> float:
    """Train on the labelled scans of a prepared cohort, write `weights`, and give the validation part's label Dice."""
    prepared = Prepared.read(data)
    training, validation = (
        [cache.load(scan_file(data, record.key)) for record in prepared.part(part) if record.labelled]
        for part in ("train", "validation")
    )
    if not (training and validation):
        raise InputError(f"The cohort in {str(data)!r} needs labelled scans in its train and its validation part.")
    regions, random = Regions.of(training), np.random.default_rng(0)
    held_out = [examples.whole(scan, regions) for scan in validation]
    torch.manual_seed(0)
    config = AnatomyConfig(len(regions.labels))
    network = AnatomyNetwork(config)
    network.codes.copy_(regions.codes(config.code_length))
    optimiser, started, dice = MuonAndAdam(network), time.monotonic(), 0.0
    emphasis = torch.from_numpy(np.maximum(regions.sizes, 30) ** -0.25).float()  # small regions count as much in Dice
    for step in range(1, steps + 1):
        example = examples.drawn(training[random.integers(len(training))], regions, random)
        with torch.autocast("cpu", torch.bfloat16):
            scores = network.scores(network(example.image), example.voxels)
        network.zero_grad()
        F.cross_entropy(scores.float(), example.regions, weight=emphasis).backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1)
        optimiser.param_groups[0]["lr"] = _RATE * min(step / _WARM_UP_STEPS, 1, (1 - (step - 1) / steps) / _DECAY_SHARE)
        optimiser.step()
        if step % _STEPS_BETWEEN_SAVES == 0 or step == steps:
            dice, minutes = _dice(network, held_out), (time.monotonic() - started) / 60
            record = {"scans": len(training), "minutes": round(minutes, 1), "validation_dice": round(dice, 4)}
            save_weights(network, weights, step, record)
            log.info("Step %d of %d, %.0f minutes: validation Dice %.3f", step, steps, minutes, dice)
    return dice


@torch.no_grad()
def _dice(network: AnatomyNetwork, held_out: Sequence[examples.Example]) -> float:
    """The mean over scans, and over their regions, of the overlap between the most likely region and the labelled."""
    means = []
    for image, voxels, wanted in held_out:
        found = network.scores(network(image), voxels).argmax(dim=1)
        sizes = np.bincount(wanted.numpy())
        means.append(label_dice(wanted.numpy(), found.numpy(), 1 + np.flatnonzero(sizes[1:] > _SMALLEST_SCORED)))
    return float(np.mean(means))
