"""The regularisation of a halfway field: fluid and diffusion smoothing, an elastic term, incompressible regions."""

from collections.abc import Sequence

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from cictm.geometry.halfway import HALFWAY_SIGNS, HalfwayAffines
from cictm.geometry.volume import Volume
from cictm.kernels import primitives

# The elastic term, as `primitives.elastic_force` defines it.
_ONSET_STRAIN = 0.48
_FULL_STRAIN = 1.0
_BULK = 0.05  # at a smoothness of 1
_ELASTIC_IN_UPDATE = 0.6  # as a part of the update, it can outweigh the images
_ELASTIC_STEP = 0.25  # as a step of its own, it acts on single cells

_LEAST_SPREAD = 0.1  # cells²: added to a region's, so that one of a few cells only shifts

_RELAXED_MM = 0.15
_MOST_RELAXING_STEPS = 100


class Regulariser:
    """Regularises each step of the optimisation of a halfway `field` (mm), whose grid has cubic cells.

    A Gaussian of `update_sigma` cells smooths each update (fluid regularisation), and one of `field_sigma` cells the
    field (diffusion regularisation). The elastic term resists only strong strain, and a little any change of volume.
    `smoothness` scales both Gaussians and that resistance to a change of volume.
    """

    def __init__(self, field: Volume, update_sigma: float, field_sigma: float, smoothness: float) -> None:
        self._fluid_taps = primitives.gaussian_taps(update_sigma * smoothness**0.25)
        self._diffusion_taps = primitives.gaussian_taps(field_sigma * smoothness**0.5)
        self._bulk = min(_BULK * smoothness, 0.5)
        self._cell_mm = float(field.grid.spacing[0])
        self._update = field.blank()
        self._elastic = field.blank()

    def regularise_update(self, gradient: Tensor, field: Tensor) -> Tensor:
        """The similarity's smoothed `gradient` plus the elastic force of the present `field`, all [3, z, y, x]."""
        primitives.blur(self._update, gradient, self._fluid_taps)
        primitives.elastic_force(self._elastic, field, self._cell_mm, _ONSET_STRAIN, _FULL_STRAIN, self._bulk)
        return primitives.add_to(self._update, self._elastic, _ELASTIC_IN_UPDATE / self._cell_mm)

    def regularise_field(self, out: Tensor, stepped: Tensor) -> None:
        """Fill `out` with the field after that update, relaxed by the elastic force and smoothed. Alters `stepped`."""
        primitives.blur(out, primitives.add_to(stepped, self._elastic, _ELASTIC_STEP), self._diffusion_taps)


class IncompressibleRegions:
    """The connected excluded regions, as cells of a halfway field. The tissue around would otherwise squeeze them.

    `excluded` holds a 0-or-1 image, or None, in the fixed and in the moving world (LPS mm).
    """

    def __init__(self, excluded: Sequence[Volume | None], affines: HalfwayAffines, field: Volume) -> None:
        device = field.data.device
        marked = np.zeros(field.grid.shape, bool)
        for image, to_scan, sign in zip(excluded, affines, HALFWAY_SIGNS, strict=True):
            if image is not None:
                marked |= image.to(device).resample(field.grid, to_scan, field.data, scale=sign).array > 0.5
        labels = ndimage.label(marked)[0][marked] - 1
        self._cells = torch.from_numpy(np.flatnonzero(marked)).long().to(device)
        self._regions = torch.from_numpy(labels).long().to(device)
        self._sizes = torch.from_numpy(np.bincount(labels)).float().to(device)
        places = torch.from_numpy(np.argwhere(marked)[:, ::-1].copy()).float().to(device)
        self._offsets = places - self._means(places)[self._regions]
        spreads = self._means(self._offsets[:, :, None] * self._offsets[:, None])
        self._inverse_spreads = torch.linalg.inv(spreads + _LEAST_SPREAD * torch.eye(3, device=device))

    def constrain(self, field: Tensor) -> None:
        """Replace each region's vectors by their best affine without its divergence, in place in a [3, z, y, x] field.

        A region then turns and stretches with its surroundings, but keeps its volume.
        """
        vectors = field.view(3, -1)
        inside = vectors[:, self._cells].T
        slopes = self._means(inside[:, :, None] * self._offsets[:, None]) @ self._inverse_spreads
        stretches = slopes.diagonal(dim1=1, dim2=2)
        stretches -= stretches.mean(dim=1, keepdim=True)
        linear = (slopes[self._regions] * self._offsets[:, None]).sum(dim=2)
        vectors[:, self._cells] = (self._means(inside)[self._regions] + linear).T

    def _means(self, values: Tensor) -> Tensor:
        """[region, ...]: the means of [cell, ...] values."""
        sums = values.new_zeros(len(self._sizes), *values.shape[1:]).index_add_(0, self._regions, values)
        return (sums.movedim(0, -1) / self._sizes).movedim(-1, 0)


def limit_strain(field: Volume, onset: float) -> None:
    """Relax a halfway field (mm) in place wherever its strain is well above `onset`. The outermost cells stay put."""
    force = field.blank()
    for _ in range(_MOST_RELAXING_STEPS):
        primitives.elastic_force(force, field.data, field.grid.spacing[0], onset, onset + 0.4, bulk=0)
        if max(force.max(), -force.min()) < _RELAXED_MM:
            break
        field.data[:, 1:-1, 1:-1, 1:-1].add_(force[:, 1:-1, 1:-1, 1:-1], alpha=0.2)
