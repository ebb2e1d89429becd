"""The paper's Swin-UNet, which predicts a displacement field from a pair, and the network that knows brain regions."""

from cictm.network.anatomy import AnatomyNetwork, describe
from cictm.network.base import FieldNetwork
from cictm.network.config import Box, NetworkConfig
from cictm.network.prediction import Prediction, network_grid, network_input, predict
from cictm.network.unet import SwinUNet
from cictm.network.weights import Weights, bundled_anatomy, load_weights, save_weights, shared_weights

__all__ = [
    "AnatomyNetwork",
    "Box",
    "FieldNetwork",
    "NetworkConfig",
    "Prediction",
    "SwinUNet",
    "Weights",
    "bundled_anatomy",
    "describe",
    "load_weights",
    "network_grid",
    "network_input",
    "predict",
    "save_weights",
    "shared_weights",
]
