"""Lesions for healthy brains: real tumours pasted in, and drawn tumours, cavities and infarcts.

Images are [z, y, x] tensors on a patch. Each function gives the new image, and the share of each voxel that is lesion.
"""

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor

from cictm.geometry.affines import affine
from cictm_training.anatomy.patch import Patch, Sphere, offsets_from, smooth_noise
from cictm_training.anatomy.subjects import VENTRICLES, WHITE_MATTER, Subject, TissueLevels


def with_pasted_lesion(
    image: Tensor, patch: Patch, site: Sphere, levels: TissueLevels, donor: Subject, random: np.random.Generator
) -> tuple[Tensor, Tensor]:
    """With the `donor`'s lesion, turned, warped and scaled, from its contrast that is most like these `levels`."""
    assert donor.lesion is not None
    ratios = np.array([np.divide(each, each.white) for each in (levels, *donor.levels)])
    nearest = int((np.abs(ratios[1:] - ratios[0]) @ [1, 3, 0] + random.uniform(0, 0.4, len(donor.levels))).argmin())
    radius = np.cbrt(len(donor.lesion_points) * 8 * 3 / (4 * np.pi))
    linear = Rotation.from_quat(random.standard_normal(4)).as_matrix() * np.clip(radius / site.radius, 0.75, 2)
    to_donor = donor.mni_affine @ affine(linear * random.choice([-1, 1]), site.centre, donor.lesion_points.mean(axis=0))
    field = 3 * random.random() * smooth_noise(6, random, 3)
    lesion = donor.lesion.volume().resample(patch.grid, to_donor, field).data[0]
    values = donor.images[nearest].volume().resample(patch.grid, to_donor, field).data[0]
    lesion = lesion * _outside_ventricles(patch, random)
    blend = patch.blurred(lesion, random.uniform(0.5, 2))
    return torch.lerp(image, values * (levels.white / donor.levels[nearest].white), blend), lesion


def with_drawn_lesion(
    image: Tensor, patch: Patch, site: Sphere, levels: TissueLevels, random: np.random.Generator
) -> tuple[Tensor, Tensor]:
    """With a cavity, an infarct or a tumour of irregular shape."""
    stretch = torch.from_numpy(np.exp(random.normal(0, 0.25, (3, 1, 1, 1)))).float()
    outline = site.radius * (0.2 * smooth_noise(7, random)[0] + 0.08 * smooth_noise(16, random)[0])
    depth = site.radius + outline - (stretch * offsets_from(site.centre, patch.grid)).square().sum(dim=0).sqrt()
    texture = torch.exp(random.uniform(0.02, 0.25) * smooth_noise(int(random.integers(10, 28)), random)[0])
    darker = levels.white > levels.grey
    oedema = levels.white * (random.uniform(0.5, 0.8) if darker else random.uniform(1.4, 2.3))
    lesion = (0.5 + depth / random.uniform(1, 5)).clamp(0, 1) * _outside_ventricles(patch, random)
    kind = random.random()
    if kind < 0.3:  # a cavity or an old infarct: fluid, in a rim of gliosis
        fluid = (0.5 + (depth - random.uniform(0, 4)) / 2).clamp(0, 1)
        inside = torch.lerp(oedema * texture, levels.fluid * random.uniform(0.8, 1.3) * texture.sqrt(), fluid)
    elif kind < 0.55:  # a recent infarct, through which the anatomy still shows
        inside = torch.lerp(image * oedema / levels.white, oedema * texture, random.uniform(0.3, 0.8))
    else:  # a tumour with a rim and a core, in oedema that follows the white matter
        margin = random.uniform(0, 0.5) * site.radius
        tumour = (0.5 + (depth - margin) / 2).clamp(0, 1)
        core = (0.5 + (depth - margin - random.uniform(2, 12)) / 2).clamp(0, 1)
        rim_level, core_level = levels.white * np.exp(random.uniform(0.25, 0.9, 2) * random.choice([-1, 1], 2))
        inside = torch.lerp(torch.tensor(oedema), (rim_level + (core_level - rim_level) * core) * texture, tumour)
        lesion *= torch.maximum(tumour, patch.share_of(WHITE_MATTER))
    return torch.lerp(image, inside.float(), lesion), lesion


def _outside_ventricles(patch: Patch, random: np.random.Generator) -> Tensor:
    """A weight from 0 to 1 that usually keeps a lesion out of the ventricles."""
    return 1 - patch.share_of(VENTRICLES) * float(random.random() < 0.8)
