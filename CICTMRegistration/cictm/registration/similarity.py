"""The similarity measures and their gradients: squared local normalised cross-correlation (LNCC), and SSD."""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from cictm.geometry.grid import Grid
from cictm.geometry.halfway import HALFWAY_SIGNS, HalfwayAffines
from cictm.geometry.volume import Volume
from cictm.kernels import primitives

VARIANCE_FLOOR = 1e-4  # for images in [0, 1]: windows flatter than this carry little weight
WINDOW = np.array([1, 1]) / 3  # three cells, or six voxels, wide
_BROAD_MM = 20
_FEATURE_BLUR = 0.37  # of a cell


class SquaredLNCC:
    """The squared LNCC of two pyramid levels, at twice the resolution of `cells`, a halfway grid.

    That lies along the world's axes. Voxels are compared one by one, but windows and gradients are summed per cell of
    2×2×2. That leaves an eighth of the work for everything except sampling. All storage is reused.
    """

    def __init__(self, fixed: Volume, moving: Volume, cells: Grid) -> None:
        self._images = fixed, moving
        self._cells = cells
        self._voxels = cells.with_spacing(cells.spacing / 2)
        self._a, self._b = fixed.blank(1, self._voxels), fixed.blank(1, self._voxels)
        self._terms, self._windowed = fixed.blank(6, cells), fixed.blank(6, cells)
        self._gradient = fixed.blank(3, cells)
        self._ssd_terms: Volume | None = None
        self._spans: Tensor | None = None

    def value(self, affines: HalfwayAffines, field: Tensor | None = None) -> Tensor:
        """The squared LNCC (0 to 1) around each cell, [1, z, y, x], given a halfway field in mm on the cells."""
        for image, to_scan, sign, out in zip(self._images, affines, HALFWAY_SIGNS, (self._a, self._b), strict=True):
            image.resample(self._voxels, to_scan, field, scale=sign, extend=True, out=out, spans=self._spans)
        primitives.blur(self._windowed, primitives.cell_moments(self._terms, self._a, self._b), WINDOW)
        return primitives.lncc_terms(self._terms, self._windowed, VARIANCE_FLOOR)[5:]

    def skip_background(self) -> Tensor:
        """From now on, sample only near what the last `value` saw. The result is those cells' `spans`."""
        seen = primitives.blur(self._gradient[:1], self._windowed[1:2] + self._windowed[2:3], WINDOW)[0] > 0
        first, after = seen.byte().argmax(dim=2), seen.flip(2).byte().argmax(dim=2)
        spans = torch.stack([first, (seen.shape[2] - first - after) * seen.any(dim=2)]).float()
        self._spans = F.interpolate(2 * spans[None], scale_factor=2)[0]
        return spans

    def add_ssd_term(self, weight: float) -> None:
        """Let `gradient` also lessen the intensities' SSD, after the gain and offset that the last `value` suggests.

        Small windows cannot tell grey matter beside fluid from white matter beside grey. Gain and offset vary as
        slowly as a bias field, so that two scanners' shading is not taken for anatomy.
        """
        broad = Volume(self._windowed, self._cells).coarsened(_BROAD_MM / 2).blurred(_BROAD_MM)
        mean_a, mean_b, square_a, square_b = broad.data[1:5] / broad.data[0].clamp(min=1e-6)
        gain = ((square_b - mean_b**2 + 1e-3) / (square_a - mean_a**2 + 1e-3)).sqrt()
        terms = torch.stack([torch.ones_like(gain), gain, 1 / gain, gain * mean_a - mean_b, mean_b / gain - mean_a])
        self._ssd_terms = Volume(weight * terms, broad.grid).resample(self._cells, extend=True)

    def gradient(self) -> Tensor:
        """[3, z, y, x]: the gain in similarity at the last `value`, per voxel added to each halfway vector."""
        terms = primitives.blur(self._windowed[:5], self._terms[:5], WINDOW)
        if self._ssd_terms is not None:
            primitives.add_to(terms, self._ssd_terms.data)
        return primitives.lncc_gradient(self._gradient, self._a, self._b, terms)


class FeatureSSD:
    """The SSD of the fixed and the moving `features`, each in its own world (LPS mm), per cell of a halfway grid."""

    def __init__(self, features: Sequence[Volume], cells: Grid) -> None:
        sigma = _FEATURE_BLUR * cells.spacing[0]
        self._features = [each.blurred(sigma) if sigma > 1 else each for each in features]
        self._cells = cells
        self._sampled = [each.blank(grid=cells) for each in features]
        self._gradient = features[0].blank(3, cells)

    def gradient(self, affines: HalfwayAffines, field: Tensor, spans: Tensor) -> Tensor:
        """[3, z, y, x]: the fall in SSD per cell added to each halfway vector (mm), within `spans`."""
        for features, to_scan, sign, out in zip(self._features, affines, HALFWAY_SIGNS, self._sampled, strict=True):
            features.resample(self._cells, to_scan, field, scale=sign, extend=True, out=out, spans=spans)
        return primitives.ssd_gradient(self._gradient, *self._sampled)
