"""The Swin-UNet: a Swin encoder, a Swin decoder and a small convolutional head.

Tokens are [batch, z, y, x, channel]; windows and shifts are (z, y, x).
"""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from cictm.networks.config import NetworkConfig
from cictm.networks.inference import FieldNetwork

_HEAD_ALIGNMENT = 8  # CUDA's fused attention takes only heads with a multiple of this many channels


class SwinUNet(FieldNetwork):
    """The paper's network, which predicts a displacement field from two images.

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
        """The fixed-to-moving field of each pair, in voxels of the input, at the head's resolution."""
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


def _window_partition(tokens: Tensor, block: Sequence[int]) -> Tensor:
    """[batch, z, y, x, channel] to [batch, blocks along z, y and x, tokens in a block, channel]."""
    batch, *sides, channels = tokens.shape
    pairs = [n for side, size in zip(sides, block, strict=True) for n in (side // size, size)]
    return tokens.reshape(batch, *pairs, channels).permute(0, 1, 3, 5, 2, 4, 6, 7).flatten(4, 6)


def _window_reverse(blocks: Tensor, block: Sequence[int]) -> Tensor:
    """[batch, blocks along z, y and x, tokens in a block, channel] back to [batch, z, y, x, channel]."""
    batch, *counts, _, channels = blocks.shape
    sides = [count * size for count, size in zip(counts, block, strict=True)]
    return blocks.unflatten(4, tuple(block)).permute(0, 1, 4, 2, 5, 3, 6, 7).reshape(batch, *sides, channels)


def _shifted_window_mask(
    sides: Sequence[int], window: Sequence[int], shift: Sequence[int], device: torch.device
) -> Tensor:
    """[window, token, token]: which tokens share a window only because the roll wrapped them round."""
    z, y, x = (torch.arange(side, device=device) >= side - by for side, by in zip(sides, shift, strict=True))
    regions = _window_partition((4 * z[:, None, None] + 2 * y[:, None] + x)[None, ..., None], window).flatten(0, 3)
    return regions != regions.transpose(1, 2)


def _attention(query: Tensor, key: Tensor, value: Tensor, bias: Tensor) -> Tensor:
    """Scaled dot-product attention of [window, head, token, channel]. `bias` is added to the scores.

    Heads are padded with zeros, which changes no score, so that a GPU need not keep every window's scores in memory.
    """
    channels = query.shape[-1]
    if padding := -channels % _HEAD_ALIGNMENT:
        query, key, value = (F.pad(part, (0, padding)) for part in (query, key, value))
    mixed = F.scaled_dot_product_attention(query, key, value, attn_mask=bias, scale=1 / math.sqrt(channels))
    return mixed[..., :channels]


class WindowAttention(nn.Module):
    """Attention within windows, with a learned bias for each offset between two tokens."""

    offsets: Tensor

    def __init__(self, channels: int, heads: int, window: Sequence[int], shifted: bool) -> None:
        super().__init__()
        self.heads = heads
        self.window = window
        self.shifted = shifted
        self.qkv = nn.Linear(channels, 3 * channels, bias=False)
        self.project = nn.Linear(channels, channels)
        spans = [2 * size - 1 for size in window]
        self.bias = nn.Parameter(nn.init.trunc_normal_(torch.empty(heads, math.prod(spans)), std=0.02))
        z, y, x = torch.cartesian_prod(*map(torch.arange, window)).T
        position = (z * spans[1] + y) * spans[2] + x
        self.register_buffer("offsets", position[:, None] - position + position[-1], persistent=False)

    def forward(self, tokens: Tensor) -> Tensor:
        _, depth, height, width, _ = tokens.shape
        ends = [-side % size for side, size in zip((depth, height, width), self.window, strict=True)]
        tokens = F.pad(tokens, (0, 0, 0, ends[2], 0, ends[1], 0, ends[0]))
        sides = tokens.shape[1:4]
        halves = [size // 2 if side > size else 0 for side, size in zip(sides, self.window, strict=True)]
        shift = halves if self.shifted else [0, 0, 0]
        bias = self.bias[:, self.offsets][None]
        if any(shift):
            tokens = tokens.roll([-by for by in shift], dims=(1, 2, 3))
            bias = bias - 1000 * _shifted_window_mask(sides, self.window, shift, tokens.device)[:, None]
            bias = bias.repeat(len(tokens), 1, 1, 1)
        windows = _window_partition(tokens, self.window)
        query, key, value = self.qkv(windows.flatten(0, 3)).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        mixed = _attention(query, key, value, bias.to(query.dtype))
        tokens = _window_reverse(self.project(mixed.transpose(1, 2).reshape(windows.shape)), self.window)
        if any(shift):
            tokens = tokens.roll(shift, dims=(1, 2, 3))
        return tokens[:, :depth, :height, :width]


class SwinBlock(nn.Module):
    """Window attention and then an MLP, each on a residual branch that training drops at the rate `drop_path`."""

    def __init__(self, attention: WindowAttention, channels: int, mlp_ratio: int, drop_path: float) -> None:
        super().__init__()
        hidden = mlp_ratio * channels
        self.attend = nn.Sequential(nn.LayerNorm(channels), attention)
        self.mlp = nn.Sequential(
            nn.LayerNorm(channels), nn.Linear(channels, hidden), nn.GELU(), nn.Linear(hidden, channels)
        )
        self.drop_path = drop_path

    def forward(self, tokens: Tensor) -> Tensor:
        for branch in (self.attend, self.mlp):
            change = branch(tokens)
            if self.training and self.drop_path:
                change = change * F.dropout(change.new_ones(len(change), 1, 1, 1, 1), self.drop_path)
            tokens = tokens + change
        return tokens


class PatchMerging(nn.Module):
    """Half the tokens along each axis, with twice the channels."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.reduce = nn.Sequential(nn.LayerNorm(8 * channels), nn.Linear(8 * channels, 2 * channels, bias=False))

    def forward(self, tokens: Tensor) -> Tensor:
        return self.reduce(_window_partition(tokens, (2, 2, 2)).flatten(4))


class PatchExpanding(nn.Module):
    """Twice the tokens along each axis, with half the channels, joined with the encoder's tokens of that size."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.expand = nn.Linear(channels, 4 * channels, bias=False)
        self.norm = nn.LayerNorm(channels // 2)
        self.merge = nn.Linear(channels, channels // 2)

    def forward(self, tokens: Tensor, skip: Tensor) -> Tensor:
        finer = self.norm(_window_reverse(self.expand(tokens).unflatten(4, (8, -1)), (2, 2, 2)))
        return self.merge(torch.cat([finer, skip], dim=-1))
