"""The paper's five loss terms, whose formulas are inferred, and those of its baselines.

Images are [1, z, y, x] in [0, 1]. Fields are [(x, y, z), z, y, x] in voxels, on the images' grid: `forward`
lies on the fixed image and points into the moving one, and `backward` does the opposite.
"""

from collections.abc import Callable, Collection
from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor

from cictm.kernels import torch_forms
from cictm_training.baselines.icnet import standardised
from cictm_training.warping import warp

_SCALE_WEIGHTS = (0.0448, 0.2856, 0.3001, 0.2363, 0.1333)
_C1, _C2 = 0.01**2, 0.03**2


def _local_mean(values: Tensor) -> Tensor:
    """Under an 11-voxel Gaussian window (σ 1.5), cut at the edges: unpadded, five scales need sides above 160."""
    for _ in range(3):
        position = torch.arange(values.shape[-1], device=values.device)
        offset = position[:, None] - position
        window = torch.exp(-0.5 * (offset / 1.5) ** 2) * (offset.abs() <= 5)
        values = (values @ (window / window.sum(dim=0))).movedim(-1, 1)
    return values


def ssim_factors(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """SSIM's luminance and contrast-structure maps, each [z, y, x]."""
    mean_a, mean_b, squares, product = _local_mean(torch.cat([a, b, a * a + b * b, a * b]))
    means_squared, means_product = mean_a**2 + mean_b**2, mean_a * mean_b
    luminance = (2 * means_product + _C1) / (means_squared + _C1)
    return luminance, (2 * (product - means_product) + _C2) / (squares - means_squared + _C2)


def ms_ssim(a: Tensor, b: Tensor) -> Tensor:
    """Multi-scale structural similarity over five scales: 1 for equal images. Every side needs 16 voxels."""
    result = a.new_ones(())
    for weight in _SCALE_WEIGHTS[:-1]:
        result = result * ssim_factors(a, b)[1].mean().clamp(min=1e-4) ** weight
        a, b = F.avg_pool3d(a, 2), F.avg_pool3d(b, 2)
    luminance, structure = ssim_factors(a, b)
    return result * (luminance * structure).mean().clamp(min=1e-4) ** _SCALE_WEIGHTS[-1]


def smoothness(field: Tensor) -> Tensor:
    """The mean squared forward difference, over voxels, components and axes."""
    return torch.stack([field.diff(dim=dim).square().mean() for dim in (1, 2, 3)]).mean()


def negative_jacobian(field: Tensor) -> Tensor:
    """The mean of max(0, −det(I + ∇field)), by forward differences."""
    here, identity = field[:, :-1, :-1, :-1], torch.eye(3, device=field.device)[..., None, None, None]
    ahead = field[:, :-1, :-1, 1:], field[:, :-1, 1:, :-1], field[:, 1:, :-1, :-1]
    return F.relu(
        -torch_forms.determinant(*(there - here + unit for there, unit in zip(ahead, identity, strict=True)))
    ).mean()


def antifold(field: Tensor) -> Tensor:
    """ICNet's penalty: the mean cube of how far any component falls by more than 1 from one voxel to the next."""
    return torch.stack([F.relu(-field.diff(dim=dim) - 1).pow(3).mean() for dim in (1, 2, 3)]).mean()


class Direction:
    """`there` lies on the `target` image and points into the `source`; `back` does the opposite."""

    def __init__(self, source: Tensor, target: Tensor, there: Tensor, back: Tensor) -> None:
        self.source, self.target, self.there, self.back = source, target, there, back

    @cached_property
    def warped(self) -> Tensor:
        """The source on the target's grid."""
        return warp(self.source, self.there)


TERMS: dict[str, Callable[[Direction], Tensor]] = {
    "similarity": lambda way: 1 - ms_ssim(way.warped, way.target),
    "smoothness": lambda way: smoothness(way.there),
    "image_cycle": lambda way: F.mse_loss(warp(way.warped, way.back), way.source),
    "flow_inverse": lambda way: (way.there + warp(way.back, way.there, extend=True)).square().mean(),
    "negative_jacobian": lambda way: negative_jacobian(way.there),
    "mse": lambda way: F.mse_loss(way.warped, way.target),
    "standardised_mse": lambda way: F.mse_loss(
        warp(standardised(way.source), way.there, extend=True), standardised(way.target)
    ),
    "antifold": lambda way: antifold(way.there),
}


def terms(
    names: Collection[str], moving: Tensor, fixed: Tensor, forward: Tensor, backward: Tensor, directions: int = 2
) -> dict[str, Tensor]:
    """Some of `TERMS`, unweighted: averaged over both directions, or for the forward one alone."""
    ways = [Direction(moving, fixed, forward, backward), Direction(fixed, moving, backward, forward)][:directions]
    return {name: torch.stack([TERMS[name](way) for way in ways]).mean() for name in names}
