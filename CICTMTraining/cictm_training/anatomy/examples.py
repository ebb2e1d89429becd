"""Training examples: pieces of labelled brains, reshaped and spoilt as scans from elsewhere would differ."""

from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from cictm.geometry import Grid, Volume
from cictm.geometry.affines import affine, move
from cictm.network.anatomy import GRID
from cictm_training.anatomy.regions import Regions, labels_at
from cictm_training.preparation.cache import Scan
from cictm_training.training.augmentation import jitter

_PIECE = np.array([48, 64, 56])  # voxels along x, y and z
_VOXELS = 16000
_VENTRICLES_LPS = (0, 18, 18)


class Example(NamedTuple):
    """An image on a window of `GRID`, [n] flat indices into it, and the number of the region at each."""

    image: Volume
    voxels: Tensor
    regions: Tensor


def whole(scan: Scan, regions: Regions) -> Example:
    """A scan as `describe` sees it."""
    image = scan.posed.pyramid.levels[1].on(GRID, scan.posed.pose)
    voxels = (image.data.flatten() > 0).nonzero()[:, 0]
    found = _regions_at(scan, regions, move(scan.posed.pose, GRID.places().reshape(-1, 3)[voxels]))
    return Example(Volume(image.data.nan_to_num(), GRID), voxels, torch.from_numpy(found))


def drawn(scan: Scan, regions: Regions, random: np.random.Generator) -> Example:
    """A random piece, mirrored half the time."""
    start = random.integers(-4, GRID.size - _PIECE + 5)
    grid, mirror = GRID.window(start, start + _PIECE), random.random() < 0.5
    pose = scan.posed.pose @ affine([-1 if mirror else 1, 1, 1]) @ jitter(GRID.centre, random, mm=4)
    places = grid.places().reshape(-1, 3)
    field = _reshaping(grid, places, random)
    level = scan.posed.pyramid.levels[2]
    image = Volume(level.data.nan_to_num(), level.grid).on(grid, pose, field)
    candidates = (image.data.flatten() > 0).nonzero()[:, 0]
    voxels = candidates[random.integers(len(candidates), size=_VOXELS)]
    found = _regions_at(scan, regions, move(pose, places[voxels] + field.flatten(1).T[voxels].numpy()))
    image = _reshaded(_damaged(_stripped_closer(image, random), places, random), random)
    return Example(image, voxels, torch.from_numpy(regions.mirrored[found] if mirror else found))


def _regions_at(scan: Scan, regions: Regions, points: np.ndarray) -> np.ndarray:
    assert scan.labels is not None
    labels = labels_at(scan.labels, points)
    return np.searchsorted(regions.labels, np.where(np.isin(labels, regions.labels), labels, 0))


def _smooth_noise(channels: int, knots: int, grid: Grid, random: np.random.Generator) -> Tensor:
    noise = torch.from_numpy(random.standard_normal((1, channels, knots, knots, knots), np.float32))
    return F.interpolate(noise, grid.shape, mode="trilinear")[0]


def _reshaping(grid: Grid, places: np.ndarray, random: np.random.Generator) -> Tensor:
    """A smooth [3, z, y, x] field in mm. A third of them also widen the ventricles."""
    field = 4 * random.random() * _smooth_noise(3, 4, grid, random)
    field += 2.5 * random.random() * _smooth_noise(3, 9, grid, random)
    if random.random() < 1 / 3:
        outwards = torch.from_numpy(places - _VENTRICLES_LPS).float().T.reshape(field.shape)
        field -= 0.4 * random.random() * outwards * torch.exp(-outwards.square().sum(dim=0) / (2 * 32**2))
    return field.contiguous()


def _stripped_closer(image: Volume, random: np.random.Generator) -> Volume:
    """Half the time, without the fluid and the membranes around the brain."""
    if random.random() < 0.5:
        return image
    blurred = image.blurred(random.uniform(1, 2)).data
    deep = Volume((image.data > 0).float(), image.grid).blurred(3).data > 0.98
    return Volume(image.data * (deep + (blurred - random.uniform(0.1, 0.35)) * 8).clamp(0, 1).maximum(deep), image.grid)


def _damaged(image: Volume, places: np.ndarray, random: np.random.Generator) -> Volume:
    """Now and then with a lesion, in thick slices, or cut off."""
    data, kind, axis = image.data, random.random(), random.integers(3)
    offsets = torch.from_numpy(places - image.grid.centre - random.normal(0, 20, 3)).float().T.view(3, *data.shape[1:])
    if kind < 0.15:
        lesion = offsets.norm(dim=0) + 3 * _smooth_noise(1, 9, image.grid, random) < random.uniform(6, 25)
        data = torch.where(lesion & (data > 0), max(random.uniform(-0.3, 1), 0), data)
    elif kind < 0.25:
        data = image.blurred(np.eye(3)[axis] * random.uniform(1, 2.5)).data
    elif kind < 0.32:
        data = data * (random.choice([-1, 1]) * offsets[axis] < 35)
    return Volume(data, image.grid) if data.max() > 0.2 else image


def _reshaded(image: Volume, random: np.random.Generator) -> Volume:
    """With another sharpness, contrast, bias field and noise. Black stays black."""
    sharpened = image.data + random.uniform(-0.4, 1.5) * (image.data - image.blurred(1.5).data)
    tones = np.cumsum([0, *np.exp(random.normal(0, 0.3, 5))])
    values = np.interp(sharpened.numpy(), np.linspace(0, 1.2, 6), tones / tones[-1]) ** np.exp(random.normal(0, 0.2))
    values *= np.exp(0.06 * _smooth_noise(1, 3, image.grid, random).numpy())
    values += random.uniform(0, 0.025) * random.standard_normal(values.shape, np.float32)
    return Volume.from_array((values.clip(0) * (image.array > 0.01))[0], image.grid)
