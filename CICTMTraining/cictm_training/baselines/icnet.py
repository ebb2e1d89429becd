"""ICNet (Zhang 2018): one U-Net, run on both input orders, with a bounded displacement."""

import torch
from torch import Tensor, nn

from cictm.networks.config import Box
from cictm.networks.inference import FieldNetwork

_REACH_VOXELS = 7


class ICNet(FieldNetwork):
    """The ICNet baseline. Its fields have the input's resolution."""

    name = "icnet"

    def __init__(self, config: Box) -> None:
        super().__init__(config)
        self.encoder = nn.ModuleList(
            map(_two_layers, (2, 8, 16, 32, 64), (8, 16, 32, 64, 128), (8, 16, 32, 64, 64), (1, 2, 2, 2, 2))
        )
        self.doublings = nn.ModuleList(
            nn.Sequential(nn.ConvTranspose3d(width, width, 2, stride=2, bias=False), nn.ReLU())
            for width in (64, 32, 16, 16)
        )
        self.decoder = nn.ModuleList(map(_two_layers, (128, 64, 32, 24), (64, 32, 32, 16), (32, 16, 16, 16)))
        self.to_field = nn.Conv3d(16, 3, 1, bias=False)

    def forward(self, pairs: Tensor) -> Tensor:
        """A displacement field in voxels for each pair of images."""
        levels = [standardised(pairs).contiguous(memory_format=torch.channels_last_3d)]
        for stage in self.encoder:
            levels.append(stage(levels[-1]))
        features = levels.pop()
        for double, stage in zip(self.doublings, self.decoder, strict=True):
            features = stage(torch.cat([double(features), levels.pop()], dim=1))
        return _REACH_VOXELS * self.to_field(features).float().tanh().contiguous()


def standardised(images: Tensor) -> Tensor:
    """Each image of [..., z, y, x] with mean 0 and standard deviation 1, the scale that ICNet's loss weights assume."""
    deviation, mean = torch.std_mean(images, dim=(-3, -2, -1), keepdim=True)
    return (images - mean) / deviation.clamp(min=1e-6)


def _two_layers(given: int, middle: int, channels: int, stride: int = 1) -> nn.Module:
    return nn.Sequential(
        nn.Conv3d(given, middle, 3, stride, padding=1, bias=False),
        nn.ReLU(),
        nn.Conv3d(middle, channels, 3, padding=1, bias=False),
        nn.ReLU(),
    )
