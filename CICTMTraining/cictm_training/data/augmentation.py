"""Augmentation: random affines and intensity changes, which make a small cohort look larger and more varied."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from cictm.geometry.affines import affine
from cictm.geometry.halfway import HalfwayAffines


def random_affine(affines: HalfwayAffines, centre: np.ndarray, random: np.random.Generator) -> HalfwayAffines:
    """Both brains moved together by about 3 mm around `centre` (MNI152, LPS mm), and apart by about 0.5 mm.

    Each is also mirrored half the time, which makes a new subject.
    """
    common = jitter(centre, random, mm=3.0)
    moved = (one @ affine([random.choice([-1, 1]), 1, 1]) @ common @ jitter(centre, random, mm=0.5) for one in affines)
    return HalfwayAffines(*moved)


def random_intensity(image: Tensor, random: np.random.Generator) -> Tensor:
    """An image, [1, z, y, x] in [0, 1], with another contrast, brightness, bias field and noise. Black stays black."""
    gains = random.uniform(0.8, 1.1) * np.exp(random.normal(0, 0.05, (1, 1, 3, 3, 3)))
    bias = F.interpolate(image.new_tensor(gains), image.shape[1:], mode="trilinear", align_corners=True)[0]
    noise = random.uniform(0, 0.02) * torch.randn_like(image)
    return (image.clamp(min=0) ** np.exp(random.uniform(-0.3, 0.45)) * (bias + noise)).clamp(0, 1)


def jitter(centre: np.ndarray, random: np.random.Generator, mm: float) -> np.ndarray:
    """A random affine that moves the brain's surface by about `mm` along each axis."""
    return affine(np.eye(3) + random.normal(0, mm / 120, (3, 3)), centre, centre + random.normal(0, mm / 2, 3))
