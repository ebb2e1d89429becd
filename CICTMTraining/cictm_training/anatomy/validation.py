"""What an anatomy network says about whole scans, and how well that agrees with people it was not trained on."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from cictm.geometry.affines import affine
from cictm.geometry.grid import Grid
from cictm.geometry.volume import Volume
from cictm.networks.anatomy import GRID, AnatomyNetwork
from cictm_training.anatomy.regions import Regions
from cictm_training.anatomy.subjects import Quantised, Subject
from cictm_training.scoring.metrics import label_dice

_SMALLEST_SCORED = 12  # voxels: about 100 mm³


@torch.no_grad()
def _scores(network: AnatomyNetwork, image: Quantised, mni_affine: np.ndarray) -> tuple[Tensor, Tensor]:
    """The [n] flat indices of `GRID` at which an image, posed in MNI152, is not black, and their [n, score] logits."""
    normalised = image.volume().resample(GRID, mni_affine)
    voxels = (normalised.data.flatten() > 0).nonzero()[:, 0]
    return voxels, network.scores(network(normalised), voxels)


def _predict(network: AnatomyNetwork, image: Quantised, mni_affine: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """By flat index of `GRID`: the number of the most likely region, and [mask, index] whether each mask holds."""
    voxels, scores = _scores(network, image, mni_affine)
    numbers = np.zeros(np.prod(GRID.shape), int)
    numbers[voxels] = scores[:, : network.config.regions].argmax(dim=1)
    masks = np.zeros((len(network.config.outputs), len(numbers)), bool)
    masks[:, voxels] = (scores[:, network.config.regions :] > 0).T
    return numbers, masks


def model_labelled(subject: Subject, teacher: AnatomyNetwork, regions: Regions) -> Subject:
    """The subject with the labels that a `teacher` finds most likely, in the T1 and in its mirror image together."""
    chances = torch.zeros(*GRID.shape, len(regions.labels))
    for sign, order in ((-1, regions.mirrored), (1, np.arange(len(regions.labels)))):
        chances = chances.flip(2)  # `GRID` is symmetric about the midline
        voxels, scores = _scores(teacher, subject.images[0], subject.mni_affine @ affine([sign, 1, 1]))
        chances.view(-1, len(order))[voxels] += scores[:, order].softmax(dim=1)
    labels = regions.labels[chances.argmax(dim=-1)]
    return replace(subject, labels=Volume.from_array(labels, Grid(GRID.shape, subject.mni_affine @ GRID.matrix)))


def validate(
    network: AnatomyNetwork, labelled: Sequence[Subject], patients: Sequence[Subject], regions: Regions
) -> dict[str, float]:
    """Means over `labelled` healthy people, and over each contrast of the `patients`.

    `contrast_dice` compares the regions that are found in a patient's other contrasts with those found in the T1.
    """
    figures = defaultdict(list)
    for subject in labelled:
        wanted = regions.numbers_of(subject.labels_at(GRID.voxel_centres()).ravel())
        found, (_, lesion, _) = _predict(network, subject.images[0], subject.mni_affine)
        figures["t1_dice"].append(_region_dice(wanted * (found > 0), found))
        figures["false_lesion_ml"].append(lesion.sum() * GRID.voxel_volume / 1000)
        if subject.head:
            found, (brain, _, _) = _predict(network, subject.head, subject.mni_affine)
            figures["head_dice"].append(_region_dice(wanted, found))
            figures["brain_dice"].append(_mask_dice(subject.mask, subject.mni_affine, brain))
    for patient in patients:
        predictions = [_predict(network, image, patient.mni_affine) for image in patient.images]
        figures["contrast_dice"] += [_region_dice(predictions[0][0], found) for found, _ in predictions[1:]]
        if patient.lesion:
            figures["lesion_dice"] += [
                _mask_dice(patient.lesion, patient.mni_affine, masks[1]) for _, masks in predictions
            ]
    return {name: round(float(np.mean(values)), 4) for name, values in figures.items() if values}


def _region_dice(wanted: np.ndarray, found: np.ndarray) -> float:
    return label_dice(wanted, found, 1 + np.flatnonzero(np.bincount(wanted)[1:] > _SMALLEST_SCORED))


def _mask_dice(mask: Quantised, mni_affine: np.ndarray, found: np.ndarray) -> float:
    wanted = mask.volume().resample(GRID, mni_affine).array.ravel() > 0.5
    return float(2 * (wanted & found).sum() / max(wanted.sum() + found.sum(), 1))
