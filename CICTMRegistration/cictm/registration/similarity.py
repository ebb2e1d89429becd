"""Squared local correlation of two images in the halfway space, and its gradient in closed form."""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from cictm import kernels
from cictm.geometry.grid import Grid
from cictm.geometry.halfway import HalfwayAffines
from cictm.geometry.volume import Volume

VARIANCE_FLOOR = 1e-4  # for images in [0, 1]: windows flatter than this carry little weight
WINDOW = np.array([1, 1]) / 3  # three cells, or six voxels, wide
_BROAD_MM = 20


class SquaredLNCC:
    """Compares two pyramid levels at twice the resolution of `cells`, a halfway grid along the world's axes.

    Voxels are compared one by one, but windows are summed and forces gathered per cell of 2×2×2
    voxels. That leaves an eighth of the work for everything except sampling. All storage is reused.
    """

    def __init__(self, fixed: Volume, moving: Volume, cells: Grid) -> None:
        self._fixed, self._moving, self._cells = fixed, moving, cells
        self._voxels = cells.with_spacing(cells.spacing / 2)
        self._a, self._b = fixed.blank(1, self._voxels), fixed.blank(1, self._voxels)
        self._terms, self._windowed = fixed.blank(6, cells), fixed.blank(6, cells)
        self._force = fixed.blank(3, cells)
        self._brightness: Volume | None = None
        self._spans: Tensor | None = None

    def measure(self, affines: HalfwayAffines, field: Tensor | None = None) -> Tensor:
        """The squared correlation (0 to 1) around each cell, [1, z, y, x], given a halfway field in mm on the cells."""
        self._fixed.resample(
            self._voxels, affines.to_fixed, field, scale=-1, extend=True, out=self._a, spans=self._spans
        )
        self._moving.resample(self._voxels, affines.to_moving, field, extend=True, out=self._b, spans=self._spans)
        kernels.blur(self._windowed, kernels.cell_moments(self._terms, self._a, self._b), WINDOW)
        return kernels.correlation_terms(self._terms, self._windowed, VARIANCE_FLOOR)[5:]

    def skip_background(self) -> Tensor:
        """From now on, sample only near what the last `measure` saw. The result is those cells' `spans`."""
        seen = kernels.blur(self._force[:1], self._windowed[1:2] + self._windowed[2:3], WINDOW)[0] > 0
        first, after = seen.byte().argmax(dim=2), seen.flip(2).byte().argmax(dim=2)
        spans = torch.stack([first, (seen.shape[2] - first - after) * seen.any(dim=2)]).float()
        self._spans = F.interpolate(2 * spans[None], scale_factor=2)[0]
        return spans

    def add_ssd_term(self, weight: float) -> None:
        """Let `force` also lessen the squared difference, after the gain and offset that the last `measure` suggests.

        Small windows cannot tell grey matter beside fluid from white matter beside grey. Gain and offset vary as
        slowly as a bias field, so that two scanners' shading is not taken for anatomy.
        """
        broad = Volume(self._windowed, self._cells).coarsened(_BROAD_MM / 2).blurred(_BROAD_MM)
        mean_a, mean_b, square_a, square_b = broad.data[1:5] / broad.data[0].clamp(min=1e-6)
        gain = ((square_b - mean_b**2 + 1e-3) / (square_a - mean_a**2 + 1e-3)).sqrt()
        terms = torch.stack([torch.ones_like(gain), gain, 1 / gain, gain * mean_a - mean_b, mean_b / gain - mean_a])
        self._brightness = Volume(weight * terms, broad.grid).resample(self._cells, extend=True)

    def force(self) -> Tensor:
        """[3, z, y, x]: the gain in similarity at the last `measure`, per voxel added to each halfway vector."""
        terms = kernels.blur(self._windowed[:5], self._terms[:5], WINDOW)
        if self._brightness is not None:
            kernels.add_to(terms, self._brightness.data)
        return kernels.cell_force(self._force, self._a, self._b, terms)


_BLUR = 0.37  # of a cell


class FeatureSSD:
    """Compares the fixed and the moving `features`, each in its own world (LPS mm), once per cell of a halfway grid."""

    def __init__(self, features: Sequence[Volume], cells: Grid) -> None:
        sigma = _BLUR * cells.spacing[0]
        self._features = [each.blurred(sigma) if sigma > 1 else each for each in features]
        self._cells, self._sampled = cells, [each.blank(grid=cells) for each in features]
        self._force = features[0].blank(3, cells)

    def force(self, affines: HalfwayAffines, field: Tensor, spans: Tensor) -> Tensor:
        """[3, z, y, x]: the gain in agreement per cell added to each halfway vector (mm), within `spans`."""
        for features, frame, sign, out in zip(self._features, affines, (-1, 1), self._sampled, strict=True):
            features.resample(self._cells, frame, field, scale=sign, extend=True, out=out, spans=spans)
        return kernels.difference_force(self._force, *self._sampled)
