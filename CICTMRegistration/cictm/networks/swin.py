"""Swin transformer blocks in 3D. Tokens are [batch, z, y, x, channel]; windows and shifts are (z, y, x)."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

_HEAD_ALIGNMENT = 8  # CUDA's fused attention takes only heads with a multiple of this many channels


def _split(tokens: Tensor, block: Sequence[int]) -> Tensor:
    """[batch, z, y, x, channel] to [batch, blocks along z, y and x, tokens in a block, channel]."""
    batch, *sides, channels = tokens.shape
    pairs = [n for side, size in zip(sides, block, strict=True) for n in (side // size, size)]
    return tokens.reshape(batch, *pairs, channels).permute(0, 1, 3, 5, 2, 4, 6, 7).flatten(4, 6)


def _join(blocks: Tensor, block: Sequence[int]) -> Tensor:
    """Undo `_split`."""
    batch, *counts, _, channels = blocks.shape
    sides = [count * size for count, size in zip(counts, block, strict=True)]
    return blocks.unflatten(4, tuple(block)).permute(0, 1, 4, 2, 5, 3, 6, 7).reshape(batch, *sides, channels)


def _shifted_window_mask(
    sides: Sequence[int], window: Sequence[int], shift: Sequence[int], device: torch.device
) -> Tensor:
    """[window, token, token]: which tokens share a window only because the roll wrapped them round."""
    z, y, x = (torch.arange(side, device=device) >= side - by for side, by in zip(sides, shift, strict=True))
    regions = _split((4 * z[:, None, None] + 2 * y[:, None] + x)[None, ..., None], window).flatten(0, 3)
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
        self.heads, self.window, self.shifted = heads, window, shifted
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
        shift = [size // 2 * (self.shifted and side > size) for side, size in zip(sides, self.window, strict=True)]
        bias = self.bias[:, self.offsets][None]
        if any(shift):
            tokens = tokens.roll([-by for by in shift], dims=(1, 2, 3))
            bias = bias - 1000 * _shifted_window_mask(sides, self.window, shift, tokens.device)[:, None]
            bias = bias.repeat(len(tokens), 1, 1, 1)
        windows = _split(tokens, self.window)
        query, key, value = self.qkv(windows.flatten(0, 3)).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        mixed = _attention(query, key, value, bias.to(query.dtype))
        tokens = _join(self.project(mixed.transpose(1, 2).reshape(windows.shape)), self.window)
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
        return self.reduce(_split(tokens, (2, 2, 2)).flatten(4))


class PatchExpanding(nn.Module):
    """Twice the tokens along each axis, with half the channels, joined with the encoder's tokens of that size."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.expand = nn.Linear(channels, 4 * channels, bias=False)
        self.norm = nn.LayerNorm(channels // 2)
        self.merge = nn.Linear(channels, channels // 2)

    def forward(self, tokens: Tensor, skip: Tensor) -> Tensor:
        finer = self.norm(_join(self.expand(tokens).unflatten(4, (8, -1)), (2, 2, 2)))
        return self.merge(torch.cat([finer, skip], dim=-1))
