"""Running the network on two brains that have been aligned in the halfway space."""

from typing import NamedTuple

import torch
from torch import Tensor

from cictm.geometry.grid import Grid
from cictm.geometry.halfway import HalfwayAffines
from cictm.geometry.pyramid import Pyramid
from cictm.geometry.volume import Volume
from cictm.networks.base import FieldNetwork, infer
from cictm.networks.config import BOX_CENTRE_LPS, Box


class Prediction(NamedTuple):
    """The network's two raw fields, fixed-to-moving and moving-to-fixed, in mm of the halfway space."""

    forward: Volume
    backward: Volume


def network_grid(config: Box) -> Grid:
    """The voxels that the network sees, along the axes of MNI152 space (LPS mm)."""
    return Grid.centred(BOX_CENTRE_LPS, [side // config.spacing_mm for side in config.box_mm], config.spacing_mm)


def network_input(fixed: Pyramid, moving: Pyramid, affines: HalfwayAffines, config: Box) -> tuple[Tensor, Tensor]:
    """The moving and the fixed image, [1, z, y, x] on `network_grid`. What either scan lacks is black in both."""
    grid = network_grid(config)
    on_fixed = fixed.levels[config.spacing_mm].resample(grid, affines.to_fixed, extend=True).data
    on_moving = moving.levels[config.spacing_mm].resample(grid, affines.to_moving, extend=True).data
    missing = (on_fixed + on_moving).isnan()
    return on_moving.masked_fill(missing, 0), on_fixed.masked_fill(missing, 0)


def predict(network: FieldNetwork, fixed: Pyramid, moving: Pyramid, affines: HalfwayAffines) -> Prediction:
    """The network's fields for both directions, on the device that holds the pyramids and the network."""
    config = network.config
    images = network_input(fixed, moving, affines, config)
    fields = infer(lambda: torch.stack(network.both_orders(*images)), images[0].device)
    grid = network_grid(config).with_spacing(config.box_mm[0] / fields[0].shape[-1])
    return Prediction(*(Volume(field * config.spacing_mm, grid) for field in fields))
