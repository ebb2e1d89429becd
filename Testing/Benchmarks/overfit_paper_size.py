"""The paper's network and loss on one pair with a known warp. The exit status is 1 if it is not learned.

The fixed image is the template bent by known waves with SimpleITK. The network never sees those.
A smaller box gets a smaller brain; the network keeps all its parameters.
"""

import argparse
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import SimpleITK as sitk
import torch

from cictm.geometry.halfway import HalfwayAffines
from cictm.geometry.pyramid import Pyramid
from cictm.geometry.volume import Volume
from cictm.io import itk
from cictm.networks.inference import network_grid, predict
from cictm.networks.swin_unet import SwinUNet
from cictm_training.training.config import read_config
from cictm_training.training.module import loss_terms
from cictm_training.training.optimiser import MuonAndAdam
from cictm_training.training.pairs import TrainingPair

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
import synthetic


def bend(points):
    return 0.5 * synthetic.waves(points)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--box", type=int, nargs=3, default=[160, 192, 192], help="in mm; the weights stay the same size"
    )
    parser.add_argument("--steps", type=int, default=120)
    parser.add_argument("--rate", type=float, default=3e-3)
    arguments = parser.parse_args()
    paper = read_config("paper")
    config = paper.model_copy(update={"network": paper.network | {"box_mm": arguments.box}, "augment": False})
    grid, device = network_grid(config.sizes), torch.device("cuda" if torch.cuda.is_available() else "cpu")
    box = itk.to_image(np.zeros(grid.shape, np.float32), grid)
    shrunk = synthetic.moved(synthetic.linear_map(192 / max(arguments.box) * np.eye(3)), box)
    fixed, moving = (
        Volume.from_array(sitk.GetArrayFromImage(synthetic.moved(warp, box, shrunk)) / 255, grid)
        for warp in (synthetic.field_transform(bend), sitk.Transform())
    )
    truth, brain = bend(synthetic.world_points(box)), fixed.array > 0.1
    pair = TrainingPair(
        Pyramid({1: fixed}), Pyramid({1: moving}), HalfwayAffines(np.eye(4), np.eye(4)), config.sizes, 0
    ).to(device)
    torch.manual_seed(config.seed)
    network = SwinUNet(config.sizes).to(device)
    optimiser = MuonAndAdam(network)
    print(f"{sum(each.numel() for each in network.parameters()):,} parameters, {grid.size} voxels, on {device}")

    def error():
        forward = predict(network.eval(), pair.fixed, pair.moving, pair.affines).forward.data.movedim(0, -1)
        return synthetic.distances(forward.cpu().numpy(), truth)[brain].mean()

    errors = [error()]
    print(f"step 0: {errors[0]:.2f} mm from the known warp")
    for step in range(1, arguments.steps + 1):
        terms = loss_terms(network.train(), replace(pair, seed=step), config, list(config.loss))
        loss = sum(config.loss[name] * value for name, value in terms.items())
        optimiser.param_groups[0]["lr"] = arguments.rate * min(1, 2 * (1 - (step - 1) / arguments.steps))
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        if step % 10 == 0 or step == arguments.steps:
            errors.append(error())
            print(f"step {step}: {errors[-1]:.2f} mm from the known warp, loss {loss.item():.4f}", flush=True)
    return 0 if errors[-1] < errors[0] / 3 else 1


if __name__ == "__main__":
    sys.exit(main())
