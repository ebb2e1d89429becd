"""A random patch of one subject's anatomy, before it is given a contrast."""

from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from cictm.geometry.affines import affine, apply_affine
from cictm.geometry.grid import Grid
from cictm.geometry.volume import Volume
from cictm.networks.anatomy import GRID
from cictm_training.anatomy.subjects import Quantised, Subject
from cictm_training.data.augmentation import jitter

_SIZE = np.array([48, 64, 56])  # voxels along x, y and z


@dataclass(frozen=True)
class Sphere:
    """Where a lesion is to go, in MNI152 space (LPS mm)."""

    centre: np.ndarray
    radius: float


@dataclass(frozen=True, eq=False)
class Patch:
    """A window of `GRID`, and the point of the subject's own MNI152 space that each voxel shows: x + `field`(x), in mm.

    `labels` are [z, y, x], as the subject has them: if the patch is `mirrored`, left and right are yet to be swapped.
    """

    subject: Subject
    grid: Grid
    field: Tensor
    labels: np.ndarray
    mirrored: bool
    lesion_site: Sphere | None

    def sample(self, image: Quantised) -> Tensor:
        """[z, y, x]: one of the subject's images on the patch."""
        return image.volume().resample(self.grid, self.subject.mni_affine, self.field).data[0]

    def blurred(self, values: Tensor, sigma: float | np.ndarray) -> Tensor:
        """[z, y, x] values after a Gaussian filter with `sigma` in mm."""
        return Volume(values[None].float(), self.grid).blurred(sigma).data[0]

    def share_of(self, labels: tuple[int, ...]) -> Tensor:
        """[z, y, x] from 0 to 1: how much of each voxel has one of these labels."""
        return self.blurred(torch.from_numpy(np.isin(self.labels, labels)), 0.8)


def smooth_noise(knots: int, random: np.random.Generator, channels: int = 1) -> Tensor:
    """[channel, z, y, x] on a patch: standard normal values at `knots` places along each axis, interpolated."""
    noise = torch.from_numpy(random.standard_normal((1, channels, knots, knots, knots), np.float32))
    return F.interpolate(noise, _SIZE[::-1].tolist(), mode="trilinear")[0]


def offsets_from(point: np.ndarray, grid: Grid) -> Tensor:
    """[(x, y, z), z, y, x]: from a point to each voxel of a window of `GRID`, in mm."""
    axes = [
        torch.arange(count) * 2.0 + start for count, start in zip(grid.size, grid.matrix[:3, 3] - point, strict=True)
    ]
    return torch.stack(torch.meshgrid(*axes[::-1], indexing="ij")[::-1]).float()


def random_patch(subject: Subject, random: np.random.Generator, *, with_lesion_site: bool) -> Patch:
    """Mirrored half the time, misplaced, warped, often with wider ventricles, and pushed aside around a lesion site."""
    start = random.integers(-4, GRID.size - _SIZE + 5)
    grid = GRID.window(start, start + _SIZE)
    mirrored = random.random() < 0.5
    matrix = affine([-1 if mirrored else 1, 1, 1]) @ jitter(GRID.centre, random, mm=4)
    places = offsets_from(np.zeros(3), grid)
    points = places + 4 * random.random() * smooth_noise(4, random, 3)
    points += 2.5 * random.random() * smooth_noise(9, random, 3)
    site = None
    if with_lesion_site:
        depth = subject.mask.volume().resample(grid, subject.mni_affine @ matrix).blurred(5)
        inner = depth.points(above=0.7)
        site = Sphere(inner[random.integers(len(inner))], random.uniform(9, 34))
        points += _mass_effect(site, grid, random) * (2 * depth.data - 1).clamp(min=0)
    points = torch.from_numpy(apply_affine(matrix, points.movedim(0, -1).numpy())).float().movedim(-1, 0)
    if random.random() < 0.35:
        points = points + _ventricle_dilation(subject, grid, (points - places).contiguous(), 13 * random.random() ** 2)
    labels = subject.labels_at(points.movedim(0, -1).numpy())
    return Patch(subject, grid, (points - places).contiguous(), labels, mirrored, site)


def _mass_effect(site: Sphere, grid: Grid, random: np.random.Generator) -> Tensor:
    """A [3, z, y, x] field in mm that takes each voxel to where its tissue lay before a mass pushed it outwards."""
    outwards = offsets_from(site.centre, grid)
    strength = max(random.uniform(-0.3, 0.7), 0)
    return -strength * outwards * torch.exp(-outwards.square().sum(dim=0) / (2 * site.radius**2))


def _ventricle_dilation(subject: Subject, grid: Grid, field: Tensor, mm: float) -> Tensor:
    """What to add to a patch's [3, z, y, x] `field` (mm) so that the lateral ventricles' walls move out by `mm`."""
    steps = (
        Volume(2 * torch.from_numpy(subject.steps_to_ventricles.copy()).float(), GRID).resample(grid, field=field).data
    )
    distance = steps.square().sum(dim=0).sqrt() + 1e-3
    moved = mm * torch.exp(-((distance / (14 + 1.2 * mm)) ** 2))
    return Volume(steps * torch.minimum(moved, distance + 1) / distance, grid).blurred(1.5).data
