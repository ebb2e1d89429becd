"""Training examples: patches of brains and heads in real and drawn contrasts, with what the network should say."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from cictm.geometry.volume import Volume
from cictm_training.anatomy import contrast
from cictm_training.anatomy.lesions import with_drawn_lesion, with_pasted_lesion
from cictm_training.anatomy.patch import Patch, random_patch
from cictm_training.anatomy.regions import Regions
from cictm_training.anatomy.subjects import LATERAL_VENTRICLES, Subject, TissueLevels

OUTPUTS = ("brain", "lesion", "t1")
IGNORED = -100  # torch's own value for a target that does not count

_VOXELS = 16000
_WHITE_MATTER_LEVEL = 0.8  # in the synthetic T1
_SHARE_IN_DRAWN_CONTRAST = 0.45  # of the examples from subjects who have only a T1
_DRAWN_MODALITIES = {"mri": 0.84, "ct": 0.1, "pet": 0.06}
_SHARE_WITH_HEAD = 0.35
_SHARE_WITH_LESION = 0.3


class Example(NamedTuple):
    """An image on a window of `GRID`, and its targets at [n] flat indices, the `voxels`.

    `regions` has the number of each voxel's region, or `IGNORED`. `outputs` is [n, output] from 0 to 1, NaN if unknown.
    """

    image: Volume
    voxels: Tensor
    regions: Tensor
    outputs: Tensor


def random_example(
    subject: Subject, patients: Sequence[Subject], regions: Regions, random: np.random.Generator
) -> Example:
    """From a labelled `subject`. The `patients` lend their contrasts and their lesions."""
    patch = random_patch(subject, random, with_lesion_site=not subject.lesion and random.random() < _SHARE_WITH_LESION)
    mask = patch.sample(subject.mask)
    t1 = patch.sample(subject.images[0]) / mask.clamp(min=0.5)
    drawn = len(subject.images) == 1 and random.random() < _SHARE_IN_DRAWN_CONTRAST
    modality = random.choice(list(_DRAWN_MODALITIES), p=list(_DRAWN_MODALITIES.values())) if drawn else "mri"
    if drawn:
        levels = _random_levels(modality, patients, random)
        image = contrast.in_contrast(t1, patch, levels, regions, random)
    else:
        number = int(random.integers(len(subject.images)))
        levels = subject.levels[number]
        image = patch.sample(subject.images[number]) / mask.clamp(min=0.5) if number else t1
    if random.random() < 0.7:  # ventricles that were widened would otherwise be full of their own walls
        deep = (3 * patch.blurred(patch.share_of(LATERAL_VENTRICLES), 1.5) - 2).clamp(min=0)
        image = torch.lerp(image, torch.tensor(levels.fluid), 0.85 * deep)
        t1 = torch.lerp(t1, torch.tensor(subject.levels[0].fluid), 0.85 * deep)
    if random.random() < 0.15:
        image = contrast.with_white_matter_lesions(image, patch, levels, random)
    if random.random() < 0.08:
        image = contrast.with_enhancing_vessels(image, patch, t1, random)
    image, lesion = _with_lesion(image, patch, levels, patients, random)
    lesion = lesion * mask

    with_head = subject.head is not None and random.random() < (_SHARE_WITH_HEAD if modality == "mri" else 0.6)
    head = around = torch.zeros_like(image) if subject.head is None else patch.sample(subject.head)
    if subject.head is not None and drawn:
        around = contrast.surroundings(head, patch, levels, random)
    if with_head and modality == "ct":
        around = contrast.with_bone(around, head, patch, mask, random)
    image = torch.lerp(around, image, mask)
    if not with_head:
        image *= torch.maximum(contrast.stripping_weight(patch, mask, t1, random), lesion)
    if modality == "pet":
        image = patch.blurred(image, random.uniform(1.8, 3.5))
    elif random.random() < (0.4 if drawn else 0.12):
        image = contrast.in_thick_slices(image, random)
    elif drawn and random.random() < 0.1:  # as in EPI
        image = patch.blurred(image, random.uniform(1, 2.2))
    in_view = (
        contrast.field_of_view(patch, random) if random.random() < 0.08 else torch.ones_like(mask, dtype=torch.bool)
    )
    image = contrast.reshaded(image * in_view, patch, random, bias=random.uniform(0, 0.3) if with_head else 0.06)

    near = patch.blurred(mask, 3) > 0.02
    chances = (in_view * (image > 0) * (0.2 + 0.8 * near)).flatten().double().numpy()
    voxels = torch.from_numpy(np.searchsorted(np.cumsum(chances), chances.sum() * random.random(_VOXELS)))
    numbers = regions.numbers_of(patch.labels.ravel()[voxels])
    targets = torch.from_numpy(regions.mirrored[numbers] if patch.mirrored else numbers)
    brain = mask if subject.head is not None else torch.full_like(mask, torch.nan)  # others' stripping is no truth
    in_lesion = lesion > 0.3
    synthetic = _standard_t1(t1, subject.levels[0]) * mask
    outputs = torch.stack([brain, lesion, synthetic.masked_fill(in_lesion, torch.nan)]).flatten(1)[:, voxels].T
    targets = targets.masked_fill(in_lesion.flatten()[voxels], IGNORED)
    return Example(Volume(image[None], patch.grid), voxels, targets, outputs)


def _standard_t1(t1: Tensor, levels: TissueLevels) -> Tensor:
    """A [z, y, x] T1 from 0 to 1, with its white matter at one level for all subjects."""
    return (t1 * (_WHITE_MATTER_LEVEL / levels.white)).clamp(max=1)


def _random_levels(modality: str, patients: Sequence[Subject], random: np.random.Generator) -> TissueLevels:
    """In MRI, mostly near those of a real scan that is not the T1, and otherwise any."""
    if modality == "ct":
        return TissueLevels(fluid=random.uniform(0.05, 0.4), grey=0.9, white=random.uniform(0.55, 0.8))
    if modality == "pet":
        return TissueLevels(fluid=random.uniform(0.01, 0.1), grey=1.1, white=random.uniform(0.2, 0.6))
    real = [levels for patient in patients for levels in patient.levels[1:]]
    if real and random.random() < 0.65:
        levels = np.array(real[random.integers(len(real))]) * np.exp(random.normal(0, [0.25, 0.08, 0.08]))
    else:
        levels = random.uniform([0.03, 0.3, 0], 1)
        levels[2] = levels[1] * np.exp(random.uniform(0.1, 0.6) * random.choice([-1, 1]))
    return TissueLevels(*(0.9 * levels / max(levels)).tolist())


def _with_lesion(
    image: Tensor, patch: Patch, levels: TissueLevels, patients: Sequence[Subject], random: np.random.Generator
) -> tuple[Tensor, Tensor]:
    """The [z, y, x] image with a lesion at the patch's site, if it has one, and the lesion's share of each voxel."""
    if patch.subject.lesion:
        return image, patch.sample(patch.subject.lesion)
    if patch.lesion_site is None:
        return image, torch.zeros_like(image)
    donors = [patient for patient in patients if patient.lesion]
    if donors and random.random() < 0.5:
        return with_pasted_lesion(image, patch, patch.lesion_site, levels, donors[random.integers(len(donors))], random)
    return with_drawn_lesion(image, patch, patch.lesion_site, levels, random)
