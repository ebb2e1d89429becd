"""What networks have in common."""

import copy
from contextlib import AbstractContextManager, nullcontext
from typing import Any, ClassVar, TypeVar

import torch
from torch import Tensor, nn

from cictm.network.config import Box

N = TypeVar("N", bound="Network")


class Network(nn.Module):
    """What a weights file can hold: it is built again from its `name` and its `config`, a dataclass of sizes."""

    name: ClassVar[str]
    Config: ClassVar[type[Any]]

    def __init__(self, config: Any) -> None:
        super().__init__()
        self.config = config

    def copy_on(self: N, device: torch.device) -> N:
        """For a network on the CPU, which other runs may share: itself, or a copy on another device."""
        return self if device.type == "cpu" else copy.deepcopy(self).to(device)


def mixed_precision(device: torch.device) -> AbstractContextManager:
    """Half precision for predictions on a GPU. Many CPUs would only be slower with it."""
    return torch.autocast("cuda", torch.float16) if device.type == "cuda" else nullcontext()


class FieldNetwork(Network):
    """Predicts, for each point of a fixed image, where it lies in a moving one.

    Called with [batch, (moving, fixed), z, y, x] in [0, 1], it gives [batch, (x, y, z), z, y, x] in input voxels.
    That field lies over the fixed image and points into the moving one. It covers the same box, perhaps more coarsely.
    """

    Config: ClassVar[type[Box]] = Box
    config: Box

    def both_orders(self, moving: Tensor, fixed: Tensor) -> tuple[Tensor, Tensor]:
        """For [1, z, y, x] images: the fixed-to-moving and the moving-to-fixed field, each [3, z, y, x] in voxels."""
        forward, backward = self(torch.stack([torch.cat([moving, fixed]), torch.cat([fixed, moving])]))
        return forward, backward
