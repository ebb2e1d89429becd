"""The CICTM network: a 3D Swin-UNet that predicts a displacement field from a stacked pair."""

from cictm.network.base import FieldNetwork
from cictm.network.config import Box, NetworkConfig
from cictm.network.prediction import Prediction, network_grid, network_input, predict
from cictm.network.unet import SwinUNet
from cictm.network.weights import Weights, load_weights, save_weights, shared_weights

__all__ = [
    "Box",
    "FieldNetwork",
    "NetworkConfig",
    "Prediction",
    "SwinUNet",
    "Weights",
    "load_weights",
    "network_grid",
    "network_input",
    "predict",
    "save_weights",
    "shared_weights",
]
