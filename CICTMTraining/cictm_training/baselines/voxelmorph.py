"""VoxelMorph (Balakrishnan et al. 2019; Dalca et al. 2019): a U-Net that predicts a velocity."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cictm.networks.config import Box
from cictm.networks.inference import FieldNetwork
from cictm_training.warping import warp

_SQUARINGS = 7


class VoxelMorph(FieldNetwork):
    """Diffeomorphic VoxelMorph. Its fields have half the resolution; the backward one is of the negated velocity."""

    name = "voxelmorph"

    def __init__(self, config: Box) -> None:
        super().__init__(config)
        self.encoder = nn.ModuleList(map(_layer, (2, 16, 32, 32), (16, 32, 32, 32)))
        self.decoder = nn.ModuleList(map(_layer, (32, 64, 64, 64), (32, 32, 32, 32)))
        self.finish = nn.Sequential(*map(_layer, (48, 32, 16), (32, 16, 16)))
        self.to_field = nn.Conv3d(16, 3, 3, padding=1)
        nn.init.normal_(self.to_field.weight, std=1e-5)
        nn.init.zeros_(self.to_field.get_parameter("bias"))

    def forward(self, pairs: Tensor) -> Tensor:
        """A displacement field in voxels for each pair of images."""
        return torch.stack([integrated(velocity) for velocity in self._velocities(pairs)])

    def both_orders(self, fixed: Tensor, moving: Tensor) -> tuple[Tensor, Tensor]:
        """The forward and the backward displacement field in voxels, from one pass."""
        (velocity,) = self._velocities(torch.cat([moving, fixed])[None])
        return integrated(velocity), integrated(-velocity)

    def _velocities(self, pairs: Tensor) -> Tensor:
        features = pairs.contiguous(memory_format=torch.channels_last_3d)
        skips = []
        for layer in self.encoder:
            skips.append(layer(features))
            features = F.max_pool3d(skips[-1], 2)
        for layer in self.decoder:
            features = torch.cat([F.interpolate(layer(features), scale_factor=2), skips.pop()], dim=1)
        return F.avg_pool3d(self.to_field(self.finish(features)).float(), 2).contiguous()


def integrated(velocity: Tensor) -> Tensor:
    """The displacement that a stationary velocity field leads to, by scaling and squaring.

    Both are [(x, y, z), z, y, x] on cells of 2×2×2 voxels, and are measured in voxels.
    """
    field = velocity / 2 ** (_SQUARINGS + 1)
    for _ in range(_SQUARINGS):
        field = field + warp(field, field, extend=True)
    return 2 * field


def _layer(given: int, channels: int) -> nn.Module:
    return nn.Sequential(nn.Conv3d(given, channels, 3, padding=1), nn.LeakyReLU(0.2))
