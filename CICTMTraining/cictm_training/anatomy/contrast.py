"""Drawing a patch in any contrast, with or without its head, as another scanner and another pipeline would show it.

Images are [z, y, x] tensors on a patch.
"""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from cictm_training.anatomy.patch import Patch, offsets_from, smooth_noise
from cictm_training.anatomy.regions import Regions
from cictm_training.anatomy.subjects import CORTEX, VENTRICLES, WHITE_MATTER, TissueLevels


def _mapped(image: Tensor, knots: np.ndarray, values: np.ndarray) -> Tensor:
    return torch.from_numpy(np.interp(image.numpy(), np.maximum.accumulate(knots), values)).float()


def in_contrast(
    t1: Tensor, patch: Patch, levels: TissueLevels, regions: Regions, random: np.random.Generator
) -> Tensor:
    """A T1 with each tissue mapped to its new level, which keeps the partial volumes, and each nucleus to its own."""
    own = patch.subject.levels[0]
    knots = np.array([*own, 1.3 * own.white])
    values = np.array([*levels, levels.white * random.uniform(0.6, 1.4)])
    numbers = regions.numbers_of(patch.labels)
    if random.random() < 0.25:  # drawn partly from the labels, so that no texture of a T1 is relied on
        sums = np.bincount(numbers.ravel(), t1.numpy().ravel())
        means = torch.from_numpy(sums / np.maximum(np.bincount(numbers.ravel()), 1)).float()
        t1 = torch.lerp(t1, patch.blurred(means[numbers], 1), random.uniform(0.3, 0.9))
    gains = np.exp(random.normal(0, random.uniform(0, 0.16), len(regions.labels)))
    gains = np.sqrt(gains * gains[regions.mirrored])
    gains[np.isin(regions.labels, (0, *CORTEX, *WHITE_MATTER, *VENTRICLES))] = 1
    image = _mapped(t1, knots, values) * patch.blurred(torch.from_numpy(gains).float()[numbers], 1)
    return image * torch.exp(random.uniform(0, 0.05) * smooth_noise(20, random)[0])


def with_white_matter_lesions(image: Tensor, patch: Patch, levels: TissueLevels, random: np.random.Generator) -> Tensor:
    """With spots and patches, mostly beside the ventricles, as in small-vessel disease. They count as anatomy."""
    chance = smooth_noise(18, random)[0] + random.uniform(2, 9) * patch.blurred(patch.share_of(VENTRICLES), 5)
    share = (3 * (chance - random.uniform(0.8, 1.8))).clamp(0, 1) * patch.share_of(WHITE_MATTER)
    darker = levels.white > levels.grey
    return torch.lerp(image, image * (random.uniform(0.55, 0.85) if darker else random.uniform(1.3, 2)), share)


def with_enhancing_vessels(image: Tensor, patch: Patch, t1: Tensor, random: np.random.Generator) -> Tensor:
    """With thin bright structures in the fluid, as after gadolinium."""
    own = patch.subject.levels[0]
    in_fluid = ((own.grey - t1) / (own.grey - own.fluid + 1e-3)).clamp(0, 1) * (1 - patch.share_of(VENTRICLES))
    vessels = (4 * (smooth_noise(26, random)[0] - random.uniform(0.3, 0.8))).clamp(0, 1)
    return image + random.uniform(0.6, 1.5) * vessels * in_fluid


def surroundings(head: Tensor, patch: Patch, levels: TissueLevels, random: np.random.Generator) -> Tensor:
    """Skull, scalp and face in another contrast than the `head`'s T1. Air stays dark."""
    image = _mapped(head, np.array([0, 0.06, 0.25, 0.5, 0.9, 1.6]), np.array([0, 0.03, *random.uniform(0.05, 1.1, 4)]))
    image *= random.uniform(0.15, 1.4)
    return torch.lerp(image, torch.tensor(levels.fluid), patch.blurred(torch.from_numpy(patch.labels > 0), 0.8))


def with_bone(around: Tensor, head: Tensor, patch: Patch, mask: Tensor, random: np.random.Generator) -> Tensor:
    """The surroundings with bright bone, as in CT: in a shell, and where the `head`'s T1 is dark near the brain."""
    nearness = patch.blurred(mask, 5)
    shell = (20 * (nearness - random.uniform(0.04, 0.25))).clamp(0, 1)
    dark = (8 * nearness).clamp(max=1) * ((0.35 - head) / 0.15).clamp(0, 1)
    return torch.lerp(around, torch.tensor(random.uniform(2, 3.5)), torch.maximum(shell, dark.square()))


def stripping_weight(patch: Patch, mask: Tensor, t1: Tensor, random: np.random.Generator) -> Tensor:
    """From 0 to 1: what skull stripping keeps, from a loose outline to so tight a one that the sulci are zero."""
    kind = random.random()
    if kind < 0.3:
        return mask
    if kind < 0.45:
        reach = patch.blurred(mask, random.uniform(2, 5)) * torch.exp(0.7 * smooth_noise(6, random)[0])
        return torch.maximum(mask, (8 * (reach - random.uniform(0.05, 0.3))).clamp(0, 1))
    own = patch.subject.levels[0]
    if kind < 0.75:
        tissue = (patch.blurred(t1, random.uniform(1, 2)) - random.uniform(0.1, 0.35)) * 8
        return mask * torch.maximum(tissue.clamp(0, 1), patch.blurred(mask, 3) > 0.98)
    threshold = own.fluid + random.uniform(0.3, 0.8) * (own.grey - own.fluid)
    tissue = (0.5 + 4 * (t1 - threshold) / own.grey).clamp(0, 1)
    return mask * torch.maximum(tissue, patch.share_of(VENTRICLES) * float(random.random() < 0.7))


def in_thick_slices(image: Tensor, random: np.random.Generator) -> Tensor:
    """As if acquired in slices of 2.5 to 7 mm along one axis, and interpolated again."""
    axis = int(random.integers(3))
    shape = list(image.shape)
    shape[axis] = round(shape[axis] * 2 / random.uniform(2.5, 7))
    thick = F.interpolate(image[None, None], shape, mode="area" if random.random() < 0.6 else "trilinear")
    return F.interpolate(thick, image.shape, mode="trilinear")[0, 0]


def field_of_view(patch: Patch, random: np.random.Generator) -> Tensor:
    """Boolean: all but what lies beyond a random plane near one side of the patch."""
    normal = np.eye(3)[random.integers(3)] * random.choice([-1, 1]) + random.normal(0, 0.1, 3)
    heights = torch.tensordot(torch.from_numpy(normal).float(), offsets_from(patch.grid.centre, patch.grid), dims=1)
    return heights < random.uniform(15, 50)


def reshaded(image: Tensor, patch: Patch, random: np.random.Generator, *, bias: float) -> Tensor:
    """With another sharpness, tone curve and noise, and a bias field whose log has the SD `bias`. Black stays black."""
    sharpened = image + random.uniform(-0.6, 1.2) * (image - patch.blurred(image, 1.5))
    tones = np.cumsum([0, *np.exp(random.normal(0, 0.25, 5))])
    values = _mapped(sharpened, np.array([*np.linspace(0, 1.2, 6), 4]), np.array([*tones / tones[-1], 3.3]))
    values = values ** float(np.exp(random.normal(0, 0.15))) * torch.exp(bias * smooth_noise(3, random)[0])
    values += 0.07 * random.random() ** 3 * torch.from_numpy(random.standard_normal(values.shape, np.float32))
    return values.abs() * (image > 0.01)
