"""The paper's five loss terms, whose formulas are inferred, and those of its baselines.

Images are [1, z, y, x] in [0, 1]. Fields are [(x, y, z), z, y, x] in voxels, on the images' grid: `forward`
lies on the fixed image and points into the moving one, and `backward` does the opposite.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor

from cictm.kernels import torch_forms
from cictm_training.baselines.icnet import standardised
from cictm_training.warping import warp

_SCALE_WEIGHTS = (0.0448, 0.2856, 0.3001, 0.2363, 0.1333)
_C1 = 0.01**2
_C2 = 0.03**2


def _local_mean(values: Tensor) -> Tensor:
    """The mean in an 11-voxel Gaussian (σ 1.5), cut at the edges, or five scales would need sides above 160."""
    for _ in range(3):
        position = torch.arange(values.shape[-1], device=values.device)
        offset = position[:, None] - position
        window = torch.exp(-0.5 * (offset / 1.5) ** 2) * (offset.abs() <= 5)
        values = (values @ (window / window.sum(dim=0))).movedim(-1, 1)
    return values


def ssim_factors(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """SSIM's luminance and contrast-structure maps, each [z, y, x]."""
    mean_a, mean_b, squares, product = _local_mean(torch.cat([a, b, a * a + b * b, a * b]))
    means_squared = mean_a**2 + mean_b**2
    means_product = mean_a * mean_b
    luminance = (2 * means_product + _C1) / (means_squared + _C1)
    return luminance, (2 * (product - means_product) + _C2) / (squares - means_squared + _C2)


def ms_ssim(a: Tensor, b: Tensor) -> Tensor:
    """Multi-scale structural similarity over five scales: 1 for equal images. Every side needs 16 voxels."""
    result = a.new_ones(())
    for weight in _SCALE_WEIGHTS[:-1]:
        _, structure = ssim_factors(a, b)
        result = result * structure.mean().clamp(min=1e-4) ** weight
        a, b = F.avg_pool3d(a, 2), F.avg_pool3d(b, 2)
    luminance, structure = ssim_factors(a, b)
    return result * (luminance * structure).mean().clamp(min=1e-4) ** _SCALE_WEIGHTS[-1]


def smoothness(field: Tensor) -> Tensor:
    """The diffusion regulariser: the mean squared forward difference, over voxels, components and axes."""
    return torch.stack([field.diff(dim=dim).square().mean() for dim in (1, 2, 3)]).mean()


def negative_jacobian(field: Tensor) -> Tensor:
    """The folding penalty: the mean of max(0, −det(I + ∇field)), by forward differences."""
    here = field[:, :-1, :-1, :-1]
    ahead = field[:, :-1, :-1, 1:], field[:, :-1, 1:, :-1], field[:, 1:, :-1, :-1]
    identity = torch.eye(3, device=field.device)[..., None, None, None]
    columns = (there - here + unit for there, unit in zip(ahead, identity, strict=True))
    return F.relu(-torch_forms.determinant(*columns)).mean()


def antifold(field: Tensor) -> Tensor:
    """ICNet's penalty: the mean cube of how far any component falls by more than 1 from one voxel to the next."""
    return torch.stack([F.relu(-field.diff(dim=dim) - 1).pow(3).mean() for dim in (1, 2, 3)]).mean()


@dataclass
class _Warping:
    """One direction of a pair: `field` lies on the `target` image and points into the `source`; `inverse` undoes it."""

    source: Tensor
    target: Tensor
    field: Tensor
    inverse: Tensor

    @cached_property
    def warped(self) -> Tensor:
        return warp(self.source, self.field)


TERMS: dict[str, Callable[[_Warping], Tensor]] = {
    "similarity": lambda pair: 1 - ms_ssim(pair.warped, pair.target),
    "smoothness": lambda pair: smoothness(pair.field),
    "image_cycle": lambda pair: F.mse_loss(warp(pair.warped, pair.inverse), pair.source),
    "flow_inverse": lambda pair: (pair.field + warp(pair.inverse, pair.field, extend=True)).square().mean(),
    "negative_jacobian": lambda pair: negative_jacobian(pair.field),
    "mse": lambda pair: F.mse_loss(pair.warped, pair.target),
    "standardised_mse": lambda pair: F.mse_loss(
        warp(standardised(pair.source), pair.field, extend=True), standardised(pair.target)
    ),
    "antifold": lambda pair: antifold(pair.field),
}


def terms(
    names: Collection[str], moving: Tensor, fixed: Tensor, forward: Tensor, backward: Tensor, directions: int = 2
) -> dict[str, Tensor]:
    """Some of `TERMS`, unweighted: averaged over both directions, or for the forward one alone."""
    warpings = [_Warping(moving, fixed, forward, backward), _Warping(fixed, moving, backward, forward)][:directions]
    return {name: torch.stack([TERMS[name](each) for each in warpings]).mean() for name in names}
