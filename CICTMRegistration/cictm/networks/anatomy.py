"""A small U-Net that segments brain regions, and the learned features that are made of its probabilities."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cictm.geometry.grid import Grid
from cictm.geometry.pyramid import Pyramid
from cictm.geometry.volume import Volume
from cictm.networks.config import BOX_CENTRE_LPS
from cictm.networks.inference import Network, infer

GRID = Grid.centred(BOX_CENTRE_LPS, [80, 96, 88], 2)  # in MNI152 space
_WAVES_MM = (60, 25, 12)
_VOXELS_AT_A_TIME = 4096  # their scores stay in the cache


@dataclass(frozen=True)
class AnatomyConfig:
    """The sizes of an anatomy network, and the meaning of its scores.

    `widths` are the channels at 2, 4, 8 and 16 mm, and `extra_blocks` deepen the encoder at 4, 8 and 16 mm. Each of the
    `regions` has a code of `code_length` numbers, and its number in the training label maps in `labels`. The `masks`
    are named in the order of their scores, which follow those of the regions.
    """

    regions: int
    widths: tuple[int, int, int, int] = (16, 32, 64, 96)
    code_length: int = 8
    extra_blocks: tuple[int, int, int] = (0, 0, 0)
    labels: tuple[int, ...] = ()
    masks: tuple[str, ...] = ()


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
        self.to_scores = nn.Linear(64, config.regions + len(config.masks))
        self.register_buffer("codes", torch.zeros(config.regions, config.code_length))

    def forward(self, image: Volume) -> list[Tensor]:
        """An image's feature maps of detail and of context, each [flat index, channel].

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
        parts = F.relu(self.detail(finest)), F.interpolate(values, scale_factor=2, mode="trilinear")
        return [part[0].movedim(0, -1).flatten(0, 2) for part in parts]

    def scores(self, maps: list[Tensor], voxels: Tensor) -> Tensor:
        """[n, score]: the logits of the regions and then of the masks at [n] flat indices, from what `forward` gave."""
        return self.to_scores(F.relu(self.mix(torch.cat([part.index_select(0, voxels) for part in maps], dim=1))))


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


def anatomy_features(
    network: AnatomyNetwork, brain: Pyramid, mni_affine: np.ndarray, own_codes: Tensor | None = None
) -> Volume:
    """The expected code of each voxel's region, every 2 mm in the brain's own world (LPS mm), on the network's device.

    `mni_affine` (4×4) takes MNI152 there. The result is zero around the brain and NaN where the brain is missing.
    `own_codes` ([region, length]) stand in for the network's.
    """
    image = brain.levels[1].resample(GRID, mni_affine, extend=True).data.flatten()
    voxels = (image > 0).nonzero()[:, 0]
    by_region = network.codes if own_codes is None else own_codes
    codes = (0 * image).repeat(by_region.shape[1], 1)  # NaN stays NaN

    def expected_codes() -> Tensor:
        maps = network(Volume(image.nan_to_num().view(1, *GRID.shape), GRID))
        parts = voxels.split(_VOXELS_AT_A_TIME) if voxels.is_cpu else [voxels]
        logits = (network.scores(maps, part)[:, : network.config.regions] for part in parts)
        return torch.cat([by_region.T @ each.softmax(dim=1).T for each in logits], dim=1)

    codes[:, voxels] = infer(expected_codes, image.device)
    return Volume(codes.view(-1, *GRID.shape), Grid(GRID.shape, mni_affine @ GRID.matrix))
