"""The anatomy network: a small U-Net that segments regions, brain and lesions in any contrast, and synthesises a T1."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cictm.geometry.grid import Grid
from cictm.geometry.pyramid import Pyramid
from cictm.geometry.volume import Volume
from cictm.networks.brain_regions import GROUPS
from cictm.networks.config import BOX_CENTRE_LPS
from cictm.networks.inference import Network, infer

GRID = Grid.centred(BOX_CENTRE_LPS, [80, 96, 88], 2)  # in MNI152 space
_WAVES_MM = (60, 25, 12)
_VOXELS_AT_A_TIME = 4096  # their scores stay in the cache


@dataclass(frozen=True)
class AnatomyConfig:
    """The sizes of an anatomy network, and the meaning of its scores.

    `widths` are the channels at 2, 4, 8 and 16 mm, and `extra_blocks` deepen the encoder at 4, 8 and 16 mm. Each of the
    `regions` has a code of `code_length` numbers, its number in the training label maps in `labels`, and its name in
    `names`. The `outputs` are further images from 0 to 1, in the order of their scores, which follow the regions'.
    """

    regions: int
    widths: tuple[int, int, int, int] = (16, 32, 64, 96)
    code_length: int = 8
    extra_blocks: tuple[int, int, int] = (0, 0, 0)
    labels: tuple[int, ...] = ()
    names: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()


class AnatomyNetwork(Network):
    """A U-Net that segments brain regions. `codes` holds a vector per region, far from those of its neighbours."""

    name = "anatomy"
    Config = AnatomyConfig
    codes: Tensor

    def __init__(self, config: AnatomyConfig) -> None:
        super().__init__(config)
        finest, *widths = config.widths
        self.stem = nn.Conv3d(1, finest, 3, padding=1)
        self.detail = nn.Conv3d(finest, finest, 3, padding=1)
        self.down = nn.ModuleList(nn.Conv3d(fine, coarse, 2, stride=2) for fine, coarse in pairwise(config.widths))
        self.place = nn.Conv3d(6 * len(_WAVES_MM), widths[1], 1)
        self.encoder, self.decoder = (nn.ModuleList(map(_Residual, widths)) for _ in range(2))
        self.up = nn.ModuleList(nn.Conv3d(coarse, fine, 1) for fine, coarse in pairwise(widths))
        self.extra = nn.ModuleList(
            nn.Sequential(*(_Residual(width, gain=0) for _ in range(count)))
            for width, count in zip(widths, config.extra_blocks, strict=True)
        )
        self.mix = nn.Linear(finest + widths[0], 64)
        self.to_scores = nn.Linear(64, config.regions + len(config.outputs))
        self.register_buffer("codes", torch.zeros(config.regions, config.code_length))

    def forward(self, image: Volume) -> list[Tensor]:
        """An image's feature maps of detail at 2 mm and of context at 4 mm, each [z, y, x, channel].

        The image lies on a window of `GRID` whose sides are multiples of 8 voxels. Its background is 0.
        """
        typical = image.data[image.data > 0.02][::7].float().quantile(0.7)
        values = (2 * image.data / typical - 1)[None].to(memory_format=torch.channels_last_3d)
        finest = values = F.relu(self.stem(values))
        skips = []
        for level, (down, block) in enumerate(zip(self.down, self.encoder, strict=True)):
            values = down(values) + self.place(_waves(image.grid).to(values)) if level == 1 else down(values)
            values = self.extra[level](block(values))
            skips.append(values)
        values = self.decoder[2](values)
        for level in (1, 0):
            values = self.decoder[level](skips[level] + F.interpolate(self.up[level](values), scale_factor=2))
        return [part.movedim(1, -1).squeeze(0) for part in (F.relu(self.detail(finest)), values)]

    def scores(self, maps: list[Tensor], voxels: Tensor) -> Tensor:
        """[n, score]: the logits of the regions and of the outputs at [n] flat indices, from `forward`'s maps."""
        detail, context = maps
        features = [detail.flatten(0, 2).index_select(0, voxels), _upsampled_at(context, voxels)]
        return self.to_scores(F.relu(self.mix(torch.cat(features, dim=1))))


def _upsampled_at(coarse: Tensor, voxels: Tensor) -> Tensor:
    """[n, channel]: a [z, y, x, channel] map, upsampled trilinearly to twice its size, at [n] flat indices of that.

    Upsampling all of it would take a third of a training step, which scores few voxels.
    """
    sizes = coarse.shape[:3]
    corners = torch.zeros_like(voxels)[:, None]
    for size, index in zip(sizes, torch.unravel_index(voxels, [2 * size for size in sizes]), strict=True):
        nearest = index // 2
        next_nearest = (nearest + 2 * (index % 2) - 1).clamp(0, size - 1)
        corners = torch.cat([corners * size + each[:, None] for each in (nearest, next_nearest)], dim=1)
    weights = torch.tensor([27, 9, 9, 3, 9, 3, 3, 1], device=voxels.device).expand_as(corners) / 64
    table = coarse.flatten(0, 2).float()
    return F.embedding_bag(corners, table, per_sample_weights=weights, mode="sum").to(coarse.dtype)


class _Residual(nn.Module):
    def __init__(self, channels: int, gain: float = 0.2) -> None:
        super().__init__()
        self.first, self.second = (nn.Conv3d(channels, channels, 3, padding=1) for _ in range(2))
        for parameter in self.second.parameters():
            parameter.data *= gain  # starts near the identity, so no normalisation is needed

    def forward(self, values: Tensor) -> Tensor:
        return values + self.second(F.relu(self.first(F.relu(values))))


def _waves(grid: Grid) -> Tensor:
    """[1, channel, z, y, x] every 8 mm: sines and cosines of the position in MNI152 space."""
    positions = np.moveaxis(grid.with_spacing(8).voxel_centres() - GRID.centre, -1, 0)
    return torch.from_numpy(np.concatenate([wave(positions / mm) for mm in _WAVES_MM for wave in (np.sin, np.cos)]))[
        None
    ]


class Anatomy(NamedTuple):
    """What the network sees in a brain, every 2 mm in the brain's own world (LPS mm). All is zero around the brain."""

    features: Volume  # the expected code of each voxel's region; NaN where the brain is missing
    groups: dict[str, Volume]  # the probability of each of the `GROUPS`
    confidence: Volume  # the probability of the most likely region
    lesion: Volume  # the probability of a tumour, its oedema, a cavity or an infarct
    t1: Volume  # the synthetic T1, from 0 to 1

    @property
    def ventricles_ml(self) -> float:
        """The expected volume of the lateral and the third ventricle."""
        ventricles = self.groups["Ventricles"]
        return float(ventricles.array.sum() * ventricles.grid.voxel_volume / 1000)

    @property
    def mean_confidence(self) -> float:
        """The mean `confidence` in the brain outside any lesion. It falls in a scan unlike those of the training."""
        healthy = (self.confidence.array > 0) & (self.lesion.array < 0.5)
        return float(self.confidence.array[healthy].sum() / max(healthy.sum(), 1))


def predict_anatomy(network: AnatomyNetwork, brain: Pyramid, mni_affine: np.ndarray) -> Anatomy:
    """Run the network on a preprocessed brain, on the network's device. The result is on the CPU.

    `mni_affine` (4×4, LPS mm) takes MNI152 to the brain.
    """
    config = network.config
    image = brain.levels[1].resample(GRID, mni_affine, extend=True).data
    members = network.codes.new_tensor([[label in group for label in config.labels] for group in GROUPS.values()])
    by_region = torch.cat([network.codes.T, members])
    wanted = [config.regions + config.outputs.index(name) for name in ("lesion", "t1")]

    def summarise(scores: Tensor) -> Tensor:
        probabilities = scores[:, : config.regions].softmax(dim=1)
        return torch.cat([by_region @ probabilities.T, probabilities.amax(dim=1)[None], scores.T[wanted].sigmoid()])

    found = _at_each_voxel(network, image.nan_to_num(), summarise)
    found[: config.code_length].masked_fill_(image.isnan(), torch.nan)
    grid = Grid(GRID.shape, mni_affine @ GRID.matrix)
    *groups, confidence, lesion, t1 = (Volume(channel[None], grid) for channel in found[config.code_length :])
    features = Volume(found[: config.code_length], grid)
    return Anatomy(features, dict(zip(GROUPS, groups, strict=True)), confidence, lesion, t1)


def brain_probability(network: AnatomyNetwork, head: Volume, mni_affine: np.ndarray) -> Volume:
    """The probability of brain, every 2 mm in the world (LPS mm) of a `head` in which air is 0 and tissue about 1.

    `mni_affine` (4×4) takes MNI152 there.
    """
    image = head.resample(GRID, mni_affine).data
    column = network.config.regions + network.config.outputs.index("brain")
    found = _at_each_voxel(network, image, lambda scores: scores[None, :, column].sigmoid())
    return Volume(found, Grid(GRID.shape, mni_affine @ GRID.matrix))


def _at_each_voxel(network: AnatomyNetwork, image: Tensor, summarise: Callable[[Tensor], Tensor]) -> Tensor:
    """[channel, z, y, x] on the CPU, for a [1, z, y, x] image on `GRID`. It is 0 where the image is black.

    `summarise` makes the [channel, n] values from [n, score] logits.
    """
    device = network.codes.device
    voxels = (image.flatten() > 0).nonzero()[:, 0]

    def summaries() -> Tensor:
        maps = network(Volume(image.to(device), GRID))
        parts = voxels.split(_VOXELS_AT_A_TIME) if device.type == "cpu" else [voxels.to(device)]
        return torch.cat([summarise(network.scores(maps, part)) for part in parts], dim=1)

    values = infer(summaries, device).cpu()
    found = torch.from_numpy(np.zeros((len(values), *GRID.shape), np.float32))
    found.flatten(1)[:, voxels] = values
    return found
