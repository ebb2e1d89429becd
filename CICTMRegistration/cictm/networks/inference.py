"""The base classes of the networks, and inference: from two linearly aligned brains to the predicted fields."""

import copy
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, ClassVar, NamedTuple, TypeVar

import torch
from torch import Tensor, nn

from cictm.errors import NotFiniteError
from cictm.geometry.grid import Grid
from cictm.geometry.halfway import HalfwayAffines
from cictm.geometry.pyramid import Pyramid
from cictm.geometry.volume import Volume
from cictm.networks.config import BOX_CENTRE_LPS, Box
from cictm.runtime.devices import report_float32_fallback

N = TypeVar("N", bound="Network")


class Network(nn.Module):
    """A network that a weights file can hold: it is rebuilt from its `name` and `config`, a dataclass of sizes."""

    name: ClassVar[str]
    Config: ClassVar[type[Any]]

    def __init__(self, config: Any) -> None:
        super().__init__()
        self.config = config

    def copy_on(self: N, device: torch.device) -> N:
        """This network if `device` is the CPU, and otherwise a copy there, since other runs may share it."""
        return self if device.type == "cpu" else copy.deepcopy(self).to(device)


def mixed_precision(device: torch.device) -> AbstractContextManager:
    """Half precision for predictions on a GPU. Many CPUs would only be slower with it."""
    return torch.autocast("cuda", torch.float16) if device.type == "cuda" else nullcontext()


def infer(forward: Callable[[], Tensor], device: torch.device) -> Tensor:
    """What `forward` computes with a network on `device`, without gradients, as float32 with no NaN or infinity.

    It runs in `mixed_precision`, and again in float32 if that overflows or the card mishandles it, as GTX 16xx do.

    Raises:
        NotFiniteError: If float32 does not help.
    """
    precision = mixed_precision(device)
    with torch.no_grad():
        with precision:
            output = forward()
        if isinstance(precision, torch.autocast) and not _is_finite(output):
            report_float32_fallback()
            output = forward()
    if not _is_finite(output):
        raise NotFiniteError("The network gave values that are not numbers; choose other weights, or none.")
    return output.float()


def _is_finite(values: Tensor) -> bool:
    return values.is_meta or bool(values.isfinite().all())  # a meta tensor has only a shape


class FieldNetwork(Network):
    """Predicts, for each point of a fixed image, where it lies in a moving one.

    Called with [batch, (moving, fixed), z, y, x] in [0, 1], it gives [batch, (x, y, z), z, y, x] in input voxels.
    That field lies over the fixed image and points into the moving one. It covers the same box, perhaps more coarsely.
    """

    Config: ClassVar[type[Box]] = Box
    config: Box

    def both_orders(self, fixed: Tensor, moving: Tensor) -> tuple[Tensor, Tensor]:
        """For [1, z, y, x] images: the fixed-to-moving and the moving-to-fixed field, each [3, z, y, x] in voxels."""
        forward, backward = self(torch.stack([torch.cat([moving, fixed]), torch.cat([fixed, moving])]))
        return forward, backward


class Prediction(NamedTuple):
    """The network's two raw fields, fixed-to-moving and moving-to-fixed, in mm of the halfway space."""

    forward: Volume
    backward: Volume


def network_grid(config: Box) -> Grid:
    """The voxels that the network sees, along the axes of MNI152 space (LPS mm)."""
    return Grid.centred(BOX_CENTRE_LPS, [side // config.spacing_mm for side in config.box_mm], config.spacing_mm)


def network_input(fixed: Pyramid, moving: Pyramid, affines: HalfwayAffines, config: Box) -> tuple[Tensor, Tensor]:
    """The fixed and the moving image, [1, z, y, x] on `network_grid`. What either scan lacks is black in both."""
    grid = network_grid(config)
    on_fixed = fixed.levels[config.spacing_mm].resample(grid, affines.to_fixed, extend=True).data
    on_moving = moving.levels[config.spacing_mm].resample(grid, affines.to_moving, extend=True).data
    missing = (on_fixed + on_moving).isnan()
    return on_fixed.masked_fill(missing, 0), on_moving.masked_fill(missing, 0)


def predict(network: FieldNetwork, fixed: Pyramid, moving: Pyramid, affines: HalfwayAffines) -> Prediction:
    """The network's fields for both directions, on the device that holds the pyramids and the network."""
    config = network.config
    images = network_input(fixed, moving, affines, config)
    fields = infer(lambda: torch.stack(network.both_orders(*images)), images[0].device)
    grid = network_grid(config).with_spacing(config.box_mm[0] / fields[0].shape[-1])
    return Prediction(*(Volume(field * config.spacing_mm, grid) for field in fields))
