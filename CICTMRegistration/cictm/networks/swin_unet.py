"""The Swin-UNet: a Swin encoder, a Swin decoder and a small convolutional head."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from cictm.networks.base import FieldNetwork
from cictm.networks.config import NetworkConfig
from cictm.networks.swin import PatchExpanding, PatchMerging, SwinBlock, WindowAttention


class SwinUNet(FieldNetwork):
    """The paper's network.

    With `gradient_checkpointing`, the backward pass computes each block's activations again instead of keeping them.
    That takes less memory and more time, and gives the same gradients.
    """

    name = "cictm"
    Config = NetworkConfig
    config: NetworkConfig
    gradient_checkpointing = False

    def __init__(self, config: NetworkConfig) -> None:
        super().__init__(config)
        widths = [config.embedding * 2**stage for stage in range(len(config.depths))]
        self.embed = nn.Conv3d(2, widths[0], config.patch, stride=config.patch)
        self.embed_norm = nn.LayerNorm(widths[0])
        self.encoder = _stages(config, config.depths)
        self.merges = nn.ModuleList(map(PatchMerging, widths[:-1]))
        self.decoder = _stages(config, config.decoder_depths)
        self.expansions = nn.ModuleList(map(PatchExpanding, widths[1:]))
        self.decoder_norm = nn.LayerNorm(widths[0])
        channels = [widths[0], *config.head_channels]
        self.head = nn.ModuleList(
            HeadStage(channels[step], channels[step + 1], config.patch // 2 ** (step + 1))
            for step in range(len(config.head_channels))
        )
        self.to_field = nn.Conv3d(channels[-1], 3, 3, padding=1)
        for module in self.modules():
            if isinstance(module, nn.Linear):
                nn.init.trunc_normal_(module.weight, std=0.02)
            if isinstance(module, nn.Linear | nn.Conv3d) and module.bias is not None:
                nn.init.zeros_(module.bias)
        nn.init.normal_(self.to_field.weight, std=1e-5)  # training starts at the identity

    def forward(self, pairs: Tensor) -> Tensor:
        """As `FieldNetwork` defines it, at the head's resolution."""
        # Difference and sum hold the same information at a useful scale; the first layers learn far sooner from them.
        moving, fixed = pairs.unbind(1)
        pairs = torch.stack([6 * (moving - fixed), 3 * (moving + fixed - 1)], dim=-1).movedim(-1, 1)
        tokens = self._through(self.encoder[0], self.embed_norm(self.embed(pairs).movedim(1, -1)))
        skips = []
        for merge, stage in zip(self.merges, self.encoder[1:], strict=True):
            skips.append(tokens)
            tokens = self._through(stage, merge(tokens))
        tokens = self._through(self.decoder[-1], tokens)
        for level in reversed(range(len(skips))):
            tokens = self._through(self.decoder[level], self.expansions[level](tokens, skips[level]))
        features = self.decoder_norm(tokens).movedim(-1, 1)
        for stage in self.head:
            features = self._call(stage, features, pairs)
        return self.to_field(features).float().contiguous()

    def _through(self, stage: nn.Module, tokens: Tensor) -> Tensor:
        for block in stage.children():
            tokens = self._call(block, tokens)
        return tokens

    def _call(self, block: nn.Module, *inputs: Tensor) -> Tensor:
        return checkpoint(block, *inputs, use_reentrant=False) if self.gradient_checkpointing else block(*inputs)


class HeadStage(nn.Module):
    """Doubles the resolution, and looks at the images again for the detail that patches have lost."""

    def __init__(self, given: int, channels: int, stride: int) -> None:
        super().__init__()
        self.narrow = nn.Conv3d(given, channels, 1)
        self.look = nn.Conv3d(2, channels, stride + 2, stride=stride, padding=1)
        self.mix = nn.Sequential(nn.GELU(), nn.Conv3d(channels, channels, 3, padding=1), nn.GELU())

    def forward(self, features: Tensor, pairs: Tensor) -> Tensor:
        finer = F.interpolate(self.narrow(features), scale_factor=2, mode="trilinear")
        return finer + self.mix(finer + self.look(pairs))


def _stages(config: NetworkConfig, depths: tuple[int, ...]) -> nn.ModuleList:
    """One run of blocks per stage. Every second block is shifted, and the drop rate grows with depth."""
    rates = (config.drop_path * block / max(sum(depths) - 1, 1) for block in range(sum(depths)))
    stages = nn.ModuleList()
    for stage, (depth, heads) in enumerate(zip(depths, config.heads, strict=True)):
        channels = config.embedding * 2**stage
        attentions = (WindowAttention(channels, heads, config.window[::-1], shifted=n % 2 == 1) for n in range(depth))
        stages.append(nn.Sequential(*(SwinBlock(each, channels, config.mlp_ratio, next(rates)) for each in attentions)))
    return stages
